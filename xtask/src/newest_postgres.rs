//! Runs the PostgreSQL suite against the newest server that conda-forge has.

use std::{env, fs, os::unix::fs::PermissionsExt, process::Command};

use anyhow::Result;
use tempfile::TempDir;

use crate::{cargo::run, postgres::PROGRAMS};

/// Installs it afresh, so that it stays the newest. micromamba keeps the downloads.
pub(crate) fn test(filter: &[&str]) -> Result<()> {
    if Command::new("micromamba").arg("--version").output().is_err() {
        eprintln!("Skipping the tests against the newest PostgreSQL: they need micromamba.");
        return Ok(());
    }
    // Not under `target`, since the server may run as a user who cannot get there.
    let folder = TempDir::with_prefix("handseal-newest-pg-")?;
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o755))?;
    let prefix = folder.path().join("prefix");
    let create =
        "create --yes --quiet --override-channels --channel conda-forge postgresql --prefix";
    run(Command::new("micromamba").args(create.split(' ')).arg(&prefix))?;
    let programs = prefix.join("bin");
    run(Command::new(programs.join("postgres")).arg("--version"))?;
    run(Command::new(env::current_exe()?).arg("postgres").args(filter).env(PROGRAMS, programs))
}
