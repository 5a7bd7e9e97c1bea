//! How far a log is known to have got, kept outside its store, so that a log that goes back, or
//! another that takes its place, is noticed.
//!
//! A home keeps two files. The first is replaced durably when the log or its revocations change.
//! The second is overwritten after each commit and never synced: it can be behind the log after a
//! power cut, but never ahead. Its checksum tells a torn copy, which is then passed over.

use std::{
    collections::HashSet,
    fs::OpenOptions,
    ops::Range,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use handseal_audit::{
    Log, leaf_hash, numbered,
    records::{keys::KeyLog, recovery::Spans},
};
use handseal_core::{Digest, Timestamp, lock};
use handseal_fs::{FileVersion, Lock};
use handseal_identity::{Fact, Statement, sha256};
use handseal_store::Store;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::{Error, position::Position, summary::LogSummary};

const VERSION: u32 = 1;
const DURABLE: &str = "identity/watermark.json";
const LATEST: &str = "identity/watermark-latest";
const LOCK: &str = "identity/watermark.lock";
/// The name of a store that is the home's folder. It stays true when the home is moved.
const OWN_FOLDER: &str = "the home's own folder";

/// The most that is known of a log. The default knows nothing, and so fits any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Watermark {
    log: LogId,
    position: Position,
    /// The dates of the messages that were accepted.
    pub(crate) dates: Spans,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogId {
    store: String,
    first_leaf: Option<Digest>,
    generation: u64,
    /// False while it is a log of key records in the home's own folder, which may be left behind.
    binds: bool,
}

/// How a log stands to a watermark, if it can be written to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    /// It has all that is known of it.
    Whole,
    /// It has not, and somebody has run `recover` on it since.
    Recovered,
}

impl Watermark {
    pub(crate) fn generation(&self) -> u64 {
        self.log.generation
    }

    pub(crate) fn store(&self) -> &str {
        &self.log.store
    }

    pub(crate) fn records(&self) -> u64 {
        self.position.head.records
    }

    fn reach(&self) -> (u64, u64) {
        (self.log.generation, self.position.head.records)
    }

    /// Moves to the end of the log that `summary` describes.
    pub(crate) fn advance(&mut self, store: &str, summary: &LogSummary) {
        let binds = store != OWN_FOLDER || summary.key_records < summary.tree.size();
        let (first_leaf, generation) = (summary.first_leaf, summary.recovery.generation);
        self.log = LogId { store: store.into(), first_leaf, generation, binds };
        self.position = summary.position;
    }

    /// Whether `log` is in another store than the one that is known, and is no copy of that log.
    pub(crate) fn is_elsewhere(&self, store: &str, log: &dyn Log) -> Result<bool, Error> {
        if self.log.first_leaf.is_none() || self.log.store == store {
            return Ok(false);
        }
        Ok(log.read(0).next().transpose()?.map(|line| leaf_hash(&line.bytes))
            != self.log.first_leaf)
    }

    /// Fails if `log` is not the one that is known, unless that may be left behind.
    pub(crate) fn check_store(&self, store: &str, log: &dyn Log) -> Result<(), Error> {
        if self.log.binds && self.is_elsewhere(store, log)? {
            return Err(Error::OtherStore(self.log.store.clone()));
        }
        Ok(())
    }

    /// Fails if the log that `summary` describes lacks records, and nobody has recovered it.
    pub(crate) fn check(
        &self,
        store: &str,
        log: &dyn Log,
        summary: &LogSummary,
    ) -> Result<Standing, Error> {
        // A home that has been idle for long may have seen only records that are now pruned.
        let is_pruned = self.position.head.records <= summary.pruned.records
            && self.log.first_leaf == summary.first_leaf;
        if self.position == summary.position || is_pruned || self.is_in(store, log)? {
            Ok(Standing::Whole)
        } else if self.is_elsewhere(store, log)? {
            self.check_store(store, log).map(|()| Standing::Whole)
        } else if summary.recovery.generation > self.log.generation {
            Ok(Standing::Recovered)
        } else if self.log.store != store {
            Err(Error::OlderCopy(self.position.head.records, self.log.store.clone()))
        } else {
            Err(Error::LogCut(self.position.head.records))
        }
    }

