//! Finds records without reading the whole log.
//!
//! The index holds only cursors; what they point to is read from the log and authenticated. The
//! newest postings are in memory and are saved in batches, so a step costs no second commit. What
//! is saved proves that it is complete, so damage to it costs a rebuild and changes no answer.

#[cfg(feature = "index")]
mod btree;
mod registries;
#[cfg_attr(not(feature = "index"), path = "index/unsaved.rs")]
mod saved;
pub(crate) mod term;
mod transaction;
mod tree;

use std::{
    any::Any,
    collections::{BTreeMap, HashMap, HashSet},
    ops::ControlFlow,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
};

use handseal_audit::{ChainKey, Log, LogLine, Record, StoreError, Tree, tree::Subtree};
use handseal_core::{Digest, lock};
use handseal_identity::Excerpts;
use saved::Saved;
use term::{BLOCK_LEVEL, BLOCK_RECORDS, Posting, Postings, Term};

use crate::{Error, GroupCommit, Ledger, Writer, position::Position, read_ahead::ReadAhead};

/// Bounds the memory that a rebuild takes.
const MAX_RECENT: usize = 200_000;

const FILE: &str = "cache/index-3.sqlite";

/// A ledger, and the way to look things up in it.
pub(crate) struct Index {
    pub(crate) ledger: Arc<Ledger>,
    /// Taken before the ledger's own locks.
    state: Mutex<State>,
    read_ahead: ReadAhead,
    queue: GroupCommit<Job, JobResult>,
}

/// What one caller wants done in a shared transaction.
type Job = Box<dyn FnOnce(&mut IndexedWriter<'_>) -> JobResult + Send>;
/// `Continue` if nothing rests on the transaction.
type JobResult = Result<ControlFlow<Box<dyn Any + Send>, Box<dyn Any + Send>>, Error>;

/// The lines that are yet to be committed, by the terms that each has of its own.
type Staged = HashMap<String, Vec<LogLine>>;

/// The store's lock, and an index that has caught up with the log.
pub(crate) struct IndexedWriter<'a> {
    pub(crate) writer: Writer<'a>,
    index: MutexGuard<'a, State>,
    key: ChainKey,
    staged: Staged,
    /// How many of the writer's lines are in `staged`.
    posted: usize,
}

#[derive(Default)]
struct State {
    path: Option<PathBuf>,
    saved: Option<Saved>,
    /// How far `saved` was last seen to reach. `recent` covers the rest.
    saved_to: Position,
    recent: Postings,
    tree: Tree,
    position: Position,
    posted_in_block: HashSet<String>,
    /// The registries of the last proofs, each by the hash of its last record.
    registries: Vec<(Digest, Arc<Excerpts>)>,
    /// Where the log's own lines start. A prune moves that, and the index is then built anew.
    start: u64,
}

impl Index {
    pub(crate) fn new(ledger: Arc<Ledger>) -> Self {
        let path = ledger.store.cache_folder().map(|folder| folder.join(FILE));
        let (read_ahead, queue) = Default::default();
        Self { ledger, state: State { path, ..State::default() }.into(), read_ahead, queue }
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
        index.save_if_due(&key);
        result
    }
}

impl State {
    fn open(&mut self) {
        self.saved = self.path.as_deref().and_then(|path| Saved::open(path, self.saved.take()));
    }

