//! Finds out from the log whether a message was accepted, once the guard has forgotten its nonce.
//!
//! A copy of a message has the same signed date. So it is enough to know, for each block of recent
//! records, between which dates its messages lie: only a block that spans the date can hold a copy.

use std::{
    collections::{BTreeSet, VecDeque},
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use handseal_audit::{ChainKey, Log};
use handseal_core::Timestamp;
use handseal_replay::{FirstCopy, Recalled, Use};
use serde::{Deserialize, Serialize};

use super::spent::spent;
use crate::position::Position;

/// A block of this many records is read in a few milliseconds.
const MIN_RECORDS: u64 = 1024;
/// Every start reads a line for each block, so for many nonces they get longer.
const MAX_BLOCKS: usize = 2048;

const VERSION: u32 = 3;
const LINE_START: &[u8] = br#"{"v":3,"#;

#[derive(Default)]
pub(super) struct Blocks {
    /// The oldest first. The last is still open.
    blocks: VecDeque<Block>,
    gone: Gone,
    /// How many messages they are to cover. With 0, nothing is recalled.
    capacity: u64,
    window: Duration,
    hasher: RandomState,
}

/// The accepted messages that no block has, by their latest dates.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
struct Gone {
    /// All of them.
    forgotten: Timestamp,
    /// Those that the log may lack.
    unlogged: Timestamp,
    /// Those that a new reading of the log would leave out too, at this capacity.
    full: (Timestamp, u64),
}

/// The records after `from`, up to `to`.
#[derive(Serialize, Deserialize)]
struct Block {
    from: Position,
    to: Position,
    messages: u64,
    first: Timestamp,
    last: Timestamp,
    /// Each message's fingerprint, with the lowest bit set if it was rejected. `None` while they
    /// are only in the log.
    #[serde(skip)]
    seen: Option<BTreeSet<u64>>,
}

/// One line of the nonce file.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedBlock {
    v: u32,
    #[serde(flatten)]
    gone: Gone,
    block: Block,
}

impl SavedBlock {
    pub(super) fn parse(line: &[u8]) -> Option<Self> {
        line.starts_with(LINE_START).then(|| serde_json::from_slice(line).ok())?
    }
}

impl Blocks {
    pub(super) fn set_limits(&mut self, capacity: u64, window: Duration) {
        (self.capacity, self.window) = (capacity, window);
    }

    /// Begins at `position`, and vouches for no message that is dated `forgotten` or earlier.
    pub(super) fn restart(&mut self, position: Position, forgotten: Timestamp) {
        self.blocks = [Block::after(position)].into();
        let unlogged = self.gone.unlogged;
        self.gone = Gone { forgotten: forgotten.max(unlogged), unlogged, ..Gone::default() };
    }

    /// The same from what [`write`](Self::write) gave, if it gave anything.
    pub(super) fn load(&mut self, lines: Vec<SavedBlock>) -> bool {
        let Some(gone) = lines.first().map(|line| line.gone) else { return false };
        self.forget(gone.forgotten);
        self.forget_unlogged(gone.unlogged);
        self.gone.full = gone.full;
        self.blocks = lines.into_iter().map(|line| line.block).collect();
        true
    }

    pub(super) fn write(&self, file: &mut Vec<u8>) {
        for block in self.blocks.iter().filter(|_| self.capacity > 0) {
            let line =
                SavedBlock { v: VERSION, gone: self.gone, block: Block { seen: None, ..*block } };
            serde_json::to_writer(&mut *file, &line).expect("a block is numbers and digests");
            file.push(b'\n');
        }
    }

    pub(super) fn len(&self) -> usize {
        self.blocks.len()
    }

    /// For a message that was accepted, and may be in no record.
    pub(super) fn forget_unlogged(&mut self, date: Timestamp) {
        self.gone.unlogged = self.gone.unlogged.max(date);
        self.forget(date);
    }

    fn forget(&mut self, date: Timestamp) {
        self.gone.forgotten = self.gone.forgotten.max(date);
    }

    /// Takes in a message from the records that the next [`advance`](Self::advance) passes.
    pub(super) fn note(&mut self, used: Use<'_>, first: FirstCopy) {
        let Some(open) = self.blocks.back_mut() else { return self.forget(used.timestamp) };
        open.first =
            if open.messages == 0 { used.timestamp } else { open.first.min(used.timestamp) };
        open.last = open.last.max(used.timestamp);
        open.messages += 1;
        if let Some(seen) = &mut open.seen {
            seen.insert(fingerprint(&self.hasher, used, first));
        }
    }

    /// Says that all messages up to `to` have been noted.
    pub(super) fn advance(&mut self, to: Position, now: Timestamp) {
        let is_behind = |open: &&mut Block| open.to.head.records < to.head.records;
        let Some(open) = self.blocks.back_mut().filter(is_behind) else { return };
        open.to = to;
        if open.messages == 0 {
            open.from = to;
        }
        let length = MIN_RECORDS.max(self.capacity / (MAX_BLOCKS as u64 / 2));
        if to.head.records.saturating_sub(open.from.head.records) < length {
            return;
        }
        let (mut later, mut kept) = (0, VecDeque::from([Block::after(to)]));
        for block in std::mem::take(&mut self.blocks).into_iter().rev() {
            // To forget a date in the future would bar the present.
            let has_room = (later < self.capacity || self.capacity > 0 && block.last > now)
                && kept.len() < MAX_BLOCKS;
            if has_room && block.last.after(self.window) >= now {
                later = later.saturating_add(block.messages);
                kept.push_front(block);
                continue;
            }
            self.forget(block.last);
            if !has_room {
                self.gone.full = (self.gone.full.0.max(block.last), self.capacity);
            }
        }
        self.blocks = kept;
    }

