//! Questions to a long log, a large family and a large registry, against small ones.

use std::{fs, time::Instant};

use anyhow::{Result, ensure};
use handseal::{
    AgentId, Clock, Registry, SigningKey, SystemClock,
    handoff::{HandoffId, Opening},
};

use super::one_shot::{Work, timed};
use crate::{
    logs::{self, Contents, RARE_ACTION},
    measure::{Latency, compare_in},
    postgres::Server,
    site::{Site, built},
    table::Row,
};

const ROUNDS: usize = 15;
const LONG: usize = 200_000;
const SHORT: usize = 2_000;
const OPEN: usize = 5;
const CHILDREN: usize = 5_000;
const AGENTS: usize = 5_000;
const KEY_CHANGES: usize = 200;

const ON_LOGS: &[Work] = &[
    ("`handoff list --open`", |site| timed(site, &["handoff", "list", "--open"], "requested")),
    // Each block of the log has both, and no record has.
    ("`audit tail`, two common filters", |site| {
        timed(site, &["audit", "tail", "--from", "writer", "--action", "handoff.request"], "")
    }),
    ("`audit tail`, an action and a time", |site| {
        timed(
            site,
            &["audit", "tail", "--action", RARE_ACTION, "--since", "2001-01-01"],
            RARE_ACTION,
        )
    }),
    ("`audit tail --after`, 20 records", |site| {
        timed(site, &["audit", "tail", "--after", "100", "-n", "20"], "handoff.")
    }),
];

pub(super) fn logs() -> Result<Vec<Row>> {
    let [short, long] = [SHORT, LONG].map(|records| logs::site(Contents::Handoffs, records));
    let (short, long) = (short?, long?);
    for site in [&short, &long].repeat(OPEN) {
        site.home.agent("researcher")?.request("writer", "a task")?;
    }
    // The first round fills the caches, and is never the best.
    let row = |(work, measure): &Work| {
        let best = compare_in(ROUNDS, || measure(&short), || measure(&long))?;
        Ok(Row::new(&format!("{work}, 200,000 records"), "2,000 records", &best))
    };
    ON_LOGS.iter().map(row).collect()
}

pub(super) fn family() -> Result<Vec<Row>> {
    let (site, server) = (Site::new()?, Server::start(&built()?)?);
    let (id, writer) = (open(&site, "parent")?, site.home.agent("writer")?);
    let mut child = Opening::new("researcher".parse()?, "a part");
    child.parent = Some(id);
    for _ in 0..CHILDREN {
        writer.request_with(&child)?;
    }
    let url = server.create_database("family")?;
    timed(&site, &["--store", &url, "store", "import"], "")?;
    let show = || timed(&site, &["--store", &url, "handoff", "show", "parent"], "└─");
    show()?;
    Ok(vec![Row::alone("`handoff show`, 5,000 children, on PostgreSQL", show()?)])
}

pub(super) fn proofs() -> Result<Vec<Row>> {
    let (small, large) = (Site::new()?, Site::new()?);
    let file = large.path().join("identity/agent-keys.json");
    let owner = SigningKey::from_file(&large.secret("policy-owner.json")?)?;
    let registry = Registry::from_json(&fs::read_to_string(&file)?, &large.home.owners()?)?;
    let key = |number| Ok((format!("agent-{number}").parse()?, SigningKey::generate()?.public()));
    let keys = (0..AGENTS).map(key).collect::<Result<Vec<(AgentId, _)>>>()?;
    let added = keys.iter().map(|(agent, key)| (agent, *key));
    fs::write(&file, registry.with(added, &owner, SystemClock.now())?.to_json())?;
    for _ in 0..KEY_CHANGES {
        large.home.rotate_key(&"researcher".parse()?, None)?;
    }
    let [_, id] = [open(&small, "job")?, open(&large, "job")?];
    let call = |site: &Site| {
        let start = Instant::now();
        ensure!(!site.home.prove(&id)?.contains("agent-1"), "the proof names other agents");
        Ok(Latency(start.elapsed()))
    };
    let command = |site| timed(site, &["prove", "job"], "handseal-proof");
    let (work, base) = ("5,000 agents after 200 key changes", "2 agents");
    Ok(vec![
        Row::new(
            &format!("`Home::prove`, {work}"),
            base,
            &compare_in(ROUNDS, || call(&small), || call(&large))?,
        ),
        Row::new(
            &format!("`prove`, {work}"),
            base,
            &compare_in(ROUNDS, || command(&small), || command(&large))?,
        ),
    ])
}

/// An acknowledged handoff from `researcher` to `writer`.
fn open(site: &Site, id: &str) -> Result<HandoffId> {
    let mut opening = Opening::new("writer".parse()?, "a task");
    opening.id = Some(id.parse()?);
    let request = site.home.agent("researcher")?.request_with(&opening)?;
    let _work = site.home.agent("writer")?.ack(&request, "a task")?;
    Ok(request.id().clone())
}
