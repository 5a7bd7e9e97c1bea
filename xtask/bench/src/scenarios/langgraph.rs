//! A hop between two LangGraph nodes that do nothing, with and without `guard`.

use std::{
    env,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use crate::{
    measure::{Comparison, Latency, ROUNDS},
    site::{PROSE, Site},
    table::Row,
};

/// In one run of the graph. The first reads the whole state.
const HOPS: usize = 50;
/// Each state's name in the script, and in the table.
const STATES: [(&str, &str); 7] = [
    ("small", "a small state"),
    ("text", "1 MB unchanged, one text"),
    ("saved", "1 MB unchanged, one text, with `InMemorySaver`"),
    ("messages", "1 MB unchanged, 1,000 messages"),
    ("nested", "1 MB unchanged, 5,000 nested dicts"),
    ("growing", "1,000 messages and one more each hop"),
    ("rewritten", "1 MB of new text each hop"),
];

pub(super) fn run() -> Result<Vec<Row>> {
    let row = |(state, shown)| {
        Ok(Row::new(&format!("A LangGraph hop, {shown}"), "The bare graph", &measure(state)?))
    };
    STATES.into_iter().map(row).collect()
}

fn measure(state: &str) -> Result<Comparison<Latency>> {
    let python = env::var_os("XTASK_PYTHON").context("start this with `cargo xtask bench`")?;
    let (site, mut command) = (Site::new()?, Command::new(python));
    let packages = env::vars_os().filter(|(name, _)| name == "PYTHONPATH");
    command.env_clear().envs(packages).env("HANDSEAL_HOME", site.path());
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/scenarios/langgraph_hops.py"));
    command.args([state, PROSE, &HOPS.to_string(), &ROUNDS.to_string()]);
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the script failed ({})", output.status);
    let report = site.home.verify()?;
    ensure!(
        report.is_clean() && report.handoffs.handoffs_valid == (HOPS * ROUNDS) as u64,
        "the log lacks handoffs: {report:?}"
    );
    let seconds: [f64; 2] = serde_json::from_slice(&output.stdout)?;
    let [baseline, subject] = seconds.map(|each| Latency(Duration::from_secs_f64(each)));
    Ok(Comparison { baseline, subject })
}
