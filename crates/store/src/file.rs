//! A store in a folder of files.

mod export;
pub(crate) mod journal;
mod prune;
mod segments;

use std::{
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

pub use export::Archive;
use handseal_audit::Checkpoint;
use handseal_core::lock;
use handseal_fs::{AppendFile, Error, FileVersion, Lock};
use handseal_identity::sha256;
use journal::Journal;
use segments::{CARRIED, CHECKPOINT, OWN, Places, Segments, file_name, numbered_files};

use crate::{GatewayState, Lines, Log, NewStart, Store, StoreError, Transaction};

const MOVED: &str = "moved";
const MOVING_NOTE: &str = "This log is moving to a database: run `handseal store import` again.\n";
const MOVED_NOTE: &str = "This log has moved to a database, and takes no more records here.\n";
const FILE_BYTES: u64 = 32 << 20;
/// No batch is this large, so a longer tail is damage, not a torn write.
const MAX_TORN_BYTES: u64 = 64 << 20;

/// A log in `chain/*.jsonl` under a folder, which also holds the nonce file and the caches.
///
/// The folder must be on a file system whose locks and syncs work: a local disk, not NFS.
#[derive(Clone, Debug)]
pub struct FileStore {
    folder: Option<PathBuf>,
    chain: PathBuf,
    file_bytes: u64,
    heeds_move: bool,
    /// Saves a long log's writer from looking at every file for every batch.
    listed: Arc<Mutex<(FileVersion, Segments)>>,
    places: Places,
}

impl FileStore {
    /// The store in `folder`, which is made with the first record.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        Self {
            chain: folder.join("chain"),
            folder: Some(folder),
            file_bytes: FILE_BYTES,
            heeds_move: true,
            listed: Arc::default(),
            places: Arc::default(),
        }
    }

    /// An export, whose files stand in `folder` itself. It can only be read.
    pub fn exported(folder: impl Into<PathBuf>) -> Self {
        Self { folder: None, chain: folder.into(), ..Self::new("") }
    }

    /// Writes the lines that `checkpoint` covers into `folder`, as [`exported`](Self::exported) reads them.
    pub fn export(log: &dyn Log, checkpoint: &Checkpoint, folder: &Path) -> Result<(), StoreError> {
        export::write(log, checkpoint, folder)
    }

    /// Whether a file is named as those of a log or an export are.
    pub fn is_log_file(path: &Path) -> bool {
        segments::is_log_file(path)
    }

    /// Moves on to a new file once one has this many bytes. The default is 32 MiB.
    #[doc(hidden)]
    pub fn with_file_bytes(self, file_bytes: u64) -> Self {
        Self { file_bytes: file_bytes.max(1), ..self }
    }

    /// The same store, for finishing a move.
    #[doc(hidden)]
    pub fn even_if_moved(&self) -> Self {
        Self { heeds_move: false, ..self.clone() }
    }

    /// Stops every writer for good. Call it while holding the lock.
    #[doc(hidden)]
    pub fn mark_moved(&self, has_arrived: bool) -> Result<(), Error> {
        let note = if has_arrived { MOVED_NOTE } else { MOVING_NOTE };
        handseal_fs::replace(&self.chain.join(MOVED), note.as_bytes())
    }

    /// Whether a move has begun.
    #[doc(hidden)]
    pub fn has_moved(&self) -> bool {
        self.chain.join(MOVED).exists()
    }

    /// Whether a database is known to have the log, and so may have added to it.
    #[doc(hidden)]
    pub fn has_arrived(&self) -> Result<bool, Error> {
        Ok(handseal_fs::read_text(&self.chain.join(MOVED))?.is_some_and(|note| note != MOVING_NOTE))
    }

    fn writable(&self) -> Result<&Path, StoreError> {
        self.folder.as_deref().ok_or_else(|| StoreError::new("an export cannot be written to"))
    }

    fn lock_path(&self) -> PathBuf {
        self.chain.join("lock")
    }

    fn list(&self) -> Result<Segments, Error> {
        Segments::list(&self.chain, &self.places)
    }

    /// A write that is under way must not look like one that was torn.
    fn list_without_lock(&self) -> Result<Segments, Error> {
        // A writer may cut or move a file between the listing and the look at its end.
        let once = || self.list().or_else(|_| self.list());
        // Or the reader could later take a checkpoint that it has missed for one that was put back.
        let list =
            || once().and_then(|log| if log.has_last_checkpoint()? { Ok(log) } else { once() });
        let mut log = list()?;
        while log.bytes_from(None) > 0 {
            if Lock::is_held(&self.lock_path())? {
                return Ok(log.without_tail());
            }
            let earlier = std::mem::replace(&mut log, list()?);
            if earlier.len() == log.len() {
                break;
            }
        }
        Ok(log)
    }

    fn list_under_lock(&self) -> Result<Segments, Error> {
        let (version, listed) = &mut *lock(&self.listed);
        if version.is_current(&self.chain) {
            return listed.relist();
        }
        (*version, *listed) = (FileVersion::of(&self.chain), self.list()?);
        Ok(listed.clone())
    }

    fn locked(&self) -> Result<Locked<'_>, StoreError> {
        self.writable()?;
        let lock = Lock::exclusive(&self.lock_path()).map_err(StoreError::new)?;
        let refused =
            |what| StoreError::permanent(format!("the log in {} {what}", self.chain.display()));
        if self.heeds_move && self.has_moved() {
            return Err(refused("has moved to a database: give --store or HANDSEAL_STORE"));
        }
        let log = self.list_under_lock().map_err(StoreError::new)?;
        if log.own().end != u64::MAX {
            return Err(refused(
                "is an archive, to which nothing can be added: restore the log from a back-up",
            ));
        }
        Ok(Locked { store: self, log, lock, restarted: None })
    }
}

