//! Where the log is kept.
//!
//! The log is the only thing that has to be durable: nonces and the keys in force are worked out
//! from it. So a store has one job. It keeps lines in order, lets one writer in at a time, and
//! says truthfully whether a batch was kept.

mod file;
mod journal;
mod memory;
mod segments;

use std::path::Path;

pub use file::FileStore;
pub use memory::MemoryStore;

/// A place for one log, shared by any number of threads and processes.
pub trait Store: Send + Sync {
    /// The log as it stands, for reading. This must change nothing, and hold up no writer.
    fn snapshot(&self) -> Result<Box<dyn Log + '_>, StoreError>;

    /// Waits until no other transaction is open, in any process, and opens one.
    fn lock(&self) -> Result<Box<dyn Transaction + '_>, StoreError>;

    /// Claims the state of a [`Gateway`](crate::flow::Gateway). `None` while another holds it.
    fn desk(&self) -> Result<Option<Box<dyn Desk>>, StoreError> {
        Err(StoreError::new("this store cannot keep a gateway's state"))
    }

    /// A folder for the nonce file and other caches. Without one, each start reads the whole log.
    fn cache_folder(&self) -> Option<&Path> {
        None
    }
}

/// The lines of a log, as of one moment.
pub trait Log: Send {
    /// The line at `cursor` and all after it. Cursor 0 is the first line.
    fn read(&self, cursor: u64) -> Lines<'_>;

    /// All lines, from the last to the first.
    fn read_back(&self) -> Lines<'_>;

    /// The length of an unfinished write after the last line. It was never acknowledged.
    fn torn_bytes(&self) -> u64 {
        0
    }
}

/// The sole right to add to a log. It ends when dropped.
pub trait Transaction: Log {
    /// Keeps a copy of the [torn bytes](Log::torn_bytes), which the commit then removes.
    /// Returns the copy's name.
    fn keep_torn(&mut self) -> Result<Option<String>, StoreError> {
        Ok(None)
    }

    /// Adds one or more lines, and returns the cursor of the last. Called at most once.
    ///
    /// `Ok` means that they survive a power cut: verdicts are released on it. After an error
    /// they may be in the log or not, which costs a message but never delivers one twice.
    fn commit(&mut self, lines: &[Vec<u8>]) -> Result<u64, StoreError>;
}

/// A name, with its new bytes or none.
pub type Change = (String, Option<Vec<u8>>);

/// A gateway's idempotency keys, replies and waiting announces, as named and encrypted values.
/// One gateway holds it at a time, until it drops it or dies.
pub trait Desk: Send {
    /// Everything on it. This is called first, and once.
    fn load(&mut self) -> Result<Vec<(String, Vec<u8>)>, StoreError>;

    /// Makes all these changes durably, or none. After an error the desk is dropped.
    fn write(&mut self, changes: &[Change]) -> Result<(), StoreError>;

    /// Fails if the claim has been lost. This is called several times a second.
    fn check(&mut self) -> Result<(), StoreError> {
        Ok(())
    }
}

/// One stored line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// Where to read from to get this line again. Later lines have greater cursors.
    pub cursor: u64,
    /// Its bytes, without a line feed.
    pub bytes: Vec<u8>,
}

/// Lines, read as they are needed.
pub type Lines<'a> = Box<dyn Iterator<Item = Result<Line, StoreError>> + Send + 'a>;

/// A store's failure. Its text is shown to callers, so it must hold no secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(Box<dyn std::error::Error + Send + Sync>);

impl StoreError {
    /// Wraps an error or a message.
    pub fn new(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self(cause.into())
    }
}

impl From<handseal_fs::Error> for StoreError {
    fn from(error: handseal_fs::Error) -> Self {
        Self::new(error)
    }
}
