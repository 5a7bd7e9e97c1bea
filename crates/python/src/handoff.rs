//! The steps of a handoff. Each returns its record as JSON, and as a token.

use std::path::PathBuf;

use anyhow::Result;
use handseal::{Agent, handoff::Payload};
use handseal_bindings::handoff::{self, Signed};
use pyo3::{prelude::*, pybacked::PyBackedBytes};
use serde_json::to_string;

use crate::{call::call, home::Home, keys::Remote};

/// The arguments of [`handoff::author`].
#[derive(FromPyObject)]
pub(crate) struct Author(String, Vec<PyBackedBytes>, Option<Remote>);

impl Author {
    fn of(self, home: &handseal::Home) -> Result<Agent> {
        handoff::author(home, &self.0, &self.1, self.2.map(Remote::get).as_ref())
    }
}

#[derive(FromPyObject)]
pub(crate) enum Content {
    Bytes(PyBackedBytes),
    Hashed { sha256: String },
    File(PathBuf),
}

impl Content {
    fn hash(&self) -> Result<Payload> {
        match self {
            Self::Bytes(bytes) => Ok(bytes.into()),
            Self::Hashed { sha256 } => Ok(Payload(sha256.parse()?)),
            Self::File(path) => handoff::hash_file(path),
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
        let Terms { id, parent, deadline, hops } = terms;
        let terms = handoff::Terms { id, parent, deadline, hops };
        handoff::request(&from.of(&home)?, to, task.hash()?, terms)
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
        let content = content.as_ref().map(Content::hash).transpose()?;
        handoff::reply(&agent, step, handoff, content, reason)
    })
}

#[pyfunction]
pub(crate) fn check_open(
    py: Python<'_>,
    home: &Home,
    agent: Author,
    handoff: &str,
) -> PyResult<()> {
    home.with(py, |home| Ok(agent.of(&home)?.resume(handoff)?.check_open()?))
}

#[pyfunction]
pub(crate) fn read_token(py: Python<'_>, token: &str) -> PyResult<Signed> {
    call(py, || handoff::read_token(token))
}

#[pyfunction]
pub(crate) fn record(py: Python<'_>, home: &Home, token: &str) -> PyResult<Signed> {
    home.with(py, |home| handoff::record(&home, token))
}

/// The handoff as `handoff show --json` prints it, and its records' tokens.
#[pyfunction]
pub(crate) fn show(py: Python<'_>, home: &Home, handoff: &str) -> PyResult<(String, Vec<String>)> {
    home.with(py, |home| handoff::show(&home, handoff))
}

#[pyfunction]
pub(crate) fn summaries(py: Python<'_>, home: &Home) -> PyResult<String> {
    home.with(py, |home| Ok(to_string(&home.handoffs()?)?))
}
