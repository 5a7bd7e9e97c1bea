//! The log's witnesses.

use handseal_bindings::witnesses;
use pyo3::prelude::*;

use crate::home::Home;

#[pyfunction]
pub(crate) fn vkey(py: Python<'_>, home: &Home) -> PyResult<String> {
    home.with(py, |home| Ok(home.vkey()?))
}

#[pyfunction]
pub(crate) fn witnesses_add(py: Python<'_>, home: &Home, vkey: &str, url: &str) -> PyResult<bool> {
    home.with(py, |home| witnesses::add(&home, vkey, url))
}

#[pyfunction]
pub(crate) fn witnesses_list(py: Python<'_>, home: &Home) -> PyResult<String> {
    home.with(py, |home| Ok(serde_json::to_string(&home.witnesses()?)?))
}

#[pyfunction]
pub(crate) fn witnesses_remove(py: Python<'_>, home: &Home, witness: &str) -> PyResult<()> {
    home.with(py, |home| Ok(home.remove_witness(witness).map(drop)?))
}

#[pyfunction]
pub(crate) fn link_proof(py: Python<'_>, home: &Home, proof: &str, kept: &str) -> PyResult<String> {
    home.with(py, |home| witnesses::link_proof(&home, proof, kept))
}
