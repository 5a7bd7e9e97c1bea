//! The steps of a handoff. Each returns its record as JSON, and as a token.

use std::{fs::File, path::PathBuf};

use anyhow::{Context, Result, bail};
use handseal::{
    Agent,
    handoff::{Body, Opening, Payload, Record},
    local_time::parse_deadline,
};
use pyo3::{prelude::*, pybacked::PyBackedBytes};
use serde_json::{json, to_string};

use crate::{call::call, home::Home};

type Signed = (String, String);

/// An agent's name, and the plain texts that it says are in a step's content.
#[derive(FromPyObject)]
pub(crate) struct Author(String, Vec<PyBackedBytes>);

impl Author {
    fn of(&self, home: &handseal::Home) -> Result<Agent> {
        Ok(home.agent(&self.0)?.quoting(&self.1))
    }
}

#[derive(FromPyObject)]
pub(crate) enum Content {
    Bytes(PyBackedBytes),
    File(PathBuf),
}

impl Content {
    fn hash(&self) -> Result<Payload> {
        match self {
            Self::Bytes(bytes) => Ok(bytes.into()),
            Self::File(path) => File::open(path)
                .and_then(Payload::read)
                .with_context(|| format!("cannot read {}", path.display())),
        }
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Terms {
    id: Option<String>,
    parent: Option<String>,
    deadline: Option<String>,
    hops: Option<u32>,
}

#[pyfunction]
pub(crate) fn request(
    py: Python<'_>,
    home: &Home,
    from: Author,
    to: &str,
    task: Content,
    terms: Terms,
) -> PyResult<Signed> {
    home.with(py, move |home| {
        let agent = from.of(&home)?;
        let mut opening = Opening::new(agent.recipient(to)?.agent().clone(), task.hash()?);
        opening.id = terms.id.map(|id| id.parse()).transpose()?;
        opening.deadline = terms.deadline.as_deref().map(parse_deadline).transpose()?;
        opening.parent = terms.parent.map(|parent| home.handoff_id(&parent)).transpose()?;
        opening.hops = terms.hops;
        signed(&agent.request_with(&opening)?)
    })
}

#[pyfunction]
pub(crate) fn reply(
    py: Python<'_>,
    home: &Home,
    agent: Author,
    step: &str,
    handoff: &str,
    content: Option<Content>,
    reason: Option<&str>,
) -> PyResult<Signed> {
    home.with(py, move |home| {
        let agent = agent.of(&home)?;
        signed(&match (step, content.as_ref().map(Content::hash).transpose()?) {
            ("ack", Some(task)) => agent.ack(handoff, task)?.ack().clone(),
            ("done", Some(output)) => agent.resume(handoff)?.result(output)?,
            ("failed", Some(output)) => agent.resume(handoff)?.fail(output)?,
            ("accept", Some(output)) => agent.accept(handoff, output)?,
            ("decline", None) => agent.decline(handoff, reason)?,
            ("cancel", None) => agent.cancel(handoff, reason)?,
            _ => bail!("{step} is no such step"),
        })
    })
}

#[pyfunction]
pub(crate) fn check_open(py: Python<'_>, home: &Home, agent: &str, handoff: &str) -> PyResult<()> {
    home.with(py, |home| Ok(home.agent(agent)?.resume(handoff)?.check_open()?))
}

#[pyfunction]
pub(crate) fn read_token(py: Python<'_>, token: &str) -> PyResult<Signed> {
    call(py, || signed(&Record::from_token(token)?))
}

#[pyfunction]
pub(crate) fn record(py: Python<'_>, home: &Home, token: &str) -> PyResult<Signed> {
    home.with(py, |home| {
        let record = Record::from_token(token)?;
        home.record(&record)?;
        signed(&home.as_known(&record)?)
    })
}

/// The handoff as `handoff show --json` prints it, and its records' tokens.
#[pyfunction]
pub(crate) fn show(py: Python<'_>, home: &Home, handoff: &str) -> PyResult<(String, Vec<String>)> {
    home.with(py, |home| {
        let family = home.handoff_family(&home.handoff_id(handoff)?)?;
        Ok((to_string(&family)?, family.records.iter().map(Record::token).collect()))
    })
}

#[pyfunction]
pub(crate) fn summaries(py: Python<'_>, home: &Home) -> PyResult<String> {
    home.with(py, |home| Ok(to_string(&home.handoffs()?)?))
}

fn signed(record: &Record) -> Result<Signed> {
    let Body { id, author, counterparty, .. } = record.body();
    let mut json = serde_json::to_value(record)?;
    // Between organisations, the record has each name in full.
    (json["interaction_id"], json["parent"]) = (json!(id), json!(record.parent()));
    (json["author"], json["counterparty_id"]) = (json!(author), json!(counterparty));
    Ok((json.to_string(), record.token()))
}
