use std::path::Path;

use handseal_core::Timestamp;
use handseal_fs::{AppendFile, Lock};

use crate::{Batch, FirstCopy, Guard, Limits, Line, Refusal, Tail, Use};

/// A [`Guard`] kept in a file, which any number of processes may share.
///
/// Here the file is the only record: whoever deletes it wipes the store's memory.
#[derive(Debug)]
pub struct NonceFile {
    guard: Guard,
    tail: Tail,
}

impl NonceFile {
    /// The store at `path`. The file and a lock file beside it are made on first use.
    pub fn new(path: &Path, limits: Limits) -> Self {
        Self { guard: Guard::new(limits), tail: Tail::new(path) }
    }

    /// Checks a nonce and spends it. It is synced to disk before this returns `Ok`.
    pub fn accept(&mut self, used: Use<'_>, now: Timestamp) -> Result<(), Error> {
        let lock = Lock::exclusive(&self.tail.path().with_added_extension("lock"))?;
        self.tail.read(|line| {
            if let Some(line) = Line::parse(line) {
                self.guard.load(&line, now);
            }
        })?;
        let mut batch = Batch::new(&self.guard, now);
        batch.check(used)?.spend(FirstCopy::Accepted);
        let spent = batch.into_lines();

        let mut bytes = Vec::new();
        if self.tail.is_extensible() && !self.guard.outgrown_by(self.tail.lines() + 1) {
            spent.iter().for_each(|line| line.write(&mut bytes));
            AppendFile::open(self.tail.path(), &lock)?.append(&bytes)?;
        } else {
            self.guard.lines(now).chain(spent).for_each(|line| line.write(&mut bytes));
            handseal_fs::replace(self.tail.path(), &bytes)?;
        }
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
