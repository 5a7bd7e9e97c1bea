//! The paths in a reference.

use std::path::{Path, PathBuf};

/// What `typed` meant in `folder`. No shell expands a `~` that follows the reference's colon.
pub(crate) fn resolve(folder: &Path, typed: &str) -> PathBuf {
    match typed.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => folder.join(typed),
    }
}

/// The same for a program or a library, which the system looks up if it is a bare name.
pub(crate) fn resolve_code(folder: &Path, typed: &str) -> PathBuf {
    if typed.contains('/') { resolve(folder, typed) } else { typed.into() }
}

/// The text of a small file that has to exist.
pub(crate) fn read(path: &Path) -> Result<zeroize::Zeroizing<String>, String> {
    let text = handseal_fs::read_text(path).map_err(|error| error.to_string())?;
    text.map(Into::into).ok_or_else(|| format!("{} does not exist", path.display()))
}