    fn lookup<'a>(&'a mut self, log: &'a dyn Log, key: &'a ChainKey) -> Result<Lookup<'a>, Error> {
        if log.own().start != self.start {
            let (path, saved) = (self.path.take(), self.saved.take());
            *self = Self { path, saved, start: log.own().start, ..Self::default() };
        }
        let saved = self.saved.as_ref().and_then(|saved| saved.end(&self.file_key(key)));
        if saved.is_none() {
            self.saved = None;
        }
        let (end, tree) = saved.unwrap_or_default();
        if end != self.saved_to {
            let (path, saved) = (self.path.take(), self.saved.take());
            *self = Self {
                path,
                saved,
                saved_to: end,
                position: end,
                tree,
                start: self.start,
                ..Self::default()
            };
        }
        if !self.position.is_in(log)? {
            self.discard();
        }
        self.catch_up(log, key)?;
        Ok(Lookup { index: self, log, key, staged: None })
    }

    /// Under this key, a file from before a prune is taken for a damaged one, and removed.
    fn file_key(&self, key: &ChainKey) -> ChainKey {
        if self.start == 0 {
            key.clone()
        } else {
            key.derive(&format!("index from {}", self.start))
        }
    }

    fn catch_up(&mut self, log: &dyn Log, key: &ChainKey) -> Result<(), Error> {
        let mut save_at = self.recent.len() + MAX_RECENT;
        self.position.follow_until(log, key, u64::MAX, |line, record, at| {
            let Some(record) = record else {
                self.posted_in_block.clear();
                for (subtree, hash) in line.subtrees(self.tree.size()) {
                    self.push_subtree(subtree, hash, at.cursor);
                }
                self.position = at;
                return Ok(());
            };
            if at.cursor == self.start {
                self.posted_in_block.clear();
            }
            self.recent.extend(term::postings(record, at.cursor, &mut self.posted_in_block));
            self.push_subtree(Subtree { level: 0, index: record.seq }, at.head.hash, at.cursor);
            self.position = at;
            if self.recent.len() >= save_at {
                // Another process may be reading the same log into the same file.
                let from = self.saved_to.head.records;
                self.save(key, |end| end.head.records >= from && end.is_in(log).unwrap_or(false));
                save_at = self.recent.len() + MAX_RECENT;
            }
            Ok(())
        })?;
        Ok(())
    }

    /// Adds to the tree what the line at `cursor` brings, and posts the nodes that are kept.
    fn push_subtree(&mut self, subtree: Subtree, hash: Digest, cursor: u64) {
        let mut post = |subtree: Subtree, hash: Digest| {
            if subtree.level >= BLOCK_LEVEL {
                self.recent.insert(Posting::new(
                    &Term::Subtree(subtree).to_string(),
                    cursor,
                    &hash.0,
                ));
            }
        };
        post(subtree, hash);
        self.tree.push_subtree(subtree.level, hash, post);
    }

    fn save_if_due(&mut self, key: &ChainKey) {
        let from = self.saved_to;
        if self.position.head.records - from.head.records >= BLOCK_RECORDS {
            self.save(key, |end| end == from);
        }
    }

    fn save(&mut self, key: &ChainKey, continues: impl FnOnce(Position) -> bool) {
        let Some(path) = &self.path else { return };
        self.saved = self.saved.take().or_else(|| Saved::create(path));
        let to = (self.position, &self.tree);
        if self
            .saved
            .as_ref()
            .is_some_and(|saved| saved.add(&self.file_key(key), &self.recent, to, continues))
        {
            self.saved_to = self.position;
            self.recent.clear();
        }
    }

    fn discard(&mut self) {
        if let Some(saved) = &self.saved {
            saved.remove();
        }
        *self = Self { path: self.path.take(), start: self.start, ..Self::default() };
    }
}

/// An index that has caught up with `log`.
pub(crate) struct Lookup<'a> {
    index: &'a mut State,
    pub(crate) log: &'a dyn Log,
    key: &'a ChainKey,
    staged: Option<&'a Staged>,
}

