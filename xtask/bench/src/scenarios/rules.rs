//! A decision under 10,000 rules against one under ten.

use std::{fs, hint::black_box, time::Instant};

use anyhow::{Result, ensure};
use handseal::{AgentId, Party};
use serde_json::json;

use super::single::check;
use crate::{
    measure::{Latency, compare},
    site::Site,
    table::Row,
};

const MESSAGES: usize = 3000;
const LOOK_UPS: usize = 100_000;

pub(super) fn run() -> Result<Vec<Row>> {
    let decide = |rules| {
        let site = site(rules)?;
        check(&site, site.requests(MESSAGES, 1024)?.lines())
    };
    Ok(vec![
        Row::new(
            "A decision under 10,000 rules",
            "under ten",
            &compare(|| decide(10), || decide(10_000))?,
        ),
        Row::new(
            "100,000 look-ups in 10,000 rules, half refused",
            "in ten",
            &compare(|| look_up(10), || look_up(10_000))?,
        ),
    ])
}

/// Names and patterns of each shape. The rule for the two agents that talk is the last.
fn site(rules: usize) -> Result<Site> {
    let rule = |n: usize| match n % 5 {
        0 => json!({ "from": "researcher", "to": format!("agent-{n}") }),
        1 => json!({ "from": format!("agent-{n}"), "to": ["archive", format!("agent-{}", n + 1)] }),
        2 => json!({ "from": format!("team-{n}-*"), "to": "writer" }),
        3 => json!({ "from": format!("*-unit-{n}"), "to": format!("*-desk-{n}-*") }),
        _ => json!({ "from": format!("agent-{n}"), "to": "files", "tools": ["read_*"] }),
    };
    let last = json!({ "from": "research*", "to": "writer" });
    let rules = Vec::from_iter((1..rules).map(rule).chain([last]));
    Site::made_by(|folder, home| {
        let config = json!({ "agents": { "messaging": { "signing": { "mode": "enforce" }, "rules": rules } } });
        fs::write(folder.join("handseal.json"), config.to_string())?;
        Ok(home.init(["researcher", "writer"], None)?)
    })
}

fn look_up(rules: usize) -> Result<Latency> {
    let policy = &site(rules)?.home.config().settings.policy;
    let pair = |at: usize| -> Result<[AgentId; 2]> {
        let n = at / 4 * 5 % rules + 2;
        let (from, to) = match at % 4 {
            0 => (format!("team-{n}-north"), "writer".into()),
            1 => (format!("east-unit-{}", n + 1), format!("main-desk-{}-a", n + 1)),
            2 => (format!("agent-{n}"), "writer".into()),
            _ => ("researcher".into(), format!("agent-{n}")),
        };
        Ok([from.parse()?, to.parse()?])
    };
    let pairs = (0..LOOK_UPS).map(pair).collect::<Result<Vec<_>>>()?;
    let admits =
        |[from, to]: &&[AgentId; 2]| policy.check(Party::agent(from), Party::agent(to)).is_ok();
    // The first look-up builds the index.
    black_box(admits(&&pairs[0]));
    let start = Instant::now();
    ensure!(pairs.iter().filter(admits).count() == LOOK_UPS / 2, "the rules admit other pairs");
    Ok(Latency(start.elapsed()))
}
