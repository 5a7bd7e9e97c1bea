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
pub(crate) use file::file_name;
pub use memory::MemoryStore;
pub(crate) use segments::CHECKPOINT;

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

    /// Joins the other gateways of a [shared](Self::is_shared) store. `receive` is called with
    /// each packet that is sent to one of `names`.
    fn bus(&self, _names: &[&str], _receive: Receiver) -> Result<Box<dyn Bus>, StoreError> {
        Err(StoreError::new("this store cannot pass messages between gateways"))
    }

    /// A cache that was saved under `name`. It is authenticated by its reader.
    fn load_cache(&self, name: &str) -> Option<Vec<u8>> {
        std::fs::read(self.cache_folder()?.join(name)).ok()
    }

    /// Saves a cache. It may be lost, at the cost of a slower start.
    fn save_cache(&self, name: &str, bytes: &[u8]) -> Result<(), StoreError> {
        Ok(self
            .cache_folder()
            .map_or(Ok(()), |folder| handseal_fs::replace_unsynced(&folder.join(name), bytes))?)
    }

    /// Whether homes on several machines use it. Such a home takes a newer registry from the log,
    /// where one with a store of its own refuses to run on an older file.
    fn is_shared(&self) -> bool {
        false
    }

    /// A folder for the nonce file and other caches. Without one, each start reads the whole log.
    fn cache_folder(&self) -> Option<&Path> {
        None
    }
}

/// The lines of a log, as of one moment.
pub trait Log: Send + Sync {
    /// The line at `cursor` and all after it. Cursor 0 is the first line.
    fn read(&self, cursor: u64) -> Lines<'_>;

    /// All lines, from the last to the first.
    fn read_back(&self) -> Lines<'_>;

    /// The latest checkpoint, as it is stored.
    fn checkpoint(&self) -> Option<&[u8]>;

    /// How many bytes stand from the line at `cursor` on or, with none, after the last line. A
    /// store whose writes cannot be torn says 0.
    fn bytes_from(&self, _cursor: Option<u64>) -> u64 {
        0
    }
}

/// The sole right to add to a log. It ends when dropped.
pub trait Transaction: Log {
    /// Adds lines, and then replaces the checkpoint. Returns the cursor of the last line added.
    /// This is called at most once.
    ///
    /// `Ok` means that these lines and all before them survive a power cut: verdicts are released
    /// on it. After an error they may be in the log or not, which costs a message but never
    /// delivers one twice. A checkpoint may be lost, but must never outlast its lines.
    fn commit(&mut self, lines: &[Vec<u8>], checkpoint: Option<&[u8]>) -> Result<u64, StoreError>;

    /// Adds lines that count only once the commit has succeeded, for a batch that is too large for
    /// memory. Returns the cursor of the last.
    fn stage(&mut self, _lines: &[Vec<u8>]) -> Result<u64, StoreError> {
        Err(StoreError::new("this store cannot take in another's log"))
    }

    /// Warns that the lines from `cursor` on may be those of a commit that failed. A store that
    /// can show lines which it has not kept must see to it that the next commit keeps them.
    fn doubt_from(&mut self, _cursor: u64) -> Result<(), StoreError> {
        Ok(())
    }

    /// Keeps a copy of what [`bytes_from`](Log::bytes_from) counts, which was never acknowledged.
    /// From now on the log ends before it. Returns the copy's name.
    fn set_tail_aside(&mut self, _cursor: Option<u64>) -> Result<String, StoreError> {
        Err(StoreError::new("this store cannot set a tail aside"))
    }

    /// Keeps the whole log and its checkpoint under `name`. From now on the log is empty. Until
    /// the commit has succeeded, other writers must find it damaged or unchanged.
    fn set_all_aside(&mut self, _name: &str) -> Result<(), StoreError> {
        Err(StoreError::new("this store cannot set a log aside"))
    }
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

/// Takes a packet, and the name that it was sent to.
pub type Receiver = Box<dyn Fn(&str, Vec<u8>) + Send>;

/// Carries encrypted packets between gateways, in order, and keeps none.
pub trait Bus: Send {
    /// Sends a packet to whoever has joined under the name `to`.
    fn send(&mut self, to: &str, packet: &[u8]) -> Result<(), StoreError>;

    /// False once packets no longer arrive.
    fn is_alive(&self) -> bool;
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
#[error("{cause}")]
pub struct StoreError {
    cause: Box<dyn std::error::Error + Send + Sync>,
    permanent: bool,
}

impl StoreError {
    /// Wraps an error or a message.
    pub fn new(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self { cause: cause.into(), permanent: false }
    }

    /// The same for a failure that waiting will not mend, and that stops a service from starting.
    pub fn permanent(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self { permanent: true, ..Self::new(cause) }
    }

    /// Whether somebody has to act before the store can work.
    pub fn is_permanent(&self) -> bool {
        self.permanent
    }
}

impl From<handseal_fs::Error> for StoreError {
    fn from(error: handseal_fs::Error) -> Self {
        Self::new(error)
    }
}
