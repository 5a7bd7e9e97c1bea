//! Private files, atomic replacement and locked appends.
//!
//! Every durable write of handseal goes through this crate. Files are made 0600 and folders 0700,
//! and a call that promises durability syncs the folder entry as well as the bytes.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! let path = folder.path().join("secrets/token");
//! let _lock = handseal_fs::Lock::exclusive(&folder.path().join("lock"))?;
//! assert!(handseal_fs::create(&path, b"first")?);
//! assert!(!handseal_fs::create(&path, b"second")?); // never overwrites
//! assert_eq!(handseal_fs::read_text(&path)?.as_deref(), Some("first"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod append;
#[cfg(feature = "faults")]
pub mod faults;
mod lock;
mod read;
mod seam;
mod stamp;
mod write;

use std::{
    io,
    path::{Path, PathBuf},
};

pub use append::AppendFile;
pub use lock::Lock;
pub use read::{MAX_TEXT_BYTES, decode, list, open, read_limited, read_text};
pub use stamp::Stamp;
pub use write::{copy, create, create_folder, move_file, replace, replace_unsynced, sync_name};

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
