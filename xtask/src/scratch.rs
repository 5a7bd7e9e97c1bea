//! The one unoptimised build that the checks of packages and installs share.

use std::{ffi::OsString, path::PathBuf, process::Command};

use anyhow::Result;

use crate::cargo::{cargo, root, run};

pub(crate) fn folder() -> PathBuf {
    root().join("target/packaging")
}

pub(crate) fn settings() -> PathBuf {
    root().join("xtask/unoptimised.toml")
}

/// This build and its [`settings`], for a Cargo whose arguments are another program's to choose.
pub(crate) fn variables() -> [(&'static str, OsString); 3] {
    [
        ("CARGO_TARGET_DIR", folder().into()),
        ("CARGO_PROFILE_DEV_DEBUG", "false".into()),
        ("CARGO_PROFILE_DEV_INCREMENTAL", "false".into()),
    ]
}

/// Runs Cargo or maturin in this build.
pub(crate) fn build(command: &mut Command) -> Result<()> {
    forget_our_crates()?;
    run(command.arg("--config").arg(settings()).arg("--target-dir").arg(folder()))
}

/// Keeps only the dependencies. Cargo goes by versions and file times, which packages do not change.
pub(crate) fn forget_our_crates() -> Result<()> {
    run(cargo("clean --quiet --workspace").env("CARGO_TARGET_DIR", folder()))
}
