//! The folders that packages are built into.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

/// Makes a folder anew, so that nothing stale is in it.
pub(crate) fn empty(folder: PathBuf) -> Result<PathBuf> {
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

pub(crate) fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().with_context(|| format!("cannot list {}", folder.display()))?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

pub(crate) fn ending<'a>(files: &'a [PathBuf], end: &str) -> impl Iterator<Item = &'a PathBuf> {
    files.iter().filter(move |file| file.to_string_lossy().ends_with(end))
}
