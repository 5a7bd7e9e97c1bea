//! Ends a run's processes and removes its files, even if the agent is killed.

use std::{
    env,
    io::Write,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::NamedTempFile;

/// Reads the process group, and then waits for the pipe to close, as it does when the agent dies.
///
/// It is a shell and not this program, which may be a library inside a Python interpreter.
const SCRIPT: &str = r#"trap '' HUP INT TERM
read -r group && { read -r _; kill -9 "-$group"; }
rm -f -- "$@""#;

/// A run's two private files and its process group, which all go when this is dropped.
pub(super) struct Watchdog {
    group: Option<Pid>,
    // Dropped in this order, so that the files are never left unwatched.
    files: [NamedTempFile; 2],
    shell: Shell,
}

struct Shell(Child);

impl Watchdog {
    /// Makes a file of each text.
    pub(super) fn start(texts: [&str; 2]) -> Result<Self> {
        let unwritable = || {
            let folder = env::temp_dir();
            format!(
                "cannot write a run's files in {}: set TMPDIR to a writable folder",
                folder.display()
            )
        };
        let create = || NamedTempFile::with_prefix("handseal-run-").with_context(unwritable);
        let mut files = [create()?, create()?];
        let shell = Command::new("/bin/sh")
            .args(["-c", SCRIPT, "handseal-watchdog"])
            .args(files.iter().map(NamedTempFile::path))
            .env_clear()
            .envs(env::var_os("PATH").map(|path| ("PATH", path)))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of reach of a signal to the agent's group, or to the command's.
            .process_group(0)
            .spawn()
            .map(Shell)
            .context("cannot start /bin/sh, which ends a command if its agent is killed")?;
        for (file, text) in files.iter_mut().zip(texts) {
            file.write_all(text.as_bytes()).with_context(unwritable)?;
        }
        Ok(Self { group: None, files, shell })
    }

    pub(super) fn files(&self) -> [&Path; 2] {
        self.files.each_ref().map(NamedTempFile::path)
    }

    /// `leader` has just been started in a process group of its own.
    pub(super) fn watch(&mut self, leader: &tokio::process::Child) -> Result<()> {
        let id = leader.id().context("the command has no process id")?;
        self.group = Pid::from_raw(id.try_into()?);
        let pipe = self.shell.0.stdin.as_mut().context("the watchdog has no standard input")?;
        pipe.write_all(format!("{id}\n").as_bytes()).context("the watchdog has ended")
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // The number is not given out again while the group has a member.
        if let Some(group) = self.group {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
