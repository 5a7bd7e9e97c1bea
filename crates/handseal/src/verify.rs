//! Verifies evidence that lies in files.

use std::path::Path;

use handseal_fs::{Context, MAX_BUNDLE_BYTES};
use handseal_store::{FileStore, Store};

use crate::{Error, Report, Unreadable, Verifier};

/// Verifies a folder that [`Home::export`](crate::Home::export) wrote, or a file that holds a
/// [proof](crate::Home::prove).
pub fn verify_path(verifier: Verifier<'_>, path: &Path) -> Result<Report, Error> {
    let unreadable = |cause| Error::Unreadable { path: path.into(), cause };
    if !path.is_dir() {
        return verifier.verify_proof(&read_proof(path)?).map_err(unreadable);
    }
    let export = FileStore::exported(path);
    let log = export.snapshot()?;
    let mut others = handseal_fs::list(path, "jsonl")?;
    others.retain(|file| !FileStore::is_log_file(file));
    match (log.read(0).next(), others.first()) {
        (None, Some(other)) if log.checkpoint().is_some() => {
            return Err(Error::Renamed(other.clone()));
        }
        (None, _) if log.checkpoint().is_none() => return Err(unreadable(Unreadable::NotEvidence)),
        _ => {}
    }
    let mut report = verifier.verify(&*log)?;
    if let Some(cause) = Unreadable::export(&*log, &report) {
        return Err(unreadable(cause));
    }
    let unread = others.iter().filter_map(|file| file.file_name());
    report.notes.extend(
        unread.map(|name| format!("{} is no part of the log, and was not read.", name.display())),
    );
    Ok(report)
}

/// Verifies two proofs of one handoff, and holds them against each other.
pub fn verify_proofs(verifier: Verifier<'_>, paths: [&Path; 2]) -> Result<Report, Error> {
    if let Some(folder) = paths.iter().find(|path| path.is_dir()) {
        let advice = "is a folder, and only two proofs are compared: get one with `handseal prove`";
        return Err(Error::Location(format!("{} {advice}", folder.display())));
    }
    let verified = verifier.verify_proofs([&read_proof(paths[0])?, &read_proof(paths[1])?]);
    verified.map_err(|(at, cause)| Error::Unreadable { path: paths[at].into(), cause })
}

fn read_proof(path: &Path) -> Result<String, Error> {
    let file = handseal_fs::open(path)?.ok_or_else(|| Error::NotFound(path.into()))?;
    let bytes = handseal_fs::read_bytes_up_to(file, MAX_BUNDLE_BYTES).cannot("read", path)?;
    // A proof with a byte that is not UTF-8 is a damaged one, and fails like any other.
    Ok(String::from_utf8(bytes)
        .unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into()))
}
