//! `handseal sign` as pip installs it, beside the command that Cargo builds.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};

use crate::{
    measure::{Spread, compare},
    site::{PROSE, Site, built},
    table::Row,
};

const CALLS: usize = 100;

pub(super) fn run() -> Result<Vec<Row>> {
    let packages = env::var_os("PYTHONPATH").context("start this with `cargo xtask bench`")?;
    let (own, installed) =
        (built()?.join("handseal"), PathBuf::from(packages).join("bin/handseal"));
    let times = compare(|| sign(&own), || sign(&installed))?;
    Ok(vec![Row::new("`sign` as pip installs it, median", "The command from Cargo", &times)])
}

fn sign(program: &Path) -> Result<Spread> {
    let (site, mut requests) = (Site::new()?, Vec::new());
    let mut command = Command::new(program);
    command.env_clear().env("HANDSEAL_HOME", site.path()).stderr(Stdio::inherit());
    command.args(["sign", "--from", "researcher", "--to", "writer", PROSE]);
    let times = Spread::of((0..CALLS).map(|_| {
        let start = Instant::now();
        let (output, time) = (command.output()?, start.elapsed());
        ensure!(output.status.success(), "{command:?} failed ({})", output.status);
        requests.extend(output.stdout);
        Ok(time)
    }))?;

    let file = site.path().join("requests.jsonl");
    std::fs::write(&file, requests)?;
    super::one_shot::timed(&site, &["check", &file.to_string_lossy()], "deliver")?;
    let report = site.home.verify()?;
    ensure!(
        report.is_clean() && report.messages.messages_valid == CALLS as u64,
        "the log lacks messages: {report:?}"
    );
    Ok(times)
}