impl Store for FileStore {
    fn snapshot(&self) -> Result<Box<dyn Log + '_>, StoreError> {
        Ok(Box::new(self.list_without_lock().map_err(StoreError::new)?))
    }

    fn lock(&self) -> Result<Box<dyn Transaction + '_>, StoreError> {
        Ok(Box::new(self.locked()?))
    }

    fn cut(&self, start: &NewStart<'_>) -> Result<(), StoreError> {
        prune::cut(&self.chain, &self.locked()?.log, start)
    }

    fn free_space(&self) -> Result<(), StoreError> {
        let unused = prune::split(&self.chain, &self.locked()?.log);
        unused.and_then(|files| prune::remove(&files)).map_err(StoreError::new)
    }

    fn claim_gateway_state(&self) -> Result<Option<Box<dyn GatewayState>>, StoreError> {
        Ok(Journal::claim(&self.writable()?.join("state"))?.map(|journal| Box::new(journal) as _))
    }

    fn length(&self) -> Option<u64> {
        let (version, listed) = &*self.listed.try_lock().ok()?;
        // In this order, a file that was added after the last cannot be missed.
        listed.current_len().filter(|_| version.is_current(&self.chain))
    }

    fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }
}

struct Locked<'a> {
    store: &'a FileStore,
    log: Segments,
    lock: Lock,
    /// Where the log was set aside.
    restarted: Option<PathBuf>,
}

impl Log for Locked<'_> {
    fn read(&self, cursor: u64) -> Lines<'_> {
        self.log.read(cursor)
    }

    fn read_back(&self) -> Lines<'_> {
        self.log.read_back()
    }

    fn own(&self) -> Range<u64> {
        self.log.own()
    }

    fn checkpoint(&self) -> Option<&[u8]> {
        self.log.checkpoint().filter(|_| self.restarted.is_none())
    }

    fn bytes_from(&self, cursor: Option<u64>) -> u64 {
        self.log.bytes_from(cursor)
    }
}

