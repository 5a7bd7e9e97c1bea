//! The index on disk. It is a cache, so a failure here costs time and is never an error.
//!
//! Nothing in the file is believed. The postings are a [Merkle B+tree](super::btree), and the one
//! row of `covered` holds its root and the position that it reaches, under a MAC.

use std::{
    ops::Range,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use handseal_audit::{ChainKey, Tree};
use rusqlite::{
    Connection, ErrorCode, OpenFlags, Transaction, TransactionBehavior, config::DbConfig, params,
};
use serde::{Deserialize, Serialize};

use super::{
    btree::{self, Damaged, Link, Rows},
    term::{Posting, Postings},
};
use crate::position::Position;

const SCHEMA: &str = "
    CREATE TABLE nodes (id INTEGER PRIMARY KEY, node BLOB NOT NULL);
    CREATE TABLE covered (id INTEGER PRIMARY KEY, root BLOB NOT NULL);";

/// What the key for the MAC is derived for. It changes with the format.
const PURPOSE: &str = "cache/index-3.sqlite";
const FORMER_FILES: [&str; 4] =
    ["index-1.sqlite", "index-1.sqlite-journal", "index-2.sqlite", "index-2.sqlite-journal"];

/// How long to wait for another process. One that is stuck is then left with a file that has no name.
const PATIENCE: Duration = Duration::from_secs(2);

/// Holds every posting of the records up to its position.
pub(super) struct Saved {
    db: Connection,
    path: PathBuf,
    inode: u64,
    /// The row of `covered` as [`open`](Self::open) found it.
    root: Option<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
struct Root {
    position: Position,
    tree: Tree,
    postings: Link,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("it is not what was saved")]
    Damaged,
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
}

impl From<Damaged> for Fault {
    fn from(_: Damaged) -> Self {
        Self::Damaged
    }
}

impl Saved {
    /// The index that is at `path` now, through `known` if that is still the same file.
    pub(super) fn open(path: &Path, known: Option<Self>) -> Option<Self> {
        let mut saved = known.filter(Self::is_in_place).or_else(|| Self::connect(path))?;
        saved.root = saved.transact(TransactionBehavior::Deferred, root_row)?;
        Some(saved)
    }

    pub(super) fn create(path: &Path) -> Option<Self> {
        // SQLite would make it readable by all.
        handseal_fs::create(path, &[]).ok()?;
        for former in FORMER_FILES {
            let _ = std::fs::remove_file(path.with_file_name(former));
        }
        Self::connect(path)
    }

    fn connect(path: &Path) -> Option<Self> {
        let inode = inode(path)?;
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let db = Connection::open_with_flags(path, flags).ok()?;
        db.busy_timeout(PATIENCE).ok()?;
        // Whoever can write the file must not get to run queries of their own.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false).ok()?;
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false).ok()?;
        // What a power cut tears is noticed like other damage. If this fails, so does the next read.
        let _ = db.execute_batch("PRAGMA synchronous = OFF");
        Some(Self { db, path: path.into(), inode, root: None })
    }

    /// How far it reached when it was opened. One that `key` did not save is removed.
    pub(super) fn end(&self, key: &ChainKey) -> Option<(Position, Tree)> {
        let root = Root::authenticate(self.root.as_ref()?, key);
        root.inspect_err(|_| self.remove()).ok().map(|root| (root.position, root.tree))
    }

    pub(super) fn remove(&self) {
        if self.is_in_place() {
            let _ = std::fs::remove_file(&self.path);
        }
    }

    /// The last `limit` postings in `range`, of the records up to `end`, where a save once ended.
    /// `None` unless the file proves that it has them all.
    pub(super) fn postings(
        &self,
        key: &ChainKey,
        end: Position,
        range: &Range<Posting>,
        limit: usize,
    ) -> Option<Vec<Posting>> {
        self.transact(TransactionBehavior::Deferred, |db| {
            let root = Root::authenticate(&root_row(db)?.ok_or(Damaged)?, key)?;
            let last = |range: &Range<Posting>, limit: usize| {
                let mut found = Vec::new();
                btree::scan_back(
                    db,
                    root.postings,
                    &(&range.start.0[..]..&range.end.0[..]),
                    &mut |bytes| {
                        let posting = Posting(bytes.into());
                        found.extend((posting.cursor() <= end.cursor).then_some(posting));
                        found.len() < limit
                    },
                )?;
                Ok::<_, Fault>(found)
            };
            // Another process may have saved more since. An older root, or one of a log that
            // forked before `end`, is just as authentic, but lacks the mark.
            if root.position != end && last(&mark_range(end), 1)?.is_empty() {
                return Err(Fault::Damaged);
            }
            last(range, limit)
        })
    }

    /// Adds the postings of the records up to `to`, if `continues` says that they leave no gap
    /// after the position that the file has reached. Returns whether it did.
    pub(super) fn add(
        &self,
        key: &ChainKey,
        postings: &Postings,
        (to, tree): (Position, &Tree),
        continues: impl FnOnce(Position) -> bool,
    ) -> bool {
        let add = |db: &Connection| {
            let old = root_row(db)?.map(|row| Root::authenticate(&row, key)).transpose()?;
            if !continues(old.as_ref().map(|old| old.position).unwrap_or_default()) {
                return Ok(false);
            }
            let link = old.as_ref().map(|old| old.postings);
            if link.is_none() {
                db.execute_batch(SCHEMA)?;
            }
            let mark = Posting::new(&mark(to), to.cursor, &[]);
            let mut keys = vec![&mark.0[..]];
            let (position, tree) = match old {
                Some(old) if old.position.head.records >= to.head.records => {
                    (old.position, old.tree)
                }
                _ => {
                    keys.extend(postings.iter().map(|posting| &posting.0[..]));
                    keys.sort();
                    (to, tree.clone())
                }
            };
            let root = Root { position, tree, postings: btree::insert(db, link, &keys)? };
            db.execute("REPLACE INTO covered VALUES (0, ?1)", [root.sealed(key)])?;
            Ok(true)
        };
        self.is_in_place() && self.transact(TransactionBehavior::Immediate, add) == Some(true)
    }

    /// Runs `work` in one transaction. A file at fault is removed, so that the next one is sound.
    fn transact<T>(
        &self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Connection) -> Result<T, Fault>,
    ) -> Option<T> {
        let run = || {
            let transaction = Transaction::new_unchecked(&self.db, behavior)?;
            let done = work(&transaction)?;
            transaction.commit()?;
            Ok(done)
        };
        run()
            .inspect_err(|fault: &Fault| {
                tracing::debug!("the index cannot be used: {fault}");
                if !fault.will_pass() {
                    self.remove();
                }
            })
            .ok()
    }

    fn is_in_place(&self) -> bool {
        inode(&self.path) == Some(self.inode)
    }
}

