//! A verdict for Python. It does not cross as JSON, whose parsing would set the pace of checks.

use handseal::{Delivery, Verdict};
use pyo3::{prelude::*, types::PyTuple};
use serde::Serialize;

use crate::error::exception;

/// The arguments of `read_verdict`.
pub(crate) struct Members(pub(crate) Verdict);

impl<'py> IntoPyObject<'py> for Members {
    type Target = PyTuple;
    type Output = Bound<'py, PyTuple>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let (verdict, delivery) = (&self.0, self.0.delivery());
        let members = (
            verdict.decision().to_string(),
            verdict.is_verified(),
            verdict.claimed_sender().map(|sender| sender.as_str()),
            list(verdict.reasons())?,
            delivery.map(Delivery::message),
            delivery.and_then(Delivery::context),
            delivery.map(|to| to.session().agent().as_str()),
            delivery.map(|to| to.session().to_string()),
            delivery.is_some_and(Delivery::is_wrapped),
            list(delivery.map(Delivery::attachments).unwrap_or_default())?,
            verdict.audit().map(|outcome| outcome.to_string()),
        );
        members.into_pyobject(py)
    }
}

/// As JSON, unless it is empty, as it mostly is.
fn list(items: &[impl Serialize]) -> PyResult<Option<String>> {
    let json = (!items.is_empty()).then(|| serde_json::to_string(items));
    json.transpose().map_err(|cause| exception(&cause.into()))
}
