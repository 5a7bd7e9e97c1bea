//! Settles who came first to a name, among all the processes that share a log.
//!
//! Each contender logs an event whose action holds the name, and then reads the log. The log has
//! one order, so all find the same first event. The index finds records by their action.

use anyhow::{Context, Result};
use handseal::{AppEvent, Filter};
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::home::Home;

/// Only those that found a name free at the same moment log an event, so there are few.
const MAX_CONTENDERS: usize = 256;

/// Who holds `name`. If nobody does yet, `contender` tries for it.
#[pyfunction]
pub(crate) fn claim(
    py: Python<'_>,
    home: &Home,
    name: &str,
    contender: Option<&str>,
) -> PyResult<Option<String>> {
    home.with(py, |home| {
        let mut tail = home.tail(Filter { action: Some(action(name)), ..Filter::default() });
        let mut claims = tail.last(MAX_CONTENDERS)?;
        if let (true, Some(contender)) = (claims.is_empty(), contender) {
            append(&home, name, contender)?;
            claims = tail.more()?;
        }
        claims.first().map(|line| holder(&line.bytes)).transpose()
    })
}

/// Claims a name that has just been drawn, so that the log need not be searched for it.
#[pyfunction]
pub(crate) fn claim_new(py: Python<'_>, home: &Home, name: &str, holder: &str) -> PyResult<()> {
    home.with(py, |home| append(&home, name, holder))
}

fn action(name: &str) -> String {
    format!("adapter.claim.{name}")
}

fn append(home: &handseal::Home, name: &str, holder: &str) -> Result<()> {
    home.append_event(AppEvent::new(&action(name)), &json!({ "holder": holder }))?;
    Ok(())
}

fn holder(line: &[u8]) -> Result<String> {
    let record: Value = serde_json::from_slice(line)?;
    Ok(record["detail"]["holder"].as_str().context("a claim in the log names no holder")?.into())
}