impl Transaction for Locked<'_> {
    fn commit(&mut self, lines: &[Vec<u8>], checkpoint: Option<&[u8]>) -> Result<u64, StoreError> {
        self.append(lines, checkpoint).map_err(StoreError::new)
    }

    fn resync_from(&mut self, cursor: u64) -> Result<(), StoreError> {
        // Each earlier file was synced before the next was begun.
        let Some(last) = self.log.files().last() else { return Ok(()) };
        let [from, to] = [cursor, self.log.end()].map(|at| at.saturating_sub(last.start));
        AppendFile::open(&last.path, &self.lock)
            .and_then(|mut file| file.rewrite(from..to))
            .map_err(StoreError::new)
    }

    fn set_tail_aside(&mut self, cursor: Option<u64>) -> Result<String, StoreError> {
        if self.bytes_from(cursor) > MAX_TORN_BYTES {
            return Err(StoreError::new(
                "the log ends in over 64 MiB of damage: run `handseal recover`",
            ));
        }
        let torn = self.log.cut(cursor).map_err(StoreError::new)?;
        let name = format!("torn-{}-{}.bin", self.log.end(), sha256(&torn).short());
        handseal_fs::create(&self.store.chain.join(&name), &torn).map_err(StoreError::new)?;
        Ok(name)
    }

    fn set_all_aside(&mut self, name: &str) -> Result<(), StoreError> {
        self.move_aside(name).map_err(StoreError::new)
    }
}

impl Locked<'_> {
    fn append(&mut self, lines: &[Vec<u8>], checkpoint: Option<&[u8]>) -> Result<u64, Error> {
        let end = self.log.end();
        for torn in self.log.files().iter().rev().take_while(|file| file.end > end) {
            AppendFile::open(&torn.path, &self.lock)?.truncate(end.saturating_sub(torn.start))?;
        }
        let mut bytes = lines.join(&b'\n');
        let last = end + (bytes.len() - lines.last().map_or(0, Vec::len)) as u64;
        bytes.extend((!lines.is_empty()).then_some(b'\n'));
        self.open_last(!lines.is_empty())?.append(&bytes)?;

        let path = self.store.chain.join(CHECKPOINT);
        if let Some(aside) = &self.restarted {
            handseal_fs::move_file(&path, &aside.join("marker"))?;
        }
        match checkpoint.map_or(Ok(()), |note| handseal_fs::replace(&path, note)) {
            // The lines are durable, so their verdicts must not be told otherwise.
            Err(error) if !lines.is_empty() => {
                tracing::warn!("the checkpoint was not refreshed: {error}")
            }
            saved => saved?,
        }
        Ok(last)
    }

    fn move_aside(&mut self, name: &str) -> Result<(), Error> {
        let (aside, checkpoint) = (self.store.chain.join(name), self.store.chain.join(CHECKPOINT));
        if self.log.checkpoint().is_some() {
            handseal_fs::copy(&checkpoint, &aside.join(CHECKPOINT))?;
        }
        // No writer goes on under a checkpoint that it cannot read, so a crash here lets nothing in.
        handseal_fs::replace(&checkpoint, b"`handseal recover` was interrupted; run it again\n")?;
        for file in
            [numbered_files(&self.store.chain, OWN)?, numbered_files(&self.store.chain, CARRIED)?]
                .concat()
        {
            handseal_fs::move_file(&file, &aside.join(file.file_name().unwrap_or_default()))?;
        }
        (self.log, self.restarted) = (self.store.list()?, Some(aside));
        Ok(())
    }

    /// The file to append to: the last, or a new one if `may_roll` and the last is full.
    fn open_last(&self, may_roll: bool) -> Result<AppendFile<'_>, Error> {
        let (end, open) = (self.log.end(), |path: &Path| AppendFile::open(path, &self.lock));
        let next = || self.store.chain.join(file_name(end, OWN));
        let Some(last) = self.log.files().last() else { return open(&next()) };
        // A file that somebody renamed could sort after the new one.
        if !(may_roll
            && end.saturating_sub(last.start) >= self.store.file_bytes
            && *next() > *last.path)
        {
            return open(&last.path);
        }
        // A writer that was killed may have left lines there unsynced.
        open(&last.path)?.append(&[])?;
        open(&next())
    }
}
