//! Homes with many agents or many changes of keys, against a small one.

use std::{fs, time::Instant};

use anyhow::{Result, ensure};
use handseal::{AgentId, Clock, Registry, SigningKey, SystemClock, identity::Statement};

use super::{
    one_shot::{Work, ack, check, timed},
    questions::open,
};
use crate::{
    measure::{Latency, compare, compare_in},
    site::Site,
    table::Row,
};

const ROUNDS: usize = 15;
const AGENTS: usize = 5_000;
const KEY_CHANGES: usize = 200;
const RETIRED: usize = 10_000;
/// Agents that are added one at a time, each with a version of the registry.
const ADDED: usize = 2_000;
/// `verify` is also timed on a home with this many times fewer keys, so linear growth gives this.
const GROWTH: usize = 4;

const ON_AGENTS: &[Work] = &[
    CHECK,
    SIGN,
    ("`Agent::ack`", |site| {
        let request = site.home.agent("researcher")?.request("writer", "a task")?;
        let (writer, start) = (site.home.agent("writer")?, Instant::now());
        let _work = writer.ack(&request, "a task")?;
        Ok(Latency(start.elapsed()))
    }),
    ("`handoff ack`", ack),
    ("`Home::prove`", |site| {
        let start = Instant::now();
        let proof = site.home.prove(&"job".parse()?)?;
        ensure!(!proof.contains("agent-1"), "the proof names other agents");
        Ok(Latency(start.elapsed()))
    }),
    ("`prove`", |site| timed(site, &["prove", "job"], "handseal-proof")),
];
const CHECK: Work = ("`check`, one message", check);
const SIGN: Work = ("`sign`", |site| {
    timed(site, &["sign", "--from", "researcher", "--to", "writer", "hello"], "agentEnvelope")
});
const ON_RETIRED: &[Work] = &[CHECK, SIGN, ("`handoff ack`", ack)];

pub(super) fn proofs() -> Result<Vec<Row>> {
    let (small, large) = (Site::new()?, Site::new()?);
    let file = large.path().join("identity/agent-keys.json");
    let registry = Registry::from_json(&fs::read_to_string(&file)?, &large.home.owners()?)?;
    let key = |number| Ok((agent(number)?, SigningKey::generate()?.public()));
    let keys = (0..AGENTS).map(key).collect::<Result<Vec<_>>>()?;
    let added = keys.iter().map(|(agent, key)| (agent, *key));
    fs::write(&file, registry.with(added, &owner(&large)?, SystemClock.now())?.to_json())?;
    for _ in 0..KEY_CHANGES {
        large.home.rotate_key(&"researcher".parse()?, None)?;
    }
    open(&small, "job")?;
    open(&large, "job")?;
    rows(ON_AGENTS, (&large, "5,000 agents after 200 key changes"), (&small, "2 agents"))
}

pub(super) fn run() -> Result<Vec<Row>> {
    let retired = with_retired(RETIRED)?;
    let mut rows = rows(ON_RETIRED, (&retired, "10,000 retired keys"), (&Site::new()?, "none"))?;
    for (name, large, small) in [
        ("10,000 retired keys", with_retired(RETIRED)?, with_retired(RETIRED / GROWTH)?),
        ("2,000 agents added one by one", with_added(ADDED)?, with_added(ADDED / GROWTH)?),
    ] {
        let verify = |site| timed(site, &["verify", "--json"], "integrity");
        let best = compare(|| verify(&small), || verify(&large))?;
        rows.push(Row::new(&format!("`verify`, {name}"), "a quarter as many", &best));
    }
    Ok(rows)
}

fn rows(
    works: &[Work],
    (large, name): (&Site, &str),
    (small, base): (&Site, &str),
) -> Result<Vec<Row>> {
    // The first round fills the caches, and is never the best.
    let row = |(work, measure): &Work| {
        let best = compare_in(ROUNDS, || measure(small), || measure(large))?;
        Ok(Row::new(&format!("{work}, {name}"), base, &best))
    };
    works.iter().map(row).collect()
}

/// The retirements come at once, as from an import: each rotation would rewrite the whole file.
fn with_retired(count: usize) -> Result<Site> {
    let site = Site::new()?;
    let (file, owner) = (site.path().join("identity/statements.json"), owner(&site)?);
    let mut statements = Statement::list_from_json(&fs::read_to_string(&file)?)?;
    for _ in 0..count {
        let key = SigningKey::generate()?.public();
        statements.push(Statement::retired("writer".parse()?, key, SystemClock.now(), &owner)?);
    }
    fs::write(&file, Statement::list_to_json(&statements))?;
    site.home.checkpoint()?;
    Ok(site)
}

fn with_added(count: usize) -> Result<Site> {
    let site = Site::new()?;
    for number in 0..count {
        site.home.add_key(&agent(number)?, Some(SigningKey::generate()?.public()))?;
    }
    Ok(site)
}

fn agent(number: usize) -> Result<AgentId> {
    Ok(format!("agent-{number}").parse()?)
}

fn owner(site: &Site) -> Result<SigningKey> {
    Ok(SigningKey::from_file(&site.secret("policy-owner.json")?)?)
}
