//! The one way by which this crate changes a disk, so that a test can watch each call or fail it.

use std::{io, path::Path};

/// A call that changes a disk, or makes a change durable.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "faults"), allow(dead_code, unreachable_pub))]
pub enum Call<'a> {
    /// Makes a file or folder at this path, or a temporary file beside it, unless it is there.
    Make(&'a Path),
    /// Adds bytes to a file.
    Write(&'a Path, &'a [u8]),
    /// Sets a file's length.
    Cut(&'a Path, u64),
    /// Writes a file's bytes again, from this offset on.
    Rewrite(&'a Path, u64),
    /// Syncs a file or a folder.
    Sync(&'a Path),
    /// Gives a file this name.
    Rename(&'a Path),
}

impl Call<'_> {
    pub(crate) fn run<T>(self, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        #[cfg(feature = "faults")]
        crate::faults::announce(self)?;
        call()
    }
}

pub(crate) fn sync(path: &Path, call: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    #[cfg(feature = "faults")]
    let call = || if crate::faults::is_watched(path) { Ok(()) } else { call() };
    Call::Sync(path).run(call)
}
