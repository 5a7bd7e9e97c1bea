//! A new home with default settings, and the real command to run on it.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use handseal::{Home, HomeOptions};
use tempfile::TempDir;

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

    /// `count` signed requests, one on a line, each with its own message of `bytes` bytes.
    pub(crate) fn requests(&self, count: usize, bytes: usize) -> Result<String> {
        const PROSE: &str = "The figures for the third quarter are in \"notes.md\"; see table 4.\n";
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
