//! Python's and Node's `check`, with many in flight, beside `handseal check` on the same messages.

use std::{
    env,
    ffi::OsStr,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use super::check::{self, MESSAGES};
use crate::{
    measure::{Rate, compare},
    site::Site,
    table::Row,
};

const IN_FLIGHT: usize = 1000;

pub(super) fn run() -> Result<Vec<Row>> {
    let python = env::var_os("XTASK_PYTHON").context("start this with `cargo xtask bench`")?;
    let row = |call: &str, interpreter: &OsStr, script: &str| {
        let rates = compare(|| check::from_file(None), || measure(interpreter, script))?;
        Ok(Row::new(&format!("{call}, {IN_FLIGHT} in flight"), "the command", &rates))
    };
    [
        row("Python `check_async`", &python, "in_flight.py"),
        row("Node `check`", "node".as_ref(), "in_flight.mjs"),
    ]
    .into_iter()
    .collect()
}

/// The script times itself, from reading the file to closing the home.
fn measure(interpreter: &OsStr, script: &str) -> Result<Rate> {
    let site = Site::new()?;
    let mut command = Command::new(interpreter);
    let kept = env::vars_os().filter(|(name, _)| name == "PATH" || name == "PYTHONPATH");
    command.env_clear().envs(kept).env("HANDSEAL_HOME", site.path());
    // In the checkout, where Node takes `handseal` for the package at its root.
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/scenarios").join(script));
    command.arg(check::write_requests(&site)?).arg(IN_FLIGHT.to_string());
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{script} failed ({})", output.status);
    check::verify(&site, None)?;
    Ok(Rate(MESSAGES as f64 / String::from_utf8(output.stdout)?.trim().parse::<f64>()?))
}