    fn is_in(&self, store: &str, log: &dyn Log) -> Result<bool, Error> {
        let Position { head, .. } = self.position;
        if self.position.is_in(log)? {
            return Ok(true);
        } else if self.log.store == store || self.is_elsewhere(store, log)? {
            return Ok(false);
        }
        // The log has moved, and another kind of store has other cursors.
        let is_earlier = |line: &Result<(Range<u64>, _), _>| {
            line.as_ref().is_ok_and(|(at, _)| at.end < head.records)
        };
        let line = numbered(log.read(0)).find(|line| !is_earlier(line)).transpose()?;
        Ok(line.is_some_and(|(_, line)| leaf_hash(&line.bytes) == head.hash))
    }
}

/// A home's watermark files.
pub(crate) struct WatermarkFiles {
    home: PathBuf,
    /// The name of the store in use.
    pub(crate) store: String,
    /// The first file's watermark, which is slow to read if many keys are revoked.
    cached: Mutex<Option<(FileVersion, Option<Watermark>)>>,
    has_warned: AtomicBool,
}

#[derive(Serialize, Deserialize)]
struct Durable<Statements> {
    version: u32,
    watermark: Watermark,
    statements: Statements,
}

/// What this process last saved durably.
#[derive(Default)]
pub(crate) struct Saved(Option<(LogId, Arc<KeyLog>)>);

impl WatermarkFiles {
    /// `None` for a store that has no name, and so no log to remember.
    pub(crate) fn new(home: &Path, store: &dyn Store) -> Option<Self> {
        let is_own = store.folder().is_some_and(|folder| {
            folder == home
                || folder
                    .canonicalize()
                    .is_ok_and(|folder| home.canonicalize().is_ok_and(|home| home == folder))
        });
        Some(Self {
            home: home.into(),
            cached: Mutex::default(),
            has_warned: false.into(),
            store: if is_own { OWN_FOLDER.into() } else { store.name()? },
        })
    }

    /// The further of the two files, since either may have been put back.
    pub(crate) fn read(&self) -> Watermark {
        match (self.latest(), self.last_durable()) {
            (Some(latest), Some(durable))
                if durable.reach() > latest.reach()
                    && durable.log.first_leaf == latest.log.first_leaf =>
            {
                durable
            }
            (latest, durable) => latest.or(durable).unwrap_or_default(),
        }
    }

    /// What keeps the files from guarding the log, if anything. Having none is a home's choice.
    pub(crate) fn problem(&self) -> Option<String> {
        let files = [(LATEST, self.latest()), (DURABLE, self.last_durable())];
        files.into_iter().find_map(|(name, read)| {
            let path = self.home.join(name);
            match OpenOptions::new().write(true).open(&path) {
                _ if !path.exists() => None,
                Err(error) => Some(format!("{} cannot be written: {error}", path.display())),
                Ok(_) => read.is_none().then(|| format!("{} is damaged", path.display())),
            }
        })
    }

    fn latest(&self) -> Option<Watermark> {
        let text = std::fs::read_to_string(self.home.join(LATEST)).ok()?;
        let (sum, json) = text.trim_end().split_once(' ')?;
        serde_json::from_str(json).ok().filter(|_| sum.parse() == Ok(sha256(json.as_bytes())))
    }

    fn last_durable(&self) -> Option<Watermark> {
        let (path, cached) = (self.home.join(DURABLE), &mut *lock(&self.cached));
        cached.take_if(|(version, _)| !version.is_current(&path));
        let read = || {
            let version = FileVersion::of(&path);
            (version, self.durable::<serde::de::IgnoredAny>().map(|file| file.watermark))
        };
        cached.get_or_insert_with(read).1.clone()
    }

