//! The replay guard, following the log, and the nonce file that saves reading all of it.
//!
//! The file is written without syncs and may be old, torn or gone. So each run of nonce lines
//! ends in a mark, which says under a MAC that they are all the nonces of a range of records. A
//! start trusts the file as far as the ranges join up from record 0, and reads the log from there.

mod blocks;
pub(crate) mod spent;

use std::collections::BTreeSet;

use blocks::{Blocks, SavedBlock};
use handseal_audit::{ChainKey, records::recovery::Recovery};
use handseal_core::Timestamp;
use handseal_fs::Lock;
use handseal_gateway::Settings;
use handseal_replay::{Batch, Guard, NonceEntry, NonceFileReader, Recalled, Use};
use handseal_store::{Log, Store};
use serde::{Deserialize, Serialize};
use spent::spent;

use crate::{Error, Ledger, Writer, cache, position::Position};

/// Its path in a store's folder.
pub const NONCE_FILE: &str = "identity/agent-message-nonces.jsonl";

/// A store with no folder has this in place of the file. It is saved whole, and so only now and then.
const SNAPSHOT: cache::Name = cache::Name("cache/nonces.json", 1);
const SNAPSHOT_INTERVAL: u64 = 256;

const MARK_START: &[u8] = br#"{"v":1,"from":"#;

#[derive(Serialize, Deserialize)]
struct Mark {
    v: u32,
    from: u64,
    to: Position,
}

/// The lines of the file since its last mark.
#[derive(Default)]
struct Run {
    bytes: Vec<u8>,
    entries: Vec<NonceEntry>,
    blocks: Vec<SavedBlock>,
}

pub(crate) struct Nonces {
    guard: Guard,
    blocks: Blocks,
    /// `None` until the file has been read with the log at hand.
    position: Option<Position>,
    file: Option<NonceFileReader>,
    /// The first record that the next mark covers: earlier nonces are in the file already, put
    /// there by whoever logged them. `None` if the file has to be rewritten.
    unwritten_from: Option<u64>,
    /// The number of records that the last snapshot covers. `None` if it has to be saved again.
    snapshot_at: Option<u64>,
    warned: bool,
}

impl Nonces {
    pub(crate) fn new(store: &dyn Store) -> Self {
        let file = store.folder().map(|folder| NonceFileReader::new(&folder.join(NONCE_FILE)));
        Self {
            guard: Guard::default(),
            blocks: Blocks::default(),
            position: None,
            file,
            unwritten_from: None,
            snapshot_at: Some(0),
            warned: false,
        }
    }

    pub(crate) fn set_limits(&mut self, settings: &Settings) {
        let (limits, most) = (settings.replay_limits(), settings.max_nonces);
        self.guard.set_limits(limits);
        self.blocks
            .set_limits(if most > limits.capacity.get() { most as u64 } else { 0 }, limits.window);
    }

