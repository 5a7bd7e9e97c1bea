//! Runs the tests against an independent witness, which they start themselves.

use anyhow::Result;

use crate::cargo::{cargo, path_with, root, run};

/// A debug build is quicker to make. Cargo builds nothing if this version is there.
const INSTALL: &str =
    "install witness-log-cli --version 0.6.1 --locked --debug --no-default-features --root";

pub(crate) fn test(filter: &[&str]) -> Result<()> {
    let prefix = root().join("target/witness");
    run(cargo(INSTALL).arg(&prefix))?;
    run(cargo("test --workspace --test witness --")
        .args(filter)
        .env("PATH", path_with(prefix.join("bin"))?))
}
