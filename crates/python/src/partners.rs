//! The organisation's name, its bundle and its partners. Results are JSON.

use std::path::PathBuf;

use handseal_bindings::partners;
use pyo3::prelude::*;
use serde_json::to_string;

use crate::{home::Home, keys::Remote};

#[pyfunction]
pub(crate) fn org(py: Python<'_>, home: &Home) -> PyResult<Option<String>> {
    home.with(py, |home| Ok(home.org()?.map(|name| name.to_string())))
}

#[pyfunction]
pub(crate) fn org_name(py: Python<'_>, home: &Home, name: &str, remote: Remote) -> PyResult<()> {
    home.with(py, move |home| partners::name_org(&home, name, &remote.get()))
}

#[pyfunction]
pub(crate) fn org_renewer(py: Python<'_>, home: &Home, key: &str, remote: Remote) -> PyResult<()> {
    home.with(py, move |home| partners::name_renewer(&home, key, &remote.get()))
}

#[pyfunction]
pub(crate) fn org_bundle(py: Python<'_>, home: &Home, life: Option<&str>) -> PyResult<String> {
    home.with(py, |home| partners::bundle(&home, life))
}

#[pyfunction]
pub(crate) fn partners_add(
    py: Python<'_>,
    home: &Home,
    name: &str,
    owner: &str,
    url: Option<&str>,
    remote: Remote,
) -> PyResult<()> {
    home.with(py, move |home| partners::add(&home, name, owner, url, &remote.get()))
}

#[pyfunction]
pub(crate) fn partners_remove(
    py: Python<'_>,
    home: &Home,
    name: &str,
    remote: Remote,
) -> PyResult<()> {
    home.with(py, move |home| partners::remove(&home, name, &remote.get()))
}

#[pyfunction]
pub(crate) fn partners_import(py: Python<'_>, home: &Home, bundle: &str) -> PyResult<String> {
    home.with(py, |home| Ok(to_string(&home.import_bundle(bundle)?.1)?))
}

#[pyfunction]
pub(crate) fn partners_refresh(
    py: Python<'_>,
    home: &Home,
    names: Vec<String>,
    ca: Option<PathBuf>,
) -> PyResult<String> {
    home.with(py, move |home| Ok(to_string(&partners::refresh(&home, &names, ca)?)?))
}

#[pyfunction]
pub(crate) fn partners_list(py: Python<'_>, home: &Home) -> PyResult<String> {
    home.with(py, |home| Ok(to_string(&home.partners()?)?))
}