    /// The revocations and successions that the log has held.
    pub(crate) fn statements(&self) -> Vec<Statement> {
        self.durable().map(|durable| durable.statements).unwrap_or_default()
    }

    fn durable<T: serde::de::DeserializeOwned>(&self) -> Option<Durable<T>> {
        let text = std::fs::read_to_string(self.home.join(DURABLE)).ok()?;
        serde_json::from_str(&text).ok().filter(|file: &Durable<T>| file.version == VERSION)
    }

    /// Saves `mark`, which has been committed, unless another process has got further.
    pub(crate) fn save(
        &self,
        mark: &Watermark,
        keys: &Arc<KeyLog>,
        saved: &mut Saved,
        now: Timestamp,
    ) {
        if handseal_fs::is_read_only(&self.home.join("identity")) {
            return;
        }
        // A home with no watermark may be read-only on purpose. The records are durable in any case.
        if let Err(error) = self.write(mark, keys, saved, now)
            && self.home.join(DURABLE).exists()
            && !self.has_warned.swap(true, Ordering::Relaxed)
        {
            tracing::warn!(
                "the watermark was not saved, so a log that is put back may go unnoticed: {error}"
            );
        }
    }

    fn write(
        &self,
        mark: &Watermark,
        keys: &Arc<KeyLog>,
        saved: &mut Saved,
        now: Timestamp,
    ) -> Result<(), handseal_fs::Error> {
        let _lock = Lock::exclusive_briefly(&self.home.join(LOCK))?;
        let known = self.read();
        let is_same_log = known.log.first_leaf == mark.log.first_leaf;
        let mut mark = if is_same_log && known.reach() > mark.reach() {
            Watermark { dates: mark.dates.clone(), ..known.clone() }
        } else {
            mark.clone()
        };
        mark.dates.add(known.dates.iter(), now);

        let json = serde_json::to_string(&mark).expect("a watermark has string keys only");
        let (path, latest) =
            (self.home.join(LATEST), format!("{} {json}\n", sha256(json.as_bytes())));
        if mark.log != known.log || !path.exists() {
            // Synced, so that a power cut cannot bring back the name of another log.
            handseal_fs::replace(&path, latest.as_bytes())?;
        } else if mark != known {
            handseal_fs::overwrite_unsynced(&path, latest.as_bytes())?;
        }
        if saved
            .0
            .as_ref()
            .is_none_or(|(log, logged)| *log != mark.log || !Arc::ptr_eq(logged, keys))
        {
            self.write_durable(&mark, keys)?;
            saved.0 = Some((mark.log, keys.clone()));
        }
        Ok(())
    }

    fn write_durable(&self, mark: &Watermark, keys: &KeyLog) -> Result<(), handseal_fs::Error> {
        // As text, since checking each signature again would slow every start.
        let old = self.durable::<Vec<Box<RawValue>>>();
        let is_known = old.as_ref().is_some_and(|old| old.watermark.log == mark.log);
        let mut statements = old.map(|old| old.statements).unwrap_or_default();
        let known: HashSet<_> = statements.iter().map(|said| said.get().to_owned()).collect();
        let lasting = keys
            .statements()
            .others()
            .iter()
            .filter(|said| matches!(said.fact(), Fact::Revoked(_) | Fact::Successor));
        let new = Vec::from_iter(
            lasting
                .filter_map(|said| to_raw_value(said).ok())
                .filter(|said| !known.contains(said.get())),
        );
        if is_known && new.is_empty() {
            return Ok(());
        }
        statements.extend(new);
        let durable = Durable { version: VERSION, watermark: mark.clone(), statements };
        let json = serde_json::to_vec(&durable).expect("a watermark has string keys only");
        handseal_fs::replace(&self.home.join(DURABLE), &json)
    }
}
