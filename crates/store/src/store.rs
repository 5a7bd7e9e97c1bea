//! The traits that a store implements.

use std::path::Path;

use handseal_audit::{Log, LogLine, StoreError};

use crate::{Bus, GatewayState, Receiver};

/// A place for one log, shared by any number of threads and processes.
pub trait Store: Send + Sync {
    /// The log as it stands, for reading. This must change nothing, hold up no writer, and wait for none.
    fn snapshot(&self) -> Result<Box<dyn Log + '_>, StoreError>;

    /// Waits until no other transaction is open, in any process, and opens one. Fails rather than
    /// wait for ever for one that is stuck.
    fn lock(&self) -> Result<Box<dyn Transaction + '_>, StoreError>;

    /// Claims the state of a gateway. `None` while another holds it.
    fn claim_gateway_state(&self) -> Result<Option<Box<dyn GatewayState>>, StoreError> {
        Err(StoreError::new("this store cannot keep a gateway's state"))
    }

    /// Joins the other gateways of a [shared](Self::is_shared) store. `receive` is called with
    /// each packet that is sent to one of `names`.
    fn bus(&self, _names: &[&str], _receive: Receiver) -> Result<Box<dyn Bus>, StoreError> {
        Err(StoreError::new("this store cannot pass messages between gateways"))
    }

    /// Takes out the lines before a [new start](NewStart), all at once or not at all. Writers may
    /// be held up only for a moment. A reader that misses a line for this must get an error.
    fn cut(&self, _start: &NewStart<'_>) -> Result<(), StoreError> {
        Err(StoreError::new("this store cannot be pruned"))
    }

    /// Gives back the space of the lines that a [`cut`](Self::cut) has taken out, if that has not.
    fn free_space(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// A cache that was saved under `name`. It is authenticated by its reader.
    fn load_cache(&self, name: &str) -> Option<Vec<u8>> {
        std::fs::read(self.cache_folder()?.join(name)).ok()
    }

    /// Saves a cache. It may be lost, at the cost of a slower start.
    fn save_cache(&self, name: &str, bytes: &[u8]) -> Result<(), StoreError> {
        let Some(folder) = self.cache_folder() else { return Ok(()) };
        handseal_fs::replace_unsynced(&folder.join(name), bytes).map_err(StoreError::new)
    }

    /// What to call it in a message, with no secret in it. A home remembers how far the log of a
    /// named store has got. So give a name, unless the log does not outlive the process.
    fn name(&self) -> Option<String> {
        let folder = self.folder()?;
        Some(std::path::absolute(folder).as_deref().unwrap_or(folder).display().to_string())
    }

    /// Whether it has been set up. One that has not must not pass for an empty log.
    fn exists(&self) -> Result<bool, StoreError> {
        Ok(self.folder().is_none_or(Path::is_dir))
    }

    /// Whether homes on several machines use it. Such a home takes a newer registry from the log,
    /// where one with a store of its own refuses to run on an older file.
    fn is_shared(&self) -> bool {
        false
    }

    /// Whether each call crosses a network. A writer then does its long reads before it locks.
    fn is_remote(&self) -> bool {
        false
    }

    /// A number that changes when any process adds lines, if the store can tell one without waiting.
    /// With it, a reader that has caught up can see that it still is.
    fn length(&self) -> Option<u64> {
        None
    }

    /// The folder that holds the log, if one does. The nonce file is kept there too.
    fn folder(&self) -> Option<&Path> {
        None
    }

    /// A local folder for caches. Without one, each start reads the whole log.
    fn cache_folder(&self) -> Option<&Path> {
        self.folder()
    }
}

/// How a log is to begin after a prune. Every line that stays keeps its cursor.
#[derive(Clone, Copy, Debug)]
pub struct NewStart<'a> {
    /// The lines that take the place of all before `cursor`.
    pub carried: &'a [LogLine],
    /// Where the log's [own](Log::own) lines start from now on.
    pub cursor: u64,
    /// Where they started. The cut fails if another has come first.
    pub was: u64,
    /// The record of the cut. It fails if that is not there, as after a restore.
    pub record: &'a LogLine,
}

impl NewStart<'_> {
    /// The error of a cut that finds the log otherwise than it was.
    pub fn overtaken() -> StoreError {
        StoreError::new(
            "the log was pruned or replaced meanwhile, and nothing was taken out: try again",
        )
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

    /// In an empty log, stages what a pruned one has before its own lines. Here a cursor is the
    /// position of a record, and `start` that of the next line to be staged.
    fn stage_carried(&mut self, _carried: &[LogLine], _start: u64) -> Result<(), StoreError> {
        Err(StoreError::new("this store cannot take in a pruned log"))
    }

    /// A text that changes whenever the store may have been restored, copied or failed over.
    fn instance(&self) -> Option<&str> {
        None
    }

    /// Warns that the lines from `cursor` on may be those of a commit that failed. A store that
    /// can show lines which it has not kept must see to it that the next commit keeps them.
    fn resync_from(&mut self, _cursor: u64) -> Result<(), StoreError> {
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
