//! Homes with long logs. Each log is made once in a run, and every scenario gets its own copy.
//!
//! The records are signed on all cores and chained directly, since the command would sync each.

use std::{fs, path::PathBuf, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use handseal::{
    AgentId, AppEvent, ChainKey, Clock, SigningKey, SystemClock, Timestamp,
    handoff::{Body, Payload, Record, Status, Step, Terms},
};
use handseal_audit::{Event, Head, leaf_hash, records::action::AGENT_MESSAGE};
use handseal_identity::{Claims, Envelope, Nonce, payload_hash};
use rayon::prelude::*;
use serde_json::json;

use crate::site::{Site, built};

/// The action of one event near the start of each log, and of no other record.
pub(crate) const RARE_ACTION: &str = "bench.start";

const BATCH: usize = 10_000;
const PACE: Duration = Duration::from_millis(100);
/// The log ends this long ago, so that its nonces have expired.
const QUIET: Duration = Duration::from_secs(3600);
const STEPS: usize = 4;

/// What a log is filled with.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Contents {
    /// Delivered messages from `researcher` to `writer`.
    Messages,
    /// Request, ack, result and accept of the handoffs `task-0`, `task-1` and so on.
    Handoffs,
}

/// A home whose log has `records` such records after its opening ones. No cache covers them yet.
pub(crate) fn site(contents: Contents, records: usize) -> Result<Site> {
    let kept = folder()?.join(format!("{contents:?}-{records}"));
    if !kept.exists() {
        let site = Site::new()?;
        fill(&site, contents, records)?;
        fs::create_dir_all(folder()?)?;
        fs::rename(site.path(), &kept)?;
    }
    Site::made_by(|path, home| {
        let copied = Command::new("cp").arg("-a").arg(kept.join(".")).arg(path).status()?;
        // Or the first sync of a measured command would pay for the copy.
        ensure!(copied.success() && Command::new("sync").status()?.success(), "no copy was made");
        Ok(home.open()?)
    })
}

/// Removes the logs that were made.
pub(crate) fn clear() -> Result<()> {
    let folder = folder()?;
    Ok(if folder.exists() { fs::remove_dir_all(folder) } else { Ok(()) }?)
}

fn folder() -> Result<PathBuf> {
    Ok(built()?.join("bench-logs"))
}

fn fill(site: &Site, contents: Contents, records: usize) -> Result<()> {
    let opening = site.home.append_event(AppEvent::new(RARE_ACTION), &json!({}))? + 1;
    let last = site.home.store().snapshot()?.read_back().next().context("the log is empty")??;
    let mut head = Head { records: opening, hash: leaf_hash(&last.bytes) };
    let key = ChainKey::from_file(&site.secret("audit-chain.key")?)?;
    let agents = [Signer::of(site, "researcher")?, Signer::of(site, "writer")?];
    let start = SystemClock.now().before(QUIET + PACE * u32::try_from(records)?);
    let time = |number: usize| start.after(PACE * number as u32);

    for first in (0..records).step_by(BATCH) {
        let numbers = (first..records.min(first + BATCH)).into_par_iter();
        let mut lines = Vec::new();
        match contents {
            Contents::Messages => {
                let signed = numbers.map(|number| message(&agents[0], number, time(number)));
                for envelope in signed.collect::<Result<Vec<_>>>()? {
                    let Claims { sender, recipient, nonce, timestamp, .. } = envelope.claims();
                    let detail = json!({
                        "mode": "enforce", "verified": true, "reasons": [],
                        "keyId": envelope.key_id(), "nonce": nonce, "envelope": envelope,
                    });
                    let (identity, scope) = (Some(sender.as_str()), Some(recipient.as_str()));
                    let event = Event { identity, scope, ..Event::new(AGENT_MESSAGE, &detail) };
                    lines.push(head.append(&key, *timestamp, &event)?);
                }
            }
            Contents::Handoffs => {
                let signed =
                    numbers.step_by(STEPS).map(|at| handoff(&agents, at / STEPS, time(at)));
                for record in signed.collect::<Result<Vec<_>>>()?.iter().flatten() {
                    lines.push(head.append(&key, record.body().time, &record.event())?);
                }
            }
        }
        site.home.store().lock()?.commit(&lines, None)?;
    }
    Ok(())
}

struct Signer(AgentId, SigningKey);

impl Signer {
    fn of(site: &Site, name: &str) -> Result<Self> {
        let file = site.secret(&format!("agent-keys/{name}.json"))?;
        Ok(Self(name.parse()?, SigningKey::from_file(&file)?))
    }
}

fn message(Signer(sender, key): &Signer, number: usize, timestamp: Timestamp) -> Result<Envelope> {
    let claims = Claims {
        sender: sender.clone(),
        sender_session: Some(format!("agent:{sender}:main")),
        recipient: "agent:writer:main".into(),
        nonce: Nonce::random()?,
        timestamp,
        payload: payload_hash(&number.to_string(), None),
    };
    Ok(Envelope::sign(claims, key)?)
}

fn handoff([from, to]: &[Signer; 2], number: usize, time: Timestamp) -> Result<[Record; STEPS]> {
    let name = format!("task-{number}");
    let (Payload(task), Payload(output)) = ((&name).into(), "done".into());
    let sign = |Signer(author, key): &Signer, Signer(other, _): &Signer, step| {
        let (author, counterparty, nonce) = (author.clone(), other.clone(), Nonce::random()?);
        anyhow::Ok(Body { id: name.parse()?, author, counterparty, step, nonce, time }.sign(key))
    };
    let request = sign(from, to, Step::Request { task, terms: Terms::default() })?;
    let ack = sign(to, from, Step::Ack { answers: request.hash(), task })?;
    let result =
        sign(to, from, Step::Result { answers: ack.hash(), output, status: Status::Done })?;
    let accept = sign(from, to, Step::Accept { answers: result.hash(), output })?;
    Ok([request, ack, result, accept])
}
