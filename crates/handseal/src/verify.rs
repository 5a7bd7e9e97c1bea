//! Verifies evidence that lies in files.

use std::path::Path;

use handseal_fs::{Context, MAX_BUNDLE_BYTES};
use handseal_store::{FileStore, Store};

use crate::{Error, Report, Verifier};

/// Verifies a folder that [`Home::export`](crate::Home::export) wrote, or a file that holds a
/// [proof](crate::Home::prove).
pub fn verify_path(verifier: Verifier<'_>, path: &Path) -> Result<Report, Error> {
    let not_evidence = || Error::NotEvidence(path.into());
    if !path.is_dir() {
        let file = handseal_fs::open(path)?.ok_or_else(|| Error::NotFound(path.into()))?;
        let bytes = handseal_fs::read_bytes_up_to(file, MAX_BUNDLE_BYTES).cannot("read", path)?;
        // A proof with a byte that is not UTF-8 is a damaged one, and fails like any other.
        return verifier.verify_proof(&String::from_utf8_lossy(&bytes)).ok_or_else(not_evidence);
    }
    let export = FileStore::exported(path);
    let log = export.snapshot()?;
    if log.read(0).next().is_none() && log.checkpoint().is_none() {
        return Err(not_evidence());
    }
    Ok(verifier.verify(&*log)?)
}
