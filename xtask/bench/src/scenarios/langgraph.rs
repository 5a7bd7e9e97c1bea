//! A hop between two LangGraph nodes that do nothing, with and without `guard`.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::{
    measure::{Comparison, Latency, ROUNDS},
    script::{self, Language},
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
    let (site, [hops, rounds]) = (Site::new()?, [HOPS, ROUNDS].map(|it| it.to_string().into()));
    let args = [state.into(), PROSE.into(), hops, rounds];
    let output = script::run(Language::Python, "langgraph_hops", &site, &args)?;
    let report = site.home.verify()?;
    ensure!(
        report.is_clean() && report.handoffs.handoffs_valid == (HOPS * ROUNDS) as u64,
        "the log lacks handoffs: {report:?}"
    );
    let seconds: [f64; 2] = serde_json::from_str(&output)?;
    let [baseline, subject] = seconds.map(|each| Latency(Duration::from_secs_f64(each)));
    Ok(Comparison { baseline, subject })
}
