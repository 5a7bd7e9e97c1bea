use std::path::{Path, PathBuf};

use handseal_fs::{AppendFile, Lock};
use handseal_identity::sha256;

use super::{
    Desk, Lines, Log, Store, StoreError, Transaction, journal::Journal, segments::Segments,
};

/// No batch is this large, so a longer run without a line feed is damage, not a torn write.
const MAX_TORN_BYTES: u64 = 64 << 20;

/// A log in `chain/*.jsonl` under a folder, which also holds the nonce file and the caches.
///
/// The folder must be on a file system whose locks and syncs work: a local disk, not NFS.
#[derive(Clone, Debug)]
pub struct FileStore {
    folder: PathBuf,
    chain: PathBuf,
}

impl FileStore {
    /// The store in `folder`, which is made with the first record.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        Self { chain: folder.join("chain"), folder }
    }

    fn lock_path(&self) -> PathBuf {
        self.chain.join("lock")
    }
}

impl Store for FileStore {
    fn snapshot(&self) -> Result<Box<dyn Log + '_>, StoreError> {
        // Held only while the sizes are taken, so that no write is seen half done.
        let _no_writer = Lock::shared(&self.lock_path())?;
        Ok(Box::new(Segments::list(&self.chain)?))
    }

    fn lock(&self) -> Result<Box<dyn Transaction + '_>, StoreError> {
        let lock = Lock::exclusive(&self.lock_path())?;
        Ok(Box::new(Locked { chain: &self.chain, log: Segments::list(&self.chain)?, lock }))
    }

    fn desk(&self) -> Result<Option<Box<dyn Desk>>, StoreError> {
        Ok(Journal::claim(&self.folder.join("state"))?.map(|journal| Box::new(journal) as _))
    }

    fn cache_folder(&self) -> Option<&Path> {
        Some(&self.folder)
    }
}

struct Locked<'a> {
    chain: &'a Path,
    log: Segments,
    lock: Lock,
}

impl Log for Locked<'_> {
    fn read(&self, cursor: u64) -> Lines<'_> {
        self.log.read(cursor)
    }

    fn read_back(&self) -> Lines<'_> {
        self.log.read_back()
    }

    fn torn_bytes(&self) -> u64 {
        self.log.torn_bytes()
    }
}

impl Transaction for Locked<'_> {
    fn keep_torn(&mut self) -> Result<Option<String>, StoreError> {
        match self.torn_bytes() {
            0 => Ok(None),
            1..=MAX_TORN_BYTES => {
                let torn = self.log.torn()?;
                let name = format!("torn-{}-{}.bin", self.log.end(), sha256(&torn).short());
                handseal_fs::create(&self.chain.join(&name), &torn)?;
                Ok(Some(name))
            }
            _ => Err(StoreError::new(format!(
                "the log in {} ends in over 64 MiB that are not a line",
                self.chain.display()
            ))),
        }
    }

    fn commit(&mut self, lines: &[Vec<u8>]) -> Result<u64, StoreError> {
        let end = self.log.end();
        for torn in self.log.files().iter().filter(|file| file.end > end) {
            AppendFile::open(&torn.path, &self.lock)?.truncate(end.saturating_sub(torn.start))?;
        }
        let path = self
            .log
            .files()
            .last()
            .map_or_else(|| self.chain.join(format!("{end:016}.jsonl")), |last| last.path.clone());
        let mut bytes = lines.join(&b'\n');
        let last = end + (bytes.len() - lines.last().map_or(0, Vec::len)) as u64;
        bytes.push(b'\n');
        AppendFile::open(&path, &self.lock)?.append(&bytes)?;
        Ok(last)
    }
}
