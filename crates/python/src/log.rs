//! Questions to the log and to the access rules. Results are JSON.

use handseal_bindings::log;
use pyo3::prelude::*;

use crate::home::Home;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Query {
    agent: Option<String>,
    from: Option<String>,
    to: Option<String>,
    action: Option<String>,
    outcome: Option<String>,
    since: Option<String>,
    until: Option<String>,
    reason: Option<String>,
    run: Option<String>,
}

#[pyfunction]
pub(crate) fn audit_tail(
    py: Python<'_>,
    home: &Home,
    count: Option<usize>,
    after: Option<i64>,
    query: Query,
) -> PyResult<Vec<log::Line>> {
    let Query { agent, from, to, action, outcome, since, until, reason, run } = query;
    let query = log::Query { agent, from, to, action, outcome, since, until, reason, run, after };
    home.with(py, |home| log::tail(&home, count, query))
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
