//! Lints the JavaScript and the TypeScript.

use std::{path::Path, process::Command};

use anyhow::Result;

use crate::cargo::{root, run};

pub(crate) const TYPESCRIPT: &str = "typescript@6.0.3";

const PACKAGES: [&str; 5] = [
    "eslint@9.39.5",
    "@eslint/js@9.39.5",
    "globals@17.15.1",
    TYPESCRIPT,
    "typescript-eslint@8.79.0",
];

/// `command` starts a program with the Node that is to run it.
pub(crate) fn lint(command: impl Fn(&Path) -> Command) -> Result<()> {
    let folder = root().join("target/eslint");
    let config = folder.join("eslint.config.mjs");
    let install = ["install", "--silent", "--no-audit", "--no-fund", "--prefix"];
    run(command("npm".as_ref()).args(install).arg(&folder).args(PACKAGES))?;
    std::fs::copy(root().join("xtask/eslint.config.mjs"), &config)?;
    let mut eslint = command(&folder.join("node_modules/.bin/eslint"));
    run(eslint.arg("--config").arg(config).args(["crates", "xtask"]).current_dir(root()))
}
