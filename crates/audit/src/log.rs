//! Reading a log, wherever it is kept.

use std::ops::Range;

use crate::Checkpoint;

/// The lines of a log, as of one moment.
pub trait Log: Send + Sync {
    /// The line at `cursor` and all after it. Cursor 0 is the first line.
    fn read(&self, cursor: u64) -> Lines<'_>;

    /// The lines at these cursors, which rise. A remote store reads many in one round trip.
    fn read_at(&self, cursors: &[u64]) -> Result<Vec<LogLine>, StoreError> {
        cursors.iter().filter_map(|cursor| self.read(*cursor).next()).collect()
    }

    /// Its [own](Self::own) lines, from the last to the first.
    fn read_back(&self) -> Lines<'_>;

    /// The cursors of its own records, which are an unbroken run. In a pruned log or an archive, the
    /// other lines are [gaps](crate::Gap), and the copies of records that stand among those.
    fn own(&self) -> Range<u64> {
        0..u64::MAX
    }

    /// The latest checkpoint, as it is stored.
    fn checkpoint(&self) -> Option<&[u8]>;

    /// How many bytes stand from the line at `cursor` on or, with none, after the last line. A
    /// store whose writes cannot be torn says 0.
    fn bytes_from(&self, _cursor: Option<u64>) -> u64 {
        0
    }
}

/// One stored line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogLine {
    /// Where to read from to get this line again. Later lines have greater cursors.
    pub cursor: u64,
    /// Its bytes, without a line feed.
    pub bytes: Vec<u8>,
}

/// Lines, read as they are needed.
pub type Lines<'a> = Box<dyn Iterator<Item = Result<LogLine, StoreError>> + Send + 'a>;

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

/// Whether the line at position `at` starts a tail that a power cut left with zeros in it.
pub fn is_torn(log: &dyn Log, at: u64, line: &LogLine) -> bool {
    let is_beyond = |note| {
        Checkpoint::parse(&String::from_utf8_lossy(note))
            .is_ok_and(|checkpoint| at >= checkpoint.size())
    };
    line.bytes.contains(&0)
        && log.bytes_from(Some(line.cursor)) > 0
        && log.checkpoint().is_none_or(is_beyond)
}
