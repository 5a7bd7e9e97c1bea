//! The index on disk. It is a cache, so a failure here costs time and is never an error.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use handseal_audit::Tree;
use handseal_core::Digest;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, TransactionBehavior, params};

use super::term::{Nodes, Postings};
use crate::position::Position;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS postings (term TEXT, cursor INTEGER, PRIMARY KEY (term, cursor)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS nodes (level INTEGER, place INTEGER, hash BLOB, cursor INTEGER, PRIMARY KEY (level, place)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS covered (id INTEGER PRIMARY KEY, position TEXT NOT NULL);";

/// Holds every posting of the records up to its position.
pub(super) struct Saved {
    db: Connection,
    path: PathBuf,
    inode: Option<u64>,
}

impl Saved {
    /// The index at `path` and how far it reaches. One that is not an index is removed.
    pub(super) fn open(path: &Path) -> Option<(Self, (Position, Tree))> {
        let saved = Self::connect(path)?;
        match covered(&saved.db) {
            Ok(position) => Some((saved, position)),
            Err(error) => {
                if matches!(
                    error.sqlite_error_code(),
                    Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt)
                ) {
                    saved.remove();
                }
                None
            }
        }
    }

    pub(super) fn create(path: &Path) -> Option<Self> {
        // SQLite would make it readable by all.
        handseal_fs::create(path, &[]).ok()?;
        Self::connect(path).filter(|saved| saved.db.execute_batch(SCHEMA).is_ok())
    }

    fn connect(path: &Path) -> Option<Self> {
        let inode = inode(path);
        let db = Connection::open_with_flags(
            path,
            OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )
        .ok()?;
        db.busy_timeout(Duration::from_secs(60)).ok()?;
        Some(Self { db, path: path.into(), inode })
    }

    /// False once the file was extended, deleted, or overwritten with a backup or another log's.
    pub(super) fn ends_at(&self, position: Position) -> bool {
        inode(&self.path) == self.inode && covered(&self.db).is_ok_and(|(end, _)| end == position)
    }

    pub(super) fn remove(self) {
        let _ = std::fs::remove_file(self.path);
    }

    /// The last `limit` cursors, up to `newest`, of the terms from `first` to `last`.
    pub(super) fn cursors(
        &self,
        first: &str,
        last: &str,
        newest: u64,
        limit: usize,
    ) -> Option<Vec<u64>> {
        // With `=`, SQLite reads the rows in order and stops at the limit.
        let terms = if first == last { "term = ?1 AND ?1 = ?2" } else { "term BETWEEN ?1 AND ?2" };
        let sql = format!(
            "SELECT cursor FROM postings WHERE {terms} AND cursor <= ?3 ORDER BY cursor DESC LIMIT ?4"
        );
        let mut query = self.db.prepare_cached(&sql).ok()?;
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        query
            .query_map(params![first, last, newest, limit], |row| row.get(0))
            .and_then(Iterator::collect)
            .ok()
    }

    /// A subtree's hash, and the cursor of its last line.
    pub(super) fn node(&self, level: u32, index: u64) -> Option<(Digest, u64)> {
        let mut query = self
            .db
            .prepare_cached("SELECT hash, cursor FROM nodes WHERE level = ?1 AND place = ?2")
            .ok()?;
        query.query_row(params![level, index], |row| Ok((Digest(row.get(0)?), row.get(1)?))).ok()
    }

    /// Adds the postings of the records from number `from` up to `to`. Returns whether it did.
    pub(super) fn add(
        &mut self,
        postings: &Postings,
        nodes: &Nodes,
        from: u64,
        to: (Position, &Tree),
    ) -> bool {
        let added = self.try_add(postings, nodes, from, to);
        added
            .inspect_err(|error| tracing::debug!("the index was not saved: {error}"))
            .unwrap_or(false)
    }

    fn try_add(
        &mut self,
        postings: &Postings,
        nodes: &Nodes,
        from: u64,
        to: (Position, &Tree),
    ) -> rusqlite::Result<bool> {
        let batch = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let covered = covered(&batch)?.0.head.records;
        if (from..to.0.head.records).contains(&covered) {
            let mut insert =
                batch.prepare_cached("INSERT OR IGNORE INTO postings VALUES (?1, ?2)")?;
            postings
                .iter()
                .try_for_each(|(term, cursor)| insert.execute(params![term, cursor]).map(drop))?;
            let mut insert =
                batch.prepare_cached("INSERT OR IGNORE INTO nodes VALUES (?1, ?2, ?3, ?4)")?;
            nodes.iter().try_for_each(|((level, index), (hash, cursor))| {
                insert.execute(params![level, index, hash.0, cursor]).map(drop)
            })?;
            let position = serde_json::to_string(&to).expect("it is numbers and digests");
            batch.execute("REPLACE INTO covered VALUES (0, ?1)", [position])?;
        }
        batch.commit()?;
        Ok(covered >= from)
    }
}

fn covered(db: &Connection) -> rusqlite::Result<(Position, Tree)> {
    let text: Option<String> =
        db.query_row("SELECT position FROM covered", [], |row| row.get(0)).optional()?;
    Ok(text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
}

fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|file| file.ino())
}
