//! Listing and changing keys and owners, here and at a gateway. Results are JSON.

use std::path::PathBuf;

use handseal::PublicKey;
use handseal_bindings::{
    keys::{self, Made},
    slot::Place,
};
use pyo3::prelude::*;
use serde_json::to_string;

use crate::{
    call::call,
    home::{Home, location},
    signer::{self, Signer},
};

/// A gateway's URL and the file of certificates to trust for it, as far as they were given.
#[derive(FromPyObject)]
pub(crate) struct Remote(Option<String>, Option<PathBuf>);

impl Remote {
    pub(crate) fn get(self) -> handseal_bindings::Remote {
        handseal_bindings::Remote { url: self.0, ca: self.1 }
    }
}

/// A new key: made elsewhere, at a signer, or with the last member on disk in any case.
#[derive(FromPyObject)]
pub(crate) struct NewKey(Option<String>, Option<Py<Signer>>, bool);

impl NewKey {
    fn place(&self) -> Place {
        (self.1.as_ref().map(|signer| signer.get().0.clone()), self.2)
    }
}

#[pyfunction]
pub(crate) fn keys_list(py: Python<'_>, home: &Home) -> PyResult<String> {
    home.with(py, |home| Ok(to_string(&home.keys()?)?))
}

/// With no agent, the log key.
#[pyfunction]
pub(crate) fn keys_add(
    py: Python<'_>,
    home: &Home,
    agent: Option<&str>,
    key: NewKey,
    remote: Remote,
) -> PyResult<Made> {
    call(py, move || keys::add(&home.0, agent, key.0.as_deref(), key.place(), &remote.get()))
}

#[pyfunction]
pub(crate) fn keys_rotate(
    py: Python<'_>,
    home: &Home,
    agent: &str,
    key: NewKey,
    remote: Remote,
) -> PyResult<Made> {
    call(py, move || keys::rotate(&home.0, agent, key.0.as_deref(), key.place(), &remote.get()))
}

#[pyfunction]
pub(crate) fn keys_revoke(
    py: Python<'_>,
    home: &Home,
    agent: &str,
    key_id: Option<&str>,
    since: Option<&str>,
    remote: Remote,
) -> PyResult<String> {
    home.with(py, move |home| keys::revoke(&home, agent, key_id, since, &remote.get()))
}

#[pyfunction]
pub(crate) fn keys_approve(
    py: Python<'_>,
    home: &Home,
    code: &str,
    replace: bool,
    dry_run: bool,
    remote: Remote,
) -> PyResult<String> {
    home.with(py, move |home| {
        Ok(to_string(&keys::approve(&home, code, replace, dry_run, &remote.get())?)?)
    })
}

#[pyfunction]
pub(crate) fn keys_sync(py: Python<'_>, home: &Home, remote: Remote) -> PyResult<()> {
    home.with(py, move |home| Ok(home.sync_keys(&remote.get().socket(&home)?).map(drop)?))
}

#[pyfunction]
pub(crate) fn keys_export(py: Python<'_>, home: &Home) -> PyResult<String> {
    home.with(py, |home| Ok(home.export_keys()?))
}

#[pyfunction]
pub(crate) fn keys_import(py: Python<'_>, home: &Home, text: &str, replace: bool) -> PyResult<()> {
    home.with(py, |home| {
        Ok(if replace { home.import_keys_replacing(text) } else { home.import_keys(text) }?)
    })
}

/// With no agent, the log key.
#[pyfunction]
pub(crate) fn keys_public(py: Python<'_>, home: &Home, agent: Option<&str>) -> PyResult<String> {
    home.with(py, |home| keys::public(&home, agent))
}

#[pyfunction]
pub(crate) fn owners_list(py: Python<'_>, home: &Home) -> PyResult<String> {
    home.with(py, |home| Ok(keys::owners(&home)?.to_string()))
}

#[pyfunction]
pub(crate) fn owners_pin(
    py: Python<'_>,
    home: &Home,
    key: &str,
    label: Option<String>,
) -> PyResult<bool> {
    home.with(py, move |home| Ok(home.pin_owner(PublicKey::from_pasted(key)?, label)?))
}

#[pyfunction]
pub(crate) fn owners_unpin(py: Python<'_>, home: &Home, key: &str, remote: Remote) -> PyResult<()> {
    home.with(py, move |home| keys::unpin_owner(&home, key, &remote.get()))
}

#[pyfunction]
pub(crate) fn owners_rotate(
    py: Python<'_>,
    home: &Home,
    dropped: Vec<String>,
    keeps_log_key: bool,
    key: NewKey,
    remote: Remote,
) -> PyResult<String> {
    call(py, move || {
        keys::rotate_owner(&home.0, &dropped, keeps_log_key, key.place(), &remote.get())
    })
}

#[pyfunction]
pub(crate) fn owners_move(py: Python<'_>, home: &Home, signer: &Signer) -> PyResult<()> {
    call(py, || keys::move_owner(&home.0, &signer.0))
}

/// Makes the home if need be, and waits for up to `seconds`. Returns the code, and whether it is admitted.
#[pyfunction]
pub(crate) fn join(
    py: Python<'_>,
    places: [Option<PathBuf>; 4],
    gateway: Remote,
    owner: &str,
    agent: &str,
    signers: signer::Given,
    seconds: Option<f64>,
) -> PyResult<(String, bool)> {
    call(py, move || {
        keys::join(
            &location(places)?,
            gateway.get(),
            owner,
            agent,
            &signer::signers(signers)?,
            seconds,
        )
    })
}