    /// Whether messages of this date were forgotten only because the clock or the limits were other
    /// than they are now. Otherwise no date, signed or not, has the whole log read.
    pub(super) fn forgot_needlessly(&self, date: Timestamp, now: Timestamp) -> bool {
        let Gone { forgotten, unlogged, full: (full, capacity) } = self.gone;
        self.capacity > 0
            && date.after(self.window) >= now
            && (date > unlogged && date <= forgotten)
            && (date > full || self.capacity > capacity)
    }

    /// Makes the blocks again from the whole log, up to where they had got.
    pub(super) fn rebuild(&mut self, log: &dyn Log, key: &ChainKey, now: Timestamp) {
        let Some(end) = self.blocks.back().map(|open| open.to) else { return };
        let mut new = Self { gone: self.gone, ..Self::default() };
        new.set_limits(self.capacity, self.window);
        new.restart(Position::default(), Timestamp(0));
        let reached =
            Position::default().follow_until(log, key, end.head.records, |_, record, at| {
                record.inspect(|record| spent(record, |used, first| new.note(used, first)));
                new.advance(at, now);
                Ok(())
            });
        if reached.is_ok_and(|reached| reached == end) {
            *self = new;
        } else {
            self.gone.full = (self.gone.forgotten, self.capacity);
        }
    }

    /// The blocks that [`recall`](Self::recall) would have to read for this date.
    pub(super) fn unread(&self, date: Timestamp) -> impl Iterator<Item = usize> {
        let is_needed = move |block: &Block| {
            block.seen.is_none()
                && date > self.gone.forgotten
                && (block.first..=block.last).contains(&date)
        };
        (0..self.blocks.len()).filter(move |at| is_needed(&self.blocks[*at]))
    }

    pub(super) fn read(&mut self, at: usize, log: &dyn Log, key: &ChainKey) {
        self.blocks[at].seen = self.blocks[at].read(&self.hasher, log, key);
    }

    pub(super) fn recall(&mut self, used: Use<'_>, log: &dyn Log, key: &ChainKey) -> Recalled {
        if self.capacity == 0 || self.blocks.is_empty() || used.timestamp <= self.gone.forgotten {
            return Recalled::Unknown;
        }
        for at in Vec::from_iter(self.unread(used.timestamp)) {
            self.read(at, log, key);
        }
        let spans_it = |block: &&Block| (block.first..=block.last).contains(&used.timestamp);
        let copies = [FirstCopy::Delivered, FirstCopy::Rejected]
            .map(|first| (first, fingerprint(&self.hasher, used, first)));
        for block in self.blocks.iter().filter(spans_it) {
            let Some(seen) = &block.seen else { return Recalled::Unknown };
            if let Some((first, _)) = copies.iter().find(|(_, copy)| seen.contains(copy)) {
                return Recalled::Used(*first);
            }
        }
        Recalled::Fresh
    }
}

impl Block {
    fn after(position: Position) -> Self {
        let (first, last) = (Timestamp(0), Timestamp(0));
        Self { from: position, to: position, messages: 0, first, last, seen: Some(BTreeSet::new()) }
    }

    /// `None` unless the log has these very records, and all of them.
    fn read(&self, hasher: &RandomState, log: &dyn Log, key: &ChainKey) -> Option<BTreeSet<u64>> {
        let (mut seen, mut has_gap) = (BTreeSet::new(), false);
        let end = self.from.follow_until(log, key, self.to.head.records, |_, record, _| {
            match record {
                Some(record) => {
                    spent(record, |used, first| _ = seen.insert(fingerprint(hasher, used, first)))
                }
                None => has_gap = true,
            }
            Ok(())
        });
        let end =
            end.inspect_err(|error| tracing::warn!("old nonces cannot be looked up: {error}"));
        (end.ok()? == self.to && !has_gap).then_some(seen)
    }
}

/// The hash has a secret key, so nobody can aim at another's message.
fn fingerprint(hasher: &RandomState, used: Use<'_>, first: FirstCopy) -> u64 {
    let hash = hasher.hash_one((used.sender, used.nonce, used.timestamp.0));
    hash << 1 | u64::from(first == FirstCopy::Rejected)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_date_that_these_limits_would_have_kept_has_the_log_read_again() {
        let gone =
            Gone { forgotten: Timestamp(90), unlogged: Timestamp(20), full: (Timestamp(60), 5) };
        let asks = |capacity, window, date| {
            let blocks = Blocks {
                gone,
                capacity,
                window: Duration::from_millis(window),
                ..Blocks::default()
            };
            blocks.forgot_needlessly(Timestamp(date), Timestamp(100))
        };
        assert!(asks(5, 100, 61) && asks(5, 10, 90) && asks(6, 100, 21));
        assert!(!(asks(5, 100, 60) || asks(5, 10, 89) || asks(6, 100, 20) || asks(6, 100, 91)));
    }

    #[test]
    fn a_block_with_no_message_yet_is_read_back() {
        let (mut blocks, mut file) = (Blocks::default(), Vec::new());
        blocks.set_limits(1, Duration::ZERO);
        blocks.restart(Position::default(), Timestamp(7));
        blocks.write(&mut file);
        assert_eq!(SavedBlock::parse(&file).map(|line| line.gone.forgotten), Some(Timestamp(7)));
    }
}
