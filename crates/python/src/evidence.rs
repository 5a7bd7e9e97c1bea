//! Verifying, and what a home gives an auditor.

use std::path::PathBuf;

use anyhow::Result;
use handseal::{
    Bundle, Checkpoint, Clock, Error, LedgerError, PublicKey, Report, SystemClock, Verifier,
};
use handseal_core::text;
use pyo3::prelude::*;
use rayon::ThreadPoolBuilder;

use crate::{call::call, home::Home};

/// The report as JSON, and the severity of its worst finding.
type Verified = (String, Option<String>);

/// The texts of checkpoints, partners' names with their keys, and the texts of bundles.
#[derive(FromPyObject)]
pub(crate) struct Given(Vec<String>, Vec<(String, String)>, Vec<String>);

#[pyfunction]
pub(crate) fn verify_home(py: Python<'_>, home: &Home, given: Given) -> PyResult<Verified> {
    home.with(py, move |home| {
        verify(home.verifier()?, &given, |verifier| home.verify_with(verifier))
    })
}

#[pyfunction]
pub(crate) fn verify_path(
    py: Python<'_>,
    path: PathBuf,
    other: Option<PathBuf>,
    owners: Vec<String>,
    given: Given,
) -> PyResult<Verified> {
    call(py, move || {
        let owners = owners.iter().map(|key| match PublicKey::from_pasted(key)? {
            key if key.is_weak() => Err(handseal::Error::WeakKey.into()),
            key => anyhow::Ok(key),
        });
        let verifier = Verifier::new(owners.collect::<Result<_, _>>()?, SystemClock.now());
        verify(verifier, &given, move |verifier| match &other {
            Some(other) => handseal::verify_proofs(verifier, [&path, other]),
            None => handseal::verify_path(verifier, &path),
        })
    })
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

fn verify(
    mut verifier: Verifier<'static>,
    Given(kept, partners, bundles): &Given,
    read: impl FnOnce(Verifier<'_>) -> Result<Report, Error> + Send,
) -> Result<Verified> {
    for text in kept {
        verifier = verifier.checkpoint(Checkpoint::parse(text)?);
    }
    for (name, key) in partners {
        verifier = verifier.partner(name.parse()?, PublicKey::from_pasted(key)?);
    }
    for text in bundles {
        verifier = verifier.bundle(Bundle::from_json(text::trim(text)).map_err(LedgerError::from)?);
    }
    // Rayon's global pool would have no threads after a fork.
    let report = ThreadPoolBuilder::new().build()?.install(|| read(verifier))?;
    Ok((serde_json::to_string(&report)?, report.severity().map(|worst| worst.to_string())))
}
