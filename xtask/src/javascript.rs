//! Lints the JavaScript.

use std::process::Command;

use anyhow::Result;

use crate::cargo::{root, run};

const PACKAGES: [&str; 3] = ["eslint@9.39.5", "@eslint/js@9.39.5", "globals@17.15.1"];

pub(crate) fn lint() -> Result<()> {
    let folder = root().join("target/eslint");
    let config = folder.join("eslint.config.mjs");
    let install = ["install", "--silent", "--no-audit", "--no-fund", "--prefix"];
    run(Command::new("npm").args(install).arg(&folder).args(PACKAGES))?;
    std::fs::copy(root().join("xtask/eslint.config.mjs"), &config)?;
    let mut eslint = Command::new(folder.join("node_modules/.bin/eslint"));
    run(eslint.arg("--config").arg(config).args(["crates", "xtask"]).current_dir(root()))
}
