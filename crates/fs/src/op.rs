//! The operations by which this crate changes a disk.

use std::path::Path;

/// A call that changes a disk, or makes a change durable.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "faults"), allow(dead_code, unreachable_pub))]
pub enum DiskOp<'a> {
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