impl Fault {
    fn will_pass(&self) -> bool {
        let Self::Sqlite(error) = self else { return false };
        error.sqlite_error_code() == Some(ErrorCode::DiskFull)
    }
}

impl Root {
    fn authenticate(row: &[u8], key: &ChainKey) -> Result<Self, Damaged> {
        if !key.derive(PURPOSE).wrote(row) {
            return Err(Damaged);
        }
        serde_json::from_slice(row).map_err(|_| Damaged)
    }

    fn sealed(&self, key: &ChainKey) -> Vec<u8> {
        let mut row = serde_json::to_vec(self).expect("it is numbers and digests");
        row.pop();
        key.derive(PURPOSE).seal(&mut row);
        row
    }
}

impl Rows for Connection {
    type Error = Fault;

    fn read(&self, row: i64) -> Result<Vec<u8>, Fault> {
        let mut query = self.prepare_cached("SELECT node FROM nodes WHERE id = ?1")?;
        Ok(query.query_row([row], |row| row.get(0))?)
    }

    fn write(&self, row: Option<i64>, node: &[u8]) -> Result<i64, Fault> {
        let Some(row) = row else {
            return Ok(self
                .prepare_cached("INSERT INTO nodes VALUES (NULL, ?1)")?
                .insert([node])?);
        };
        let mut update = self.prepare_cached("UPDATE nodes SET node = ?2 WHERE id = ?1")?;
        update.execute(params![row, node])?;
        Ok(row)
    }
}

/// The term that each save posts at its last record. No `Term` starts with its letter.
fn mark(end: Position) -> String {
    format!("e{}", end.head.hash)
}

fn mark_range(end: Position) -> Range<Posting> {
    Posting::range(&mark(end), &mark(end), end.cursor)
}

/// `None` in a new file: the tables and the first root are made in one transaction.
fn root_row(db: &Connection) -> Result<Option<Vec<u8>>, Fault> {
    if !db.prepare_cached("SELECT 1 FROM sqlite_schema")?.exists([])? {
        return Ok(None);
    }
    let mut query = db.prepare_cached("SELECT root FROM covered WHERE id = 0")?;
    Ok(Some(query.query_row([], |row| row.get(0))?))
}

fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|file| file.ino())
}
