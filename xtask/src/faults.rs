//! The long runs of the tests in `xtask/faults`.

use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, bail};

use crate::{
    cargo::{cargo, run},
    usage::USAGE,
};

const PARTS: [&str; 7] = ["kill", "power", "disk", "properties", "model", "fuzz", "limits"];

pub(crate) fn long_run(mut args: &[&str]) -> Result<()> {
    let mut tests = cargo("test --package handseal-faults --test faults -- --nocapture");
    tests.env("FAULTS_LONG", "1").env("FAULTS_SEED", UNIX_EPOCH.elapsed()?.as_secs().to_string());
    loop {
        args = match args {
            [] => return run(&mut tests),
            [option @ ("--seed" | "--runs"), number, rest @ ..] => {
                number.parse::<u64>().with_context(|| format!("{option} takes a number"))?;
                tests.env(format!("FAULTS_{}", option[2..].to_uppercase()), number);
                rest
            }
            [part, rest @ ..] if PARTS.contains(part) => {
                tests.arg(format!("{part}::"));
                rest
            }
            _ => bail!(USAGE),
        };
    }
}
