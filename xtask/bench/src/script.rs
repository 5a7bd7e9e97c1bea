//! Runs a scenario's script with the Python or the Node package.

use std::{
    env,
    ffi::OsString,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::site::Site;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Language {
    Python,
    Node,
}

/// What the script of this name in `scenarios/` prints, in the site's home.
pub(crate) fn run(
    language: Language,
    name: &str,
    site: &Site,
    args: &[OsString],
) -> Result<String> {
    let (interpreter, extension) = match language {
        Language::Python => (env::var_os("XTASK_PYTHON"), "py"),
        Language::Node => (Some("node".into()), "mjs"),
    };
    let mut command = Command::new(interpreter.context("start this with `cargo xtask bench`")?);
    let kept = env::vars_os().filter(|(name, _)| name == "PATH" || name == "PYTHONPATH");
    command.env_clear().envs(kept).env("HANDSEAL_HOME", site.path());
    // In the checkout, where Node takes `handseal` for the package at its root.
    let script = format!("src/scenarios/{name}.{extension}");
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(&script)).args(args);
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{script} failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
