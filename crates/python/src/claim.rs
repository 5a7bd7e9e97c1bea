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
        let action = format!("adapter.claim.{name}");
        let mut tail = home.tail(Filter { action: Some(action.clone()), ..Filter::default() });
        let mut claims = tail.last(MAX_CONTENDERS)?;
        if let (true, Some(contender)) = (claims.is_empty(), contender) {
            home.append_event(AppEvent::new(&action), &json!({ "holder": contender }))?;
            claims = tail.more()?;
        }
        claims.first().map(|line| holder(&line.bytes)).transpose()
    })
}

fn holder(line: &[u8]) -> Result<String> {
    let record: Value = serde_json::from_slice(line)?;
    Ok(record["detail"]["holder"].as_str().context("a claim in the log names no holder")?.into())
}
