//! Finds records without reading the whole log.
//!
//! The index holds only cursors; what they point to is read from the log and authenticated. The
//! newest postings are in memory and are saved in batches, so a step costs no second commit.

#[cfg_attr(not(feature = "index"), path = "index/unsaved.rs")]
mod saved;
pub(crate) mod term;
mod tree;

use std::{
    collections::{BTreeSet, HashSet},
    path::PathBuf,
    sync::{Arc, Mutex},
};

use handseal_audit::{ChainKey, Log, LogLine, Record, StoreError, Tree};
use handseal_core::lock;
use saved::Saved;
use term::{BLOCK_LEVEL, BLOCK_RECORDS, Nodes, Postings, Term};

use crate::{Error, Ledger, Writer, position::Position};

/// Bounds the memory that a rebuild takes.
const MAX_RECENT: usize = 200_000;

const FILE: &str = "cache/index-1.sqlite";

/// A ledger, and the way to look things up in it.
pub(crate) struct Index {
    pub(crate) ledger: Arc<Ledger>,
    /// Taken before the ledger's own locks.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    path: Option<PathBuf>,
    saved: Option<Saved>,
    /// How far `saved` was last seen to reach. `recent` covers the rest.
    saved_to: Position,
    recent: Postings,
    nodes: Nodes,
    tree: Tree,
    /// `None` before first use.
    position: Option<Position>,
    posted_in_block: HashSet<String>,
}

impl Index {
    pub(crate) fn new(ledger: Arc<Ledger>) -> Self {
        let path = ledger.store.cache_folder().map(|folder| folder.join(FILE));
        Self { ledger, state: State { path, ..State::default() }.into() }
    }

    /// Looks things up in the log as it stands.
    pub(crate) fn look_up<T>(
        &self,
        read: impl FnOnce(&mut Lookup<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut index = lock(&self.state);
        // Before the snapshot, or the saved index could be ahead of it and look foreign.
        index.open();
        let (log, key) = self.ledger.snapshot()?;
        let result = read(&mut index.lookup(&*log, &key)?);
        index.save_if_due();
        result
    }

    /// Looks things up and then appends, as one transaction. What `write` appends is committed even
    /// if it then fails.
    pub(crate) fn look_up_and_write<Found, T>(
        &self,
        read: impl FnOnce(&mut Lookup<'_>) -> Result<Found, Error>,
        write: impl FnOnce(Found, &mut Writer<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if lock(&self.state).position.is_none() {
            // A first catch-up can be long, and must not keep checkers waiting for the lock.
            self.look_up(|_| Ok(()))?;
        }
        let mut index = lock(&self.state);
        index.open();
        let mut writer = self.ledger.begin()?;
        let found = read(&mut index.lookup(writer.log(), writer.chain_key())?)?;
        let result = write(found, &mut writer);
        writer.commit()?;
        index.save_if_due();
        result
    }
}

impl State {
    fn open(&mut self) {
        let has_changed = self.saved.as_ref().is_some_and(|saved| !saved.ends_at(self.saved_to));
        if self.position.is_none() || has_changed {
            let (saved, covered) = self.path.as_deref().and_then(Saved::open).unzip();
            let (position, tree) = covered.unwrap_or_default();
            *self = Self {
                path: self.path.take(),
                saved,
                saved_to: position,
                tree,
                position: Some(position),
                ..Self::default()
            };
        }
    }

    fn lookup<'a>(&'a mut self, log: &'a dyn Log, key: &'a ChainKey) -> Result<Lookup<'a>, Error> {
        if !self.position.unwrap_or_default().is_in(log)? {
            self.discard();
        }
        self.catch_up(log, key)?;
        Ok(Lookup { index: self, log, key })
    }

    fn catch_up(&mut self, log: &dyn Log, key: &ChainKey) -> Result<(), Error> {
        let from = self.position.unwrap_or_default();
        from.follow(log, key, |record, at| {
            if record.seq % BLOCK_RECORDS == 0 {
                self.posted_in_block.clear();
            }
            let shared =
                term::shared(record).filter(|term| self.posted_in_block.insert(term.clone()));
            self.recent.extend(shared.chain(term::own(record)).map(|term| (term, at.cursor)));
            self.tree.push_and_tell(at.head.hash, |subtree, hash| {
                if subtree.level >= BLOCK_LEVEL {
                    self.nodes.insert((subtree.level, subtree.index), (hash, at.cursor));
                }
            });
            self.position = Some(at);
            if self.recent.len() >= MAX_RECENT && record.seq % BLOCK_RECORDS == 0 {
                self.save_if_due();
            }
            Ok(())
        })?;
        Ok(())
    }

    fn save_if_due(&mut self) {
        let (Some(path), Some(position)) = (&self.path, self.position) else { return };
        let from = self.saved_to.head.records;
        if position.head.records - from >= BLOCK_RECORDS {
            self.saved = self.saved.take().or_else(|| Saved::create(path));
            if self.saved.as_mut().is_some_and(|saved| {
                saved.add(&self.recent, &self.nodes, from, (position, &self.tree))
            }) {
                self.saved_to = position;
                self.recent.clear();
                self.nodes.clear();
            }
        }
    }

    fn discard(&mut self) {
        if let Some(saved) = self.saved.take() {
            saved.remove();
        }
        *self =
            Self { path: self.path.take(), position: Some(Position::default()), ..Self::default() };
    }
}

/// An index that has caught up with `log`.
pub(crate) struct Lookup<'a> {
    index: &'a mut State,
    pub(crate) log: &'a dyn Log,
    key: &'a ChainKey,
}

