//! A new home with default settings, and the real command to run on it.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use handseal::{Home, HomeOptions};
use serde_json::Value;
use tempfile::TempDir;

use crate::measure::Memory;

pub(crate) const PROSE: &str =
    "The figures for the third quarter are in \"notes.md\"; see table 4.\n";

/// A home in which `researcher` and `writer` may talk. It is removed when dropped.
pub(crate) struct Site {
    pub(crate) home: Home,
    folder: TempDir,
    executable: PathBuf,
}

impl Site {
    pub(crate) fn new() -> Result<Self> {
        Self::made_by(|_, home| Ok(home.init(["researcher", "writer"], None)?))
    }

    /// Makes it under `target/`, since the temporary folder may be in memory, where syncs are free.
    pub(crate) fn made_by(make: impl FnOnce(&Path, HomeOptions) -> Result<Home>) -> Result<Self> {
        let folder = TempDir::with_prefix_in("bench-", built()?)?;
        let path = folder.path();
        let home = make(path, Home::at(path).secrets(path.join("secrets")))?;
        Ok(Self { home, folder, executable: built()?.join("handseal") })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// The `handseal` command, on this home whatever the caller's environment says.
    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.executable);
        command.env_clear().env("HANDSEAL_HOME", self.path()).args(args);
        command
    }

    /// Runs `command` under GNU time. Returns the JSON that it printed, when it started, and its
    /// peak memory.
    pub(crate) fn measured(&self, command: &Command) -> Result<(Value, Instant, Memory)> {
        let mut timed = Command::new("time");
        timed
            .env_clear()
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .current_dir(self.path());
        timed
            .args(["--format=%M", "--output=peak"])
            .arg(command.get_program())
            .args(command.get_args());
        let start = Instant::now();
        let output = timed.stderr(Stdio::inherit()).output().context("cannot start GNU time")?;
        ensure!(output.status.success(), "{command:?} failed ({})", output.status);
        Ok((
            serde_json::from_slice(&output.stdout)?,
            start,
            Memory(fs::read_to_string(self.path().join("peak"))?.trim().parse()?),
        ))
    }

    pub(crate) fn secret(&self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(self.path().join("secrets").join(file))?)
    }

    /// `count` signed requests, one on a line, each with its own message of `bytes` bytes.
    pub(crate) fn requests(&self, count: usize, bytes: usize) -> Result<String> {
        let (sender, prose) =
            (self.home.agent("researcher")?, PROSE.repeat(bytes / PROSE.len() + 1));
        let request = |number| {
            let message = format!("{number} {prose}");
            Ok(sender.sign("writer", &message[..bytes])?.to_json() + "\n")
        };
        (0..count).map(request).collect()
    }
}

/// The folder that holds this benchmark and the command.
pub(crate) fn built() -> Result<PathBuf> {
    Ok(env::current_exe()?.parent().context("the benchmark is in no folder")?.into())
}
