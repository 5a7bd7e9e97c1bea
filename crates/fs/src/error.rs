//! An I/O error that names its file.

use std::{
    io,
    path::{Path, PathBuf},
};

/// A file operation that failed, with the path that it failed on.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct Error {
    /// What was tried, as a verb.
    pub action: &'static str,
    /// The file or folder.
    pub path: PathBuf,
    /// What the operating system said.
    pub cause: io::Error,
}

/// Adds the action and the path to an I/O error.
pub trait Context<T> {
    /// Turns a failure into "cannot `action` `path`".
    fn cannot(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T> Context<T> for io::Result<T> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error { action, path: path.into(), cause })
    }
}
