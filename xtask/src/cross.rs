//! Builds and checks for other platforms than this machine's.

use std::{env, process::Command};

use anyhow::{Context, Result};

use crate::cargo::{path_with, root, run};

/// The platforms that a release has binaries for.
pub(crate) const TARGETS: [&str; 4] = [
    "x86_64-unknown-linux-gnu",
    "aarch64-unknown-linux-gnu",
    "x86_64-apple-darwin",
    "aarch64-apple-darwin",
];
/// The target of `verify.html`.
pub(crate) const WASM: &str = "wasm32-unknown-unknown";

/// Cargo for a target. `CROSS_TOOLCHAIN` may name the `bin` of another Rust, if this one lacks it.
pub(crate) fn cargo(target: &str, args: &str) -> Result<Command> {
    let mut cargo = Command::new("cargo");
    if let Some(bin) = env::var_os("CROSS_TOOLCHAIN") {
        cargo.env("PATH", path_with(bin.into())?);
    }
    cargo.args(args.split(' ')).current_dir(root());
    cargo.args(["--locked", "--target", target, "--target-dir", "target/cross"]);
    Ok(cargo)
}

/// Type-checks the command and both packages for macOS.
pub(crate) fn check_macos() -> Result<()> {
    let check = "check --package handseal-cli --package handseal-python --package handseal-node";
    // Compiling C would need Apple's headers, and a check links nothing.
    run(cargo("aarch64-apple-darwin", check)?
        .env("CC_aarch64_apple_darwin", "true")
        .env("CXX_aarch64_apple_darwin", "true")
        .env("AR_aarch64_apple_darwin", "true"))
}

/// Lints the workflow that builds on each platform.
pub(crate) fn lint_workflow() -> Result<()> {
    let prefix = root().join("target/actionlint");
    let actionlint = prefix.join("bin/actionlint");
    if !actionlint.exists() {
        let create = "create --yes --quiet --override-channels --channel conda-forge actionlint=1.7.12 --prefix";
        run(Command::new("micromamba").args(create.split(' ')).arg(&prefix))
            .context("this check needs micromamba, to install actionlint")?;
    }
    run(Command::new(actionlint).arg(".github/workflows/dist.yml").current_dir(root()))
}