impl Lookup<'_> {
    /// Where the postings of `term` point, newest first.
    pub(crate) fn cursors(&mut self, term: Term<'_>) -> Result<Vec<u64>, Error> {
        let postings = self.or_rebuilt(|lookup| Ok(lookup.postings(term, usize::MAX)))?;
        let mut cursors: Vec<_> = postings.iter().map(Posting::cursor).collect();
        cursors.sort_unstable_by(|a, b| b.cmp(a));
        cursors.dedup();
        Ok(cursors)
    }

    /// For each block that has any of these terms, where the first line with one stands.
    pub(crate) fn blocks(&mut self, terms: &[Term<'_>]) -> Result<BTreeMap<u64, u64>, Error> {
        let mut blocks = BTreeMap::new();
        for term in terms {
            for posting in self.or_rebuilt(|lookup| Ok(lookup.postings(*term, usize::MAX)))? {
                let first = blocks.entry(posting.block()).or_insert(u64::MAX);
                *first = posting.cursor().min(*first);
            }
        }
        Ok(blocks)
    }

    /// The line of the record with this number, if the log has it.
    pub(crate) fn record(&mut self, seq: u64) -> Result<Option<LogLine>, Error> {
        let Some(first) = self.cursors(Term::Block(seq / BLOCK_RECORDS))?.pop() else {
            return Ok(None);
        };
        let found =
            handseal_audit::find_record(self.log.read(first).take(BLOCK_RECORDS as usize), seq)?;
        Ok(self.lines_at(&Vec::from_iter(found.map(|line| line.cursor)))?.pop())
    }

    /// The lines at these cursors, oldest first, each authenticated. They are read in batches.
    pub(crate) fn lines_at(&mut self, cursors: &[u64]) -> Result<Vec<LogLine>, Error> {
        let mut cursors = cursors.to_vec();
        cursors.sort_unstable();
        self.or_rebuilt(|lookup| {
            let lines = lookup.log.read_at(&cursors)?;
            let are_sound = lines.iter().all(|line| lookup.key.wrote(&line.bytes));
            Ok((are_sound && lines.len() == cursors.len()).then_some(lines))
        })
    }

    /// The last `limit` lines that have `term`, oldest first.
    pub(crate) fn lines(&mut self, term: Term<'_>, limit: usize) -> Result<Vec<LogLine>, Error> {
        let mut lines = self.map_lines(term, limit, |line| line)?;
        if let Some(staged) = self.staged.and_then(|staged| staged.get(&term.to_string())) {
            lines.extend_from_slice(staged);
            lines.drain(..lines.len().saturating_sub(limit));
        }
        Ok(lines)
    }

    /// What `map` makes of those that are committed. It holds only one line at a time.
    pub(crate) fn map_lines<T>(
        &mut self,
        term: Term<'_>,
        limit: usize,
        map: impl Fn(LogLine) -> T,
    ) -> Result<Vec<T>, Error> {
        let wanted = term.to_string();
        self.or_rebuilt(|lookup| {
            let Some(postings) = lookup.postings(term, limit) else { return Ok(None) };
            let has_term = |line: &LogLine| {
                lookup.key.wrote(&line.bytes)
                    && Record::parse(&line.bytes)
                        .is_ok_and(|record| term::own(&record).any(|term| term == wanted))
            };
            let fetch =
                |cursor| Ok(lookup.log.read(cursor).next().transpose()?.filter(has_term).map(&map));
            postings.iter().rev().map(Posting::cursor).map(fetch).collect()
        })
    }

    /// The first line that has this action, in any letter case, and `fits`.
    pub(crate) fn first_line(
        &mut self,
        action: &str,
        fits: fn(&Record<'_>) -> bool,
    ) -> Result<Option<LogLine>, Error> {
        let term = Term::Action(action);
        let wanted = term.to_string();
        self.or_rebuilt(|lookup| {
            let Some(postings) = lookup.postings(term, usize::MAX) else { return Ok(None) };
            let has_term = |line: &LogLine| {
                lookup.key.wrote(&line.bytes)
                    && Record::parse(&line.bytes)
                        .is_ok_and(|record| Term::Action(&record.action).to_string() == wanted)
            };
            for posting in postings.iter().rev() {
                for (at, line) in (0..BLOCK_RECORDS).zip(lookup.log.read(posting.cursor())) {
                    match line? {
                        line if !has_term(&line) && at == 0 => return Ok(None),
                        line if has_term(&line)
                            && Record::parse(&line.bytes).is_ok_and(|it| fits(&it)) =>
                        {
                            return Ok(Some(Some(line)));
                        }
                        _ => {}
                    }
                }
            }
            Ok(Some(None))
        })
    }

    /// The last `limit` postings of `term`, the last first. `None` if the saved index is damaged.
    fn postings(&self, term: Term<'_>, limit: usize) -> Option<Vec<Posting>> {
        self.postings_to(term, u64::MAX, limit)
    }

    /// The same up to the cursor `newest`.
    fn postings_to(&self, term: Term<'_>, newest: u64, limit: usize) -> Option<Vec<Posting>> {
        let State { saved, saved_to, recent, .. } = &*self.index;
        let mut found: Vec<_> =
            recent.range(term.range(newest)).rev().take(limit).cloned().collect();
        if saved_to.head.records > 0 && found.len() < limit {
            let (range, wanted) = (term.range(newest.min(saved_to.cursor)), limit - found.len());
            found.extend(saved.as_ref()?.postings(
                &self.index.file_key(self.key),
                *saved_to,
                &range,
                wanted,
            )?);
        }
        Some(found)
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
