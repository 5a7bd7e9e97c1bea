//! Questions to the log and to the access rules. Results are JSON.

use anyhow::Result;
use handseal::{Filter, local_time, store::LogLine};
use pyo3::prelude::*;

use crate::home::{Home, agent_id};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Query {
    agent: Option<String>,
    action: Option<String>,
    outcome: Option<String>,
    since: Option<String>,
}

/// The last `count` matching lines or, with none, all.
#[pyfunction]
pub(crate) fn audit_tail(
    py: Python<'_>,
    home: &Home,
    count: Option<usize>,
    query: Query,
) -> PyResult<Vec<Vec<u8>>> {
    home.with(py, move |home| {
        let mut tail = home.tail(Filter {
            agent: agent_id(query.agent.as_deref())?,
            action: query.action,
            outcome: query.outcome.map(|name| serde_json::from_value(name.into())).transpose()?,
            since: query.since.as_deref().map(local_time::parse).transpose()?,
        });
        let mut lines = count.map(|count| tail.last(count)).transpose()?.unwrap_or_default();
        if count.is_none() {
            tail.all(|line| -> Result<()> {
                lines.push(line.clone());
                Ok(())
            })?;
        }
        Ok(lines.into_iter().map(|LogLine { bytes, .. }| bytes).collect())
    })
}

#[pyfunction]
pub(crate) fn rules_check(
    py: Python<'_>,
    home: &Home,
    from: &str,
    to: &str,
    tool: Option<&str>,
) -> PyResult<(bool, String)> {
    home.with(py, |home| Ok(home.access(from, to, tool).map(|it| (it.allowed, it.reason))?))
}
