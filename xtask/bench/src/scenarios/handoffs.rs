//! Writing handoffs one record at a time and verifying them, beside two other signed logs.
//!
//! Each is called in its own process through its library, with its default settings.

use std::{env, process::Command, time::Instant};

use anyhow::{Context, Result, ensure};

use crate::{
    measure::{Comparison, Figure, ROUNDS, Rate},
    site::Site,
    table::Row,
};

/// Of three records each: request, ack and result.
const HANDOFFS: usize = 1000;

pub(super) fn run() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for other in ["air-trust", "signet-auth"] {
        let rounds =
            (0..ROUNDS).map(|_| Ok([theirs(other)?, ours()?])).collect::<Result<Vec<_>>>()?;
        for (step, work) in
            ["Writing handoff records", "Verifying 3,000 handoff records"].into_iter().enumerate()
        {
            let best = |side: usize| {
                rounds
                    .iter()
                    .map(|round| round[side][step])
                    .reduce(Figure::best)
                    .context("there was no round")
            };
            rows.push(Row::new(work, other, &Comparison { baseline: best(0)?, subject: best(1)? }));
        }
    }
    Ok(rows)
}

fn ours() -> Result<[Rate; 2]> {
    let site = Site::new()?;
    let (researcher, writer, start) =
        (site.home.agent("researcher")?, site.home.agent("writer")?, Instant::now());
    for number in 0..HANDOFFS {
        let task = format!("task {number}");
        writer.ack(researcher.request("writer", &task)?.id(), &task)?.result("output")?;
    }
    let (written, start) = (Rate::since(start, 3 * HANDOFFS), Instant::now());
    let report = site.home.verify()?;
    ensure!(
        report.is_clean() && report.handoffs.handoffs_valid == HANDOFFS as u64,
        "the log does not verify: {report:?}"
    );
    Ok([written, Rate::since(start, 3 * HANDOFFS)])
}

fn theirs(other: &str) -> Result<[Rate; 2]> {
    let (python, site) =
        (env::var_os("XTASK_PYTHON").context("start this with `cargo xtask bench`")?, Site::new()?);
    let mut script = Command::new(python);
    script.env_clear().env("HOME", site.path()).args([
        "-c",
        include_str!("other_logs.py"),
        other,
        &HANDOFFS.to_string(),
    ]);
    let output = script.output()?;
    ensure!(output.status.success(), "{other} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice::<[f64; 2]>(&output.stdout)?.map(Rate))
}
