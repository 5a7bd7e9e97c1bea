//! A store in a folder of files.

mod journal;
mod segments;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use handseal_audit::Checkpoint;
use handseal_core::lock;
use handseal_fs::{AppendFile, Error, FileVersion, Lock};
use handseal_identity::sha256;
use journal::Journal;
use segments::{CHECKPOINT, Segment, Segments};

use crate::{GatewayState, Lines, Log, Store, StoreError, Transaction};

const MOVED: &str = "moved";
const MOVING_NOTE: &str = "This log is moving to a database: run `handseal store import` again.\n";
const MOVED_NOTE: &str = "This log has moved to a database, and takes no more records here.\n";
const FILE_BYTES: u64 = 32 << 20;
/// An export's files are about this large, which bounds the memory that writing it takes.
const EXPORT_FILE_BYTES: usize = 16 << 20;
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
    listed: Arc<Mutex<(FileVersion, Vec<Segment>)>>,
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
        }
    }

    /// An export, whose files stand in `folder` itself. It can only be read.
    pub fn exported(folder: impl Into<PathBuf>) -> Self {
        Self { folder: None, chain: folder.into(), ..Self::new("") }
    }

    /// Writes the lines that `checkpoint` covers into `folder`, as [`exported`](Self::exported) reads them.
    pub fn export(log: &dyn Log, checkpoint: &Checkpoint, folder: &Path) -> Result<(), StoreError> {
        let create = |name: &str, bytes: &[u8]| {
            handseal_fs::create(&folder.join(name), bytes).map_err(StoreError::new)
        };
        let (mut start, mut bytes) = (0, Vec::new());
        for (number, line) in (1..=checkpoint.size()).zip(log.read(0)) {
            bytes.extend(line?.bytes);
            bytes.push(b'\n');
            if bytes.len() >= EXPORT_FILE_BYTES || number == checkpoint.size() {
                create(&file_name(start), &bytes)?;
                start += std::mem::take(&mut bytes).len() as u64;
            }
        }
        // Last, so that an export that was cut short does not verify.
        create(CHECKPOINT, checkpoint.to_string().as_bytes()).map(drop)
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

    /// A write that is under way must not look like one that was torn.
    fn list_without_lock(&self) -> Result<Segments, Error> {
        // A writer may cut or move a file between the listing and the look at its end.
        let list = || Segments::list(&self.chain).or_else(|_| Segments::list(&self.chain));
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
        let (version, files) = &mut *lock(&self.listed);
        if version.is_current(&self.chain) {
            return Segments::relist(&self.chain, files.clone());
        }
        let (taken, log) = (FileVersion::of(&self.chain), Segments::list(&self.chain)?);
        (*version, *files) = (taken, log.files().to_vec());
        Ok(log)
    }
}

/// Files are named by the offset at which they start, so that they sort in log order.
fn file_name(start: u64) -> String {
    format!("{start:016}.jsonl")
}

impl Store for FileStore {
    fn snapshot(&self) -> Result<Box<dyn Log + '_>, StoreError> {
        Ok(Box::new(self.list_without_lock().map_err(StoreError::new)?))
    }

    fn lock(&self) -> Result<Box<dyn Transaction + '_>, StoreError> {
        self.writable()?;
        let lock = Lock::exclusive(&self.lock_path()).map_err(StoreError::new)?;
        if self.heeds_move && self.has_moved() {
            let moved = format!(
                "the log in {} has moved to a database: give --store or HANDSEAL_STORE",
                self.chain.display()
            );
            return Err(StoreError::permanent(moved));
        }
        let log = self.list_under_lock().map_err(StoreError::new)?;
        Ok(Box::new(Locked { store: self, log, lock, restarted: None }))
    }

    fn claim_gateway_state(&self) -> Result<Option<Box<dyn GatewayState>>, StoreError> {
        Ok(Journal::claim(&self.writable()?.join("state"))?.map(|journal| Box::new(journal) as _))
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
        for file in self.log.files() {
            handseal_fs::move_file(
                &file.path,
                &aside.join(file.path.file_name().unwrap_or_default()),
            )?;
        }
        (self.log, self.restarted) = (Segments::list(&self.store.chain)?, Some(aside));
        Ok(())
    }

    /// The file to append to: the last, or a new one if `may_roll` and the last is full.
    fn open_last(&self, may_roll: bool) -> Result<AppendFile<'_>, Error> {
        let (end, open) = (self.log.end(), |path: &Path| AppendFile::open(path, &self.lock));
        let next = || self.store.chain.join(file_name(end));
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
