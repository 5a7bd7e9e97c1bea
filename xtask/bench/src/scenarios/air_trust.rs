//! `handseal verify --db` beside air-trust's own verifier, each from its start to its exit.

use std::{env, ffi::OsStr, process::Command, process::Stdio};

use anyhow::{Context, Result, ensure};

use crate::{
    measure::{Comparison, Memory, Rate, compare},
    site::Site,
    table::Row,
};

/// Whole handoffs, of three records each.
const RECORDS: usize = 100_002;
const KEY: &str = "benchmark";
const STORE: &str = "./events.db";

pub(super) fn run() -> Result<Vec<Row>> {
    let (handoffs, memory) = measure("handoffs", RECORDS / 3)?;
    let (events, _) = measure("events", 0)?;
    Ok(vec![
        Row::new("`verify --db`, handoff records", "air-trust", &handoffs),
        Row::new("`verify --db`, handoff records, peak memory", "air-trust", &memory),
        Row::new("`verify --db`, plain events", "air-trust", &events),
    ])
}

fn measure(kind: &str, handoffs: usize) -> Result<(Comparison<Rate>, Comparison<Memory>)> {
    let python = env::var_os("XTASK_PYTHON").context("start this with `cargo xtask bench`")?;
    let site = Site::new()?;
    let mut write = command(&site, &python);
    write.args(["-c", include_str!("air_trust_store.py"), STORE, KEY, kind, &RECORDS.to_string()]);
    ensure!(write.status()?.success(), "air-trust did not write the store");

    let handseal = site.command(&[]).get_program().to_owned();
    let mut peak = Comparison { baseline: Memory(0), subject: Memory(0) };
    let rates = compare(
        || {
            verify(
                &site,
                &[&python, "-m".as_ref(), "air_trust".as_ref()],
                handoffs,
                &mut peak.baseline,
            )
        },
        || verify(&site, &[&handseal], handoffs, &mut peak.subject),
    )?;
    Ok((rates, peak))
}

/// Runs a verifier, and raises `peak` to the memory that it took.
fn verify(site: &Site, program: &[&OsStr], handoffs: usize, peak: &mut Memory) -> Result<Rate> {
    let mut verify = command(site, program[0]);
    verify.args(&program[1..]).args(["verify", "--db", STORE, "--key", KEY, "--json"]);
    let (report, start, memory) = site.measured(&verify)?;
    let rate = Rate::since(start, RECORDS);
    let checked_all = report["integrity"]["records"] == RECORDS
        && report["handoffs"]["interactions_complete"] == handoffs;
    ensure!(checked_all, "{program:?} gave {report}");
    peak.0 = peak.0.max(memory.0);
    Ok(rate)
}

/// air-trust keeps the agents' keys under `HOME`, where handseal then finds them.
fn command(site: &Site, program: &OsStr) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("HOME", site.path()).current_dir(site.path()).stderr(Stdio::inherit());
    command
}
