//! Opens evidence that lies in files, for the verifier.

use std::path::Path;

use handseal_fs::Context;
use handseal_store::{FileStore, Store};
use handseal_verify::{Input, InputError};

use crate::{Error, Report, Verifier};

/// Verifies a folder that [`Home::export`](crate::Home::export) wrote, or a file that holds a
/// [proof](crate::Home::prove).
pub fn verify_path(verifier: Verifier<'_>, path: &Path) -> Result<Report, Error> {
    verify_paths(verifier, &[path])
}

/// Verifies two proofs of one handoff, and holds them against each other.
pub fn verify_proofs(verifier: Verifier<'_>, paths: [&Path; 2]) -> Result<Report, Error> {
    verify_paths(verifier, &paths)
}

/// Verifies [archives](crate::Home::prune), with or without an export, as one log. It also takes
/// what [`verify_path`] and [`verify_proofs`] do.
pub fn verify_paths(verifier: Verifier<'_>, paths: &[impl AsRef<Path>]) -> Result<Report, Error> {
    with_opened(paths, |inputs| verifier.verify_inputs(inputs))
}

/// Has `verify` read what is at these paths, and names the one that it cannot.
pub(crate) fn with_opened(
    paths: &[impl AsRef<Path>],
    verify: impl FnOnce(&[Input<'_>]) -> Result<Report, InputError>,
) -> Result<Report, Error> {
    let paths = Vec::from_iter(paths.iter().map(AsRef::as_ref));
    let stores = Vec::from_iter(paths.iter().map(FileStore::exported));
    let inputs = paths.iter().zip(&stores).map(|(path, store)| open(path, store));
    verify(&inputs.collect::<Result<Vec<_>, _>>()?).map_err(|error| match error {
        InputError::Unreadable(at, cause) => {
            Error::Unreadable { path: paths.get(at).map(Into::into).unwrap_or_default(), cause }
        }
        InputError::Store(cause) => cause.into(),
    })
}

fn open<'a>(path: &Path, store: &'a FileStore) -> Result<Input<'a>, Error> {
    if !path.is_dir() {
        let file = handseal_fs::open(path)?.ok_or_else(|| Error::NotFound(path.into()))?;
        let bytes =
            handseal_fs::read_bytes_up_to(file, Input::MAX_FILE_BYTES).cannot("read", path)?;
        return Ok(Input::File(bytes));
    }
    let files = handseal_fs::list(path, "jsonl")?;
    let others = files.iter().filter(|file| !FileStore::is_log_file(file));
    let unread = others.filter_map(|file| Some(file.file_name()?.display().to_string())).collect();
    Ok(Input::Folder { log: store.snapshot()?, unread })
}