impl Lookup<'_> {
    /// Where the last `limit` postings of `term` point, newest first.
    pub(crate) fn cursors(&mut self, term: Term<'_>, limit: usize) -> Result<Vec<u64>, Error> {
        self.or_rebuilt(|lookup| Ok(lookup.postings(term, limit)))
    }

    /// The last `limit` lines that have `term`, oldest first.
    pub(crate) fn lines(&mut self, term: Term<'_>, limit: usize) -> Result<Vec<LogLine>, Error> {
        let wanted = term.to_string();
        self.or_rebuilt(|lookup| {
            let Some(cursors) = lookup.postings(term, limit) else { return Ok(None) };
            let has_term = |line: &LogLine| {
                lookup.key.wrote(&line.bytes)
                    && Record::parse(&line.bytes)
                        .is_ok_and(|record| term::own(&record).any(|term| term == wanted))
            };
            let fetch = |cursor| Ok(lookup.log.read(cursor).next().transpose()?.filter(has_term));
            cursors.into_iter().rev().map(fetch).collect()
        })
    }

    /// `None` if the saved index cannot be read.
    fn postings(&self, term: Term<'_>, limit: usize) -> Option<Vec<u64>> {
        let (first, last) = term.range();
        // Another process may have saved postings for lines that this log does not have yet.
        let newest = self.index.position.unwrap_or_default().cursor;
        let saved = self
            .index
            .saved
            .as_ref()
            .map_or(Some(Vec::new()), |saved| saved.cursors(&first, &last, newest, limit))?;
        let recent =
            self.index.recent.range((first, 0)..=(last, u64::MAX)).map(|(_, cursor)| *cursor);
        Some(recent.chain(saved).collect::<BTreeSet<_>>().into_iter().rev().take(limit).collect())
    }

    /// Runs `find`. If that finds the index wrong, rebuilds it from the log and runs it again.
    fn or_rebuilt<T>(
        &mut self,
        find: impl Fn(&Self) -> Result<Option<T>, Error>,
    ) -> Result<T, Error> {
        if let Some(found) = find(self)? {
            return Ok(found);
        }
        self.index.discard();
        self.index.catch_up(self.log, self.key)?;
        find(self)?.ok_or_else(|| StoreError::new("the log changed while it was being read").into())
    }
}
