//! Appending to a file, durably.

use std::{
    fs::File,
    io::Write,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use crate::{
    Context, Error, Lock, hook,
    op::DiskOp,
    owner,
    owner::folder_of,
    write::{open_to_append, sync_folder},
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
        let file = open_to_append(path, "write")?;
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
        let synced = self.write(bytes).and_then(|()| self.sync());
        match synced {
            Ok(()) => self.len += bytes.len() as u64,
            Err(_) => drop(self.truncate(self.len)),
        }
        synced
    }

    /// Adds `bytes` to a cache. A crash may lose or tear them.
    pub fn append_unsynced(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.write(bytes)?;
        self.len += bytes.len() as u64;
        Ok(())
    }

    /// Writes these bytes of the file again as they are, so that the next sync covers them.
    ///
    /// After a failed sync they may still be read from memory, and yet never reach the disk.
    pub fn rewrite(&mut self, range: Range<u64>) -> Result<(), Error> {
        let rewritten = DiskOp::Rewrite(&self.path, range.start).run(|| {
            let file = owner::open(File::options().read(true).write(true), &self.path)?;
            let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
            file.read_exact_at(&mut bytes, range.start)?;
            file.write_all_at(&bytes, range.start)
        });
        rewritten.cannot("write", &self.path)
    }

    /// Cuts the file to `len` bytes, durably.
    pub fn truncate(&mut self, len: u64) -> Result<(), Error> {
        DiskOp::Cut(&self.path, len).run(|| self.file.set_len(len)).cannot("cut", &self.path)?;
        self.len = len;
        self.sync()
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        DiskOp::Write(&self.path, bytes)
            .run(|| self.file.write_all(bytes))
            .cannot("write", &self.path)
    }

    fn sync(&self) -> Result<(), Error> {
        hook::sync(&self.path, || self.file.sync_data()).cannot("sync", &self.path)
    }
}
