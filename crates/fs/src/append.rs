use std::{
    fs::{File, OpenOptions},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use crate::{
    Context, Error, Lock,
    write::{create_folder, folder_of, sync_folder},
};

/// A private file that is only added to, by whoever holds its [`Lock`].
#[derive(Debug)]
pub struct AppendFile<'lock> {
    file: File,
    path: PathBuf,
    len: u64,
    _lock: &'lock Lock,
}

impl<'lock> AppendFile<'lock> {
    /// Opens the file, making it if need be.
    pub fn open(path: &Path, lock: &'lock Lock) -> Result<Self, Error> {
        create_folder(folder_of(path))?;
        let opened = OpenOptions::new().append(true).create(true).mode(0o600).open(path);
        let file = opened.cannot("write", path)?;
        let len = file.metadata().cannot("write", path)?.len();
        if len == 0 {
            // Before the first byte, so that a file with content always has a durable name.
            sync_folder(folder_of(path))?;
        }
        Ok(Self { file, path: path.into(), len, _lock: lock })
    }

    /// Adds `bytes` and syncs them.
    ///
    /// A failed sync says nothing about what reached the disk, and a second one may report
    /// success for pages that were dropped. So on failure the bytes are taken out again.
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let written = self.file.write_all(bytes).cannot("write", &self.path);
        let synced = written.and_then(|()| self.file.sync_data().cannot("sync", &self.path));
        match synced {
            Ok(()) => self.len += bytes.len() as u64,
            Err(_) => drop(self.truncate(self.len)),
        }
        synced
    }

    /// Adds `bytes` to a cache. A crash may lose or tear them.
    pub fn append_unsynced(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.file.write_all(bytes).cannot("write", &self.path)?;
        self.len += bytes.len() as u64;
        Ok(())
    }

    /// Cuts the file to `len` bytes, durably.
    pub fn truncate(&mut self, len: u64) -> Result<(), Error> {
        self.file.set_len(len).cannot("cut", &self.path)?;
        self.len = len;
        self.file.sync_data().cannot("sync", &self.path)
    }
}
