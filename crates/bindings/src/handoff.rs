//! The steps of a handoff.

use std::{fs::File, path::Path};

use anyhow::{Context, Result, bail};
use handseal::{
    Agent, Home,
    handoff::{Body, Opening, Payload, Record},
    local_time::parse_deadline,
};
use serde::Deserialize;
use serde_json::{json, to_string};

use crate::Remote;

/// A record as JSON, and as a token.
pub type Signed = (String, String);

/// What a request may say besides its task. See [`Opening`].
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    /// An id of the caller's own.
    pub id: Option<String>,
    /// The parent's id or token.
    pub parent: Option<String>,
    /// A span or a time.
    pub deadline: Option<String>,
    /// How often the task may be handed on.
    pub hops: Option<u32>,
}

/// The agent that takes a step: it signs that `texts` are in the content, and logs at `gateway` if given.
pub fn author(
    home: &Home,
    name: &str,
    texts: &[impl AsRef<[u8]>],
    gateway: Option<&Remote>,
) -> Result<Agent> {
    let agent = home.agent(name)?.quoting(texts);
    Ok(match gateway {
        Some(gateway) => agent.through(gateway.socket(home)?),
        None => agent,
    })
}

/// Streams a file that is a task or an output.
pub fn hash_file(path: &Path) -> Result<Payload> {
    File::open(path)
        .and_then(Payload::read)
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Opens a handoff.
pub fn request(agent: &Agent, to: &str, task: Payload, terms: Terms) -> Result<Signed> {
    let mut opening = Opening::new(agent.recipient(to)?.agent().clone(), task);
    opening.id = terms.id.map(|id| id.parse()).transpose()?;
    opening.deadline = terms.deadline.as_deref().map(parse_deadline).transpose()?;
    opening.parent = terms.parent.map(|parent| agent.handoff_id(&parent)).transpose()?;
    opening.hops = terms.hops;
    signed(&agent.request_with(&opening)?)
}

/// Takes a later step: `ack`, `done`, `failed` or `accept` with content, or `decline` or `cancel`.
pub fn reply(
    agent: &Agent,
    step: &str,
    handoff: &str,
    content: Option<Payload>,
    reason: Option<&str>,
) -> Result<Signed> {
    signed(&match (step, content) {
        ("ack", Some(task)) => agent.ack(handoff, task)?.ack().clone(),
        ("done", Some(output)) => agent.resume(handoff)?.result(output)?,
        ("failed", Some(output)) => agent.resume(handoff)?.fail(output)?,
        ("accept", Some(output)) => agent.accept(handoff, output)?,
        ("decline", None) => agent.decline(handoff, reason)?,
        ("cancel", None) => agent.cancel(handoff, reason)?,
        _ => bail!("{step} is no such step"),
    })
}

/// What a token says, with nothing checked.
pub fn read_token(token: &str) -> Result<Signed> {
    signed(&Record::from_token(token)?)
}

/// Checks and logs a record made in another home.
pub fn record(home: &Home, token: &str) -> Result<Signed> {
    let record = Record::from_token(token)?;
    home.record(&record)?;
    signed(&home.as_known(&record)?)
}

/// The handoff as `handoff show --json` prints it, and its records' tokens.
pub fn show(home: &Home, handoff: &str) -> Result<(String, Vec<String>)> {
    let family = home.handoff_family(&home.handoff_id(handoff)?)?;
    Ok((to_string(&family)?, family.records.iter().map(Record::token).collect()))
}

fn signed(record: &Record) -> Result<Signed> {
    let Body { id, author, counterparty, .. } = record.body();
    let mut json = serde_json::to_value(record)?;
    // Between organisations, the record has each name in full.
    (json["interaction_id"], json["parent"]) = (json!(id), json!(record.parent()));
    (json["author"], json["counterparty_id"]) = (json!(author), json!(counterparty));
    Ok((json.to_string(), record.token()))
}