    /// Reads the blocks that these uses will need, so that no writer has to wait for that.
    pub(crate) fn read_blocks<'a>(&mut self, ledger: &Ledger, uses: impl Iterator<Item = Use<'a>>) {
        let forgotten = uses.filter(|used| self.guard.may_have_forgotten(*used));
        let dates = Vec::from_iter(forgotten.map(|used| used.timestamp));
        let now = ledger.source.clock().now();
        if dates.iter().any(|date| self.blocks.forgot_needlessly(*date, now))
            && let Ok((log, key)) = ledger.snapshot()
        {
            self.blocks.rebuild(&*log, &key, now);
            (self.unwritten_from, self.snapshot_at) = (None, None);
        }
        let unread = BTreeSet::from_iter(dates.iter().flat_map(|date| self.blocks.unread(*date)));
        if !unread.is_empty()
            && let Ok((log, key)) = ledger.snapshot()
        {
            unread.into_iter().for_each(|at| self.blocks.read(at, &*log, &key));
        }
    }

    /// Has `decide` spend nonces, which it returns. Only with a `writer`, which this has caught up
    /// with, can it be told of those that the guard has forgotten.
    pub(crate) fn spend<T>(
        &mut self,
        writer: Option<&Writer<'_>>,
        now: Timestamp,
        decide: impl FnOnce(&mut Batch<'_>) -> T,
    ) -> (T, Vec<NonceEntry>) {
        let mut recall = |used: Use<'_>| {
            writer
                .map_or(Recalled::Unknown, |it| self.blocks.recall(used, it.log(), it.chain_key()))
        };
        let mut batch = Batch::new(&self.guard, now).recalling(&mut recall);
        (decide(&mut batch), batch.into_lines())
    }

    /// Learns every nonce in so many `records` of the log, which the ledger has vouched for.
    pub(crate) fn catch_up(
        &mut self,
        store: &dyn Store,
        (log, records): (&dyn Log, u64),
        key: &ChainKey,
        now: Timestamp,
    ) -> Result<(), Error> {
        // A position that is gone therefore means a recovery.
        let known = match self.position {
            Some(position) if position.is_in(log)? => Some(position),
            _ => None,
        };
        if known.is_none() {
            self.restart_blocks(Position::default());
        }
        let from = match known {
            Some(position) => position,
            None if self.file.is_some() => self.start_from_file(log, key, now)?,
            None => self.start_from_snapshot(store, log, key, now)?,
        };
        let mut to = from.follow_until(log, key, records, |_, record, at| {
            let Some(record) = record else { return Ok(()) };
            spent(record, |used, first| {
                self.guard.remember(used, first, now);
                self.blocks.note(used, first);
                self.unwritten_from = known.and(self.unwritten_from).map(|_| record.seq + 1);
            });
            self.blocks.advance(at, now);
            Ok(())
        })?;
        if self.guard.is_ahead_of(now) {
            tracing::warn!(
                "the log has messages from a clock that was ahead of this one, so their nonces are read again"
            );
            self.guard.rebuild(now, |remember| {
                to = Position::default().follow(log, key, |record, _| {
                    spent(record, &mut *remember);
                    Ok(())
                })?;
                Ok::<_, Error>(())
            })?;
            self.restart_blocks(to);
            (self.unwritten_from, self.snapshot_at) = (None, None);
        }
        self.position = Some(to);
        Ok(())
    }

    /// The same under the lock, where there is usually nothing to learn.
    pub(crate) fn catch_up_with(
        &mut self,
        store: &dyn Store,
        writer: &Writer<'_>,
    ) -> Result<(), Error> {
        let Recovery { floors, barred, .. } = &**writer.recovery();
        let floors = floors.iter().map(|(key_id, floor)| (*key_id, Timestamp(0)..=*floor));
        let spans =
            barred.iter().map(|(first, last)| first..=last).chain(writer.pruned().forgotten());
        self.guard.set_bars(floors.chain(spans.map(|dates| (Guard::EVERY_KEY, dates))));
        if self.position == Some(writer.tip()) && !self.guard.is_ahead_of(writer.now()) {
            Ok(())
        } else {
            self.catch_up(store, (writer.log(), u64::MAX), writer.chain_key(), writer.now())
        }
    }

    /// Takes in the nonces that `writer` has just committed.
    pub(crate) fn logged(&mut self, spent: &[NonceEntry], store: &dyn Store, writer: &Writer<'_>) {
        let records = writer.tip().head.records;
        self.take_run(spent, writer.tip(), writer.now());
        self.position = Some(writer.tip());
        if self.file.is_none()
            && (store.is_shared() || store.cache_folder().is_some())
            && self.snapshot_at.is_none_or(|at| {
                records.saturating_sub(at) >= SNAPSHOT_INTERVAL.max(self.guard.len() as u64)
            })
        {
            self.save_snapshot(store, writer.chain_key(), writer.tip(), writer.now());
        } else if !spent.is_empty() || self.unwritten_from.is_none() {
            let written = self.write(spent, writer);
            self.unwritten_from = written.is_ok().then_some(records);
            written.unwrap_or_else(|error| self.warn(&error));
        }
    }

    /// Saves the live nonces and the floors in a store that has no nonce file.
    pub(crate) fn save_snapshot(
        &mut self,
        store: &dyn Store,
        key: &ChainKey,
        position: Position,
        now: Timestamp,
    ) {
        let mut lines = Vec::new();
        self.guard.lines(now).for_each(|line| line.write(&mut lines));
        self.blocks.write(&mut lines);
        cache::save(store, SNAPSHOT, key, position, &String::from_utf8_lossy(&lines));
        self.snapshot_at = Some(position.head.records);
    }

    fn start_from_snapshot(
        &mut self,
        store: &dyn Store,
        log: &dyn Log,
        key: &ChainKey,
        now: Timestamp,
    ) -> Result<Position, Error> {
        let (position, lines): (Position, String) =
            cache::load(store, SNAPSHOT, key, log)?.unwrap_or_default();
        let lines = lines.lines().map(str::as_bytes);
        let entries = Vec::from_iter(lines.clone().filter_map(NonceEntry::parse));
        self.take_state(&entries, lines.filter_map(SavedBlock::parse).collect(), position, now);
        self.snapshot_at = Some(position.head.records);
        Ok(position)
    }

    /// Takes in all the nonces of the records up to `to` that it lacks.
    fn take_run(&mut self, spent: &[NonceEntry], to: Position, now: Timestamp) {
        for (used, first) in spent.iter().filter_map(NonceEntry::as_use) {
            self.guard.remember(used, first, now);
            self.blocks.note(used, first);
        }
        self.blocks.advance(to, now);
    }

    /// Takes in all that was known at the position `at`.
    fn take_state(
        &mut self,
        held: &[NonceEntry],
        blocks: Vec<SavedBlock>,
        at: Position,
        now: Timestamp,
    ) {
        held.iter().for_each(|line| self.guard.load(line, now));
        if !self.blocks.load(blocks) {
            self.restart_blocks(at);
        }
    }

    /// No block will have what the guard knows by now.
    fn restart_blocks(&mut self, at: Position) {
        self.blocks.restart(at, self.guard.newest());
    }

    /// Takes in the nonces of messages that were delivered with no record.
    pub(crate) fn unlogged(&mut self, spent: &[NonceEntry], now: Timestamp) {
        self.take_unplaced(spent, now);
        self.unwritten_from = None;
    }

    /// Takes in nonces that the log may lack.
    fn take_unplaced(&mut self, spent: &[NonceEntry], now: Timestamp) {
        spent
            .iter()
            .filter_map(NonceEntry::date)
            .for_each(|date| self.blocks.forget_unlogged(date));
        spent.iter().for_each(|line| self.guard.load(line, now));
    }

    /// Learns what the file knows, for when the log cannot be read.
    pub(crate) fn load_file_alone(&mut self, now: Timestamp) {
        if self.position.is_none() {
            self.load(None, now);
        }
    }

    fn start_from_file(
        &mut self,
        log: &dyn Log,
        key: &ChainKey,
        now: Timestamp,
    ) -> Result<Position, Error> {
        (self.file, self.unwritten_from) =
            (self.file.take().map(|file| NonceFileReader::new(file.path())), None);
        let covered = self.load(Some(&key.derive(NONCE_FILE)), now);
        if !covered.is_in(log)? {
            self.restart_blocks(Position::default());
            return Ok(Position::default());
        }
        // Every start pays for each line, so dead ones are cleared well before the file is full.
        let most = self.guard.len() * 5 / 4 + self.blocks.len() + 256;
        let compact = self.file.as_ref().is_some_and(|file| file.lines() <= most);
        self.unwritten_from = compact.then_some(covered.head.records);
        Ok(covered)
    }

    /// Loads what the marks vouch for, and Kurahi's lines. Returns how far the marks reach. With no
    /// key it loads every line, as nothing better is to be had.
    fn load(&mut self, key: Option<&ChainKey>, now: Timestamp) -> Position {
        let (mut covered, mut run) = (Position::default(), Run::default());
        let Some(mut file) = self.file.take() else { return covered };
        let read = file.read(|line| {
            run.bytes.extend_from_slice(line);
            if line.starts_with(MARK_START) {
                let Run { bytes, entries, blocks } = std::mem::take(&mut run);
                if !key.is_some_and(|key| key.wrote(bytes.trim_ascii_end())) {
                    return;
                }
                let joins = |mark: &Mark| {
                    (mark.from..=mark.to.head.records).contains(&covered.head.records)
                };
                match serde_json::from_slice::<Mark>(line).ok().filter(joins) {
                    Some(Mark { from, to, .. }) => {
                        covered = to;
                        if from == 0 {
                            self.take_state(&entries, blocks, to, now);
                        } else {
                            self.take_run(&entries, to, now);
                        }
                    }
                    None => self.take_unplaced(&entries, now),
                }
            } else if let Some(block) = SavedBlock::parse(line) {
                run.blocks.push(block);
            } else if let Some(entry) = NonceEntry::parse(line) {
                if key.is_none() || entry.is_inherited() {
                    self.guard.load(&entry, now);
                } else {
                    run.entries.push(entry);
                }
            } else {
                // No mark covers such a line, and a damaged file must not fill the memory.
                run = Run::default();
            }
        });
        self.file = Some(file);
        // With no key the log is out of reach as well: it guards nothing, and is reported itself.
        if let (Err(error), Some(_)) = (read, key) {
            self.warn(&error);
        }
        covered
    }

    fn write(
        &mut self,
        spent: &[NonceEntry],
        writer: &Writer<'_>,
    ) -> Result<(), handseal_fs::Error> {
        let Some(file) = &mut self.file else { return Ok(()) };
        let lock = Lock::exclusive_briefly(&file.path().with_added_extension("lock"))?;
        let mut ends_in_mark = true;
        file.read(|line| ends_in_mark = line.starts_with(MARK_START))?;
        let append_from = self.unwritten_from.filter(|_| ends_in_mark);
        let mut update =
            file.update(&self.guard, spent, self.guard.lines(writer.now()), append_from.is_some());
        let (from, bytes) =
            (append_from.filter(|_| update.appends).unwrap_or(0), &mut update.bytes);
        // A run from the start is read as all that is known, even if it was appended.
        if from == 0 {
            self.blocks.write(bytes);
        }
        let mark = Mark { v: 1, from, to: writer.tip() };
        serde_json::to_writer(&mut *bytes, &mark).expect("a mark is numbers and a digest");
        bytes.pop();
        writer.chain_key().derive(NONCE_FILE).seal(bytes);
        bytes.push(b'\n');
        update.write(&lock, false)
    }

    fn warn(&mut self, error: &handseal_fs::Error) {
        if !std::mem::replace(&mut self.warned, true) {
            tracing::warn!(
                "{error}; the log still guards against replays, but starts will be slower"
            );
        }
    }
}
