//! Replay protection that outlives a process.

use std::path::Path;

use handseal_core::Timestamp;
use handseal_fs::Lock;

use crate::{Batch, FirstCopy, Guard, Limits, NonceEntry, NonceFileReader, Refusal, Use};

/// A [`Guard`] kept in a file, which any number of processes may share.
///
/// Here the file is the only record: whoever deletes it wipes the store's memory.
#[derive(Debug)]
pub struct NonceFile {
    guard: Guard,
    reader: NonceFileReader,
}

impl NonceFile {
    /// The store at `path`. The file and a lock file beside it are made on first use.
    pub fn new(path: &Path, limits: Limits) -> Self {
        Self { guard: Guard::new(limits), reader: NonceFileReader::new(path) }
    }

    /// Checks a nonce and spends it. It is synced to disk before this returns `Ok`.
    pub fn accept(&mut self, used: Use<'_>, now: Timestamp) -> Result<(), Error> {
        let lock = Lock::exclusive(&self.reader.path().with_added_extension("lock"))?;
        self.reader.read(|line| {
            if let Some(line) = NonceEntry::parse(line) {
                self.guard.load(&line, now);
            }
        })?;
        let mut batch = Batch::new(&self.guard, now);
        batch.check(used)?.spend(FirstCopy::Accepted);
        let spent = batch.into_lines();

        let all = self.guard.lines(now).chain(spent.iter().cloned());
        self.reader.update(&self.guard, &spent, all, true).write(&lock, true)?;
        self.guard.remember(used, FirstCopy::Accepted, now);
        Ok(())
    }
}

/// Why a nonce was not accepted.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It was, or may have been, used before.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// It could not be stored.
    #[error(transparent)]
    Unavailable(#[from] handseal_fs::Error),
}
