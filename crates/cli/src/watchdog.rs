//! Ends a command's processes and removes its files, even if this process is killed.

use std::{
    env,
    io::Write,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::NamedTempFile;

/// How long output may follow a command's exit, as it does through `exec > >(tee log)`.
pub(crate) const LAST_OUTPUT: Duration = Duration::from_millis(250);

/// Reads the process group, and then waits for the pipe to close, as it does when this process dies.
///
/// It is a shell and not this program, which may be a library inside a Python interpreter.
const SCRIPT: &str = r#"trap '' HUP INT TERM
read -r group && { read -r _; kill -9 "-$group"; }
rm -f -- "$@""#;

/// A command's `N` private files and its process group, which all go when this is dropped.
pub(crate) struct Watchdog<const N: usize> {
    group: Option<Pid>,
    // Dropped in this order, so that the files are never left unwatched.
    files: [NamedTempFile; N],
    shell: Shell,
}

struct Shell(Child);

impl<const N: usize> Watchdog<N> {
    /// Makes a file of each text.
    pub(crate) fn start(texts: [&str; N]) -> Result<Self> {
        let unwritable = || {
            let folder = env::temp_dir();
            format!(
                "cannot write a run's files in {}: set TMPDIR to a writable folder",
                folder.display()
            )
        };
        let create = || NamedTempFile::with_prefix("handseal-run-").with_context(unwritable);
        let files = texts.iter().map(|_| create()).collect::<Result<Vec<_>>>()?;
        let mut files: [_; N] = files.try_into().expect("there is one for each text");
        let shell = Command::new("/bin/sh")
            .args(["-c", SCRIPT, "handseal-watchdog"])
            .args(files.iter().map(NamedTempFile::path))
            .env_clear()
            .envs(env::var_os("PATH").map(|path| ("PATH", path)))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of reach of a signal to this process's group, or to the command's.
            .process_group(0)
            .spawn()
            .map(Shell)
            .context("cannot start /bin/sh, which ends a command if this process is killed")?;
        for (file, text) in files.iter_mut().zip(texts) {
            file.write_all(text.as_bytes()).with_context(unwritable)?;
        }
        Ok(Self { group: None, files, shell })
    }

    pub(crate) fn files(&self) -> [&Path; N] {
        self.files.each_ref().map(NamedTempFile::path)
    }

    /// `leader` has just been started in a process group of its own.
    pub(crate) fn watch(&mut self, leader: &tokio::process::Child) -> Result<()> {
        let id = leader.id().context("the command has no process id")?;
        self.group = Pid::from_raw(id.try_into()?);
        let pipe = self.shell.0.stdin.as_mut().context("the watchdog has no standard input")?;
        pipe.write_all(format!("{id}\n").as_bytes()).context("the watchdog has ended")
    }

    /// Asks the group to end.
    pub(crate) fn terminate(&self) {
        if let Some(group) = self.group {
            let _ = kill_process_group(group, Signal::TERM);
        }
    }

    pub(crate) fn kill(&mut self) {
        // The number is not given out again while the group has a member.
        if let Some(group) = self.group.take() {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl<const N: usize> Drop for Watchdog<N> {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
