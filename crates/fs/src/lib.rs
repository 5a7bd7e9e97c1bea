//! Private files, atomic replacement and locked appends.
//!
//! Every durable write of handseal goes through this crate. Files are made 0600 and folders 0700,
//! and a call that promises durability syncs the folder entry as well as the bytes. A file that is
//! replaced keeps its owner and its readers, and what root makes in a user's folder is that user's.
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
mod error;
#[cfg(feature = "faults")]
pub mod faults;
mod hook;
mod lock;
mod op;
mod owner;
mod read;
mod version;
mod write;

pub use append::AppendFile;
pub use error::{Context, Error};
pub use lock::Lock;
pub use read::{
    MAX_BUNDLE_BYTES, MAX_TEXT_BYTES, decode, is_on_read_only_mount, is_read_only, list, open,
    read_bytes_up_to, read_growing_text, read_limited, read_text, read_text_up_to,
};
pub use version::FileVersion;
pub use write::{
    copy, create, create_folder, create_own_folder, is_staged, move_file, overwrite_unsynced,
    remove, replace, replace_unsynced, sync_name,
};
