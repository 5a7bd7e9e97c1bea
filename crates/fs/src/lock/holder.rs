//! Names the process that holds a lock. The kernel is asked, so taking a lock writes nothing.

use std::{
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
};

/// As `process 4242 (handseal check)`, where there is a `/proc` that shows the holder.
pub(super) fn describe(file: &Metadata) -> String {
    let locks = fs::read_to_string("/proc/locks").unwrap_or_default();
    // Some file systems give another device here than in `stat`, so the open files decide.
    let holder = holders(&locks, file.ino()).max_by_key(|pid| has_open(*pid, file));
    let Some(pid) = holder else { return "another process (`lsof` names it)".into() };
    let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    format!("process {pid} ({})", command(&String::from_utf8_lossy(&line)))
}

/// A line is like `1: FLOCK ADVISORY WRITE 4242 fe:00:1234 0 EOF`. A waiter's has a further `->`.
fn holders(locks: &str, inode: u64) -> impl Iterator<Item = u32> {
    locks.lines().filter_map(move |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "FLOCK", _, _, pid, file, ..] if file.ends_with(&format!(":{inode}")) => {
            pid.parse().ok().filter(|pid| *pid > 0)
        }
        _ => None,
    })
}

fn has_open(pid: u32, file: &Metadata) -> bool {
    let open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    open.filter_map(|fd| fs::metadata(fd.path()).ok())
        .any(|open| (open.dev(), open.ino()) == (file.dev(), file.ino()))
}

/// The program and its subcommand or script. The rest may hold a password or a message.
fn command(line: &str) -> String {
    let mut words = line.split('\0');
    let mut shown = Vec::from_iter(words.next().and_then(|program| program.rsplit('/').next()));
    while let Some(word) = words.next() {
        if !word.starts_with('-') {
            let is_name = |word: &&str| {
                (1..=40).contains(&word.len())
                    && word.chars().all(|c| c.is_ascii_lowercase() || "._-".contains(c))
            };
            shown.extend(word.rsplit('/').next().filter(is_name));
            break;
        } else if !word.contains('=') {
            words.next();
        }
    }
    shown.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_shown_without_its_options_or_text() {
        for (line, shown) in [
            ("/bin/handseal --store postgres://me:secret@db/log check", "handseal check"),
            ("handseal --home=home sign --to writer secret", "handseal sign"),
            ("python3 /srv/team.py secret", "python3 team.py"),
        ] {
            assert_eq!(command(&line.replace(' ', "\0")), shown);
        }
    }
}
