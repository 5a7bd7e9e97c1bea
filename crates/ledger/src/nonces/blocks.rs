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

/// Invariant: each message that was ever accepted is in a block, or is dated `forgotten` or earlier.
#[derive(Default)]
pub(super) struct Blocks {
    /// The oldest first. The last is still open.
    blocks: VecDeque<Block>,
    forgotten: Timestamp,
    /// How many messages they are to cover. With 0, nothing is recalled.
    capacity: u64,
    window: Duration,
    hasher: RandomState,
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
    forgotten: Timestamp,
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
        (self.blocks, self.forgotten) = ([Block::after(position)].into(), forgotten);
    }

    /// The same from what [`write`](Self::write) gave, if it gave anything.
    pub(super) fn load(&mut self, lines: Vec<SavedBlock>) -> bool {
        let Some(forgotten) = lines.first().map(|line| line.forgotten) else { return false };
        self.forget(forgotten);
        self.blocks = lines.into_iter().map(|line| line.block).collect();
        true
    }

    pub(super) fn write(&self, file: &mut Vec<u8>) {
        for block in self.blocks.iter().filter(|_| self.capacity > 0) {
            let line = SavedBlock {
                v: VERSION,
                forgotten: self.forgotten,
                block: Block { seen: None, ..*block },
            };
            serde_json::to_writer(&mut *file, &line).expect("a block is numbers and digests");
            file.push(b'\n');
        }
    }

    pub(super) fn len(&self) -> usize {
        self.blocks.len()
    }

    /// For a message that was accepted, and is in no block.
    pub(super) fn forget(&mut self, date: Timestamp) {
        self.forgotten = self.forgotten.max(date);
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
            if (later < self.capacity || self.capacity > 0 && block.last > now)
                && kept.len() < MAX_BLOCKS
                && block.last.after(self.window) >= now
            {
                later = later.saturating_add(block.messages);
                kept.push_front(block);
            } else {
                self.forget(block.last);
            }
        }
        self.blocks = kept;
    }

    /// The blocks that [`recall`](Self::recall) would have to read for this date.
    pub(super) fn unread(&self, date: Timestamp) -> impl Iterator<Item = usize> {
        let is_needed = move |block: &Block| {
            block.seen.is_none()
                && date > self.forgotten
                && (block.first..=block.last).contains(&date)
        };
        (0..self.blocks.len()).filter(move |at| is_needed(&self.blocks[*at]))
    }

    pub(super) fn read(&mut self, at: usize, log: &dyn Log, key: &ChainKey) {
        self.blocks[at].seen = self.blocks[at].read(&self.hasher, log, key);
    }

    pub(super) fn recall(&mut self, used: Use<'_>, log: &dyn Log, key: &ChainKey) -> Recalled {
        if self.capacity == 0 || self.blocks.is_empty() || used.timestamp <= self.forgotten {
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
    fn a_block_with_no_message_yet_is_read_back() {
        let (mut blocks, mut file) = (Blocks::default(), Vec::new());
        blocks.set_limits(1, Duration::ZERO);
        blocks.restart(Position::default(), Timestamp(7));
        blocks.write(&mut file);
        assert_eq!(SavedBlock::parse(&file).map(|line| line.forgotten), Some(Timestamp(7)));
    }
}
