//! Questions to the log and to the access rules. Results are JSON.

use handseal_bindings::log;
use pyo3::prelude::*;

use crate::home::Home;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Query {
    agent: Option<String>,
    action: Option<String>,
    outcome: Option<String>,
    since: Option<String>,
}

#[pyfunction]
pub(crate) fn audit_tail(
    py: Python<'_>,
    home: &Home,
    count: Option<usize>,
    query: Query,
) -> PyResult<Vec<(bool, Vec<u8>)>> {
    let Query { agent, action, outcome, since } = query;
    home.with(py, |home| log::tail(&home, count, log::Query { agent, action, outcome, since }))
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
