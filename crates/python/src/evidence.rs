//! Verifying, and what a home gives an auditor.

use std::path::PathBuf;

use handseal_bindings::evidence::{self, Given, Verified};
use pyo3::prelude::*;

use crate::{call::call, home::Home};

#[pyfunction]
pub(crate) fn verify_home(
    py: Python<'_>,
    home: &Home,
    archives: Vec<PathBuf>,
    given: Given,
) -> PyResult<Verified> {
    home.with(py, move |home| evidence::verify_home(&home, &archives, &given))
}

#[pyfunction]
pub(crate) fn verify_paths(
    py: Python<'_>,
    paths: Vec<PathBuf>,
    owners: Vec<String>,
    given: Given,
) -> PyResult<Verified> {
    call(py, move || evidence::verify_paths(&paths, &owners, &given))
}

#[pyfunction]
pub(crate) fn checkpoint(py: Python<'_>, home: &Home) -> PyResult<String> {
    home.with(py, |home| Ok(home.checkpoint()?.to_string()))
}

#[pyfunction]
pub(crate) fn export(py: Python<'_>, home: &Home, folder: PathBuf) -> PyResult<String> {
    home.with(py, move |home| Ok(home.export(&folder)?.to_string()))
}

#[pyfunction]
pub(crate) fn prove(py: Python<'_>, home: &Home, handoff: &str) -> PyResult<String> {
    home.with(py, |home| Ok(home.prove(&home.typed_handoff_id(handoff)?)?))
}

#[pyfunction]
pub(crate) fn prove_record(py: Python<'_>, home: &Home, seq: u64) -> PyResult<String> {
    home.with(py, |home| Ok(home.prove_record(seq)?))
}

#[pyfunction]
pub(crate) fn prune(
    py: Python<'_>,
    home: &Home,
    before: String,
    archive: Option<PathBuf>,
    discard: bool,
) -> PyResult<String> {
    home.with(py, move |home| {
        Ok(serde_json::to_string(&evidence::prune(&home, &before, archive.as_deref(), discard)?)?)
    })
}
