//! Counting by a key that a stranger can choose, in bounded memory.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use handseal_core::Timestamp;

use crate::text::Records;

/// Enough for every pair among a hundred agents, in both kinds of traffic.
const MAX_KEYS: usize = 20_000;
/// The most runs of records that are kept for one key.
const MAX_RUNS: usize = 12;

pub(crate) struct Tally<K> {
    rows: BTreeMap<K, Sum>,
    /// Also counts what came when there was no room for its key.
    total: u64,
}

#[derive(Default)]
pub(crate) struct Sum {
    pub(crate) count: u64,
    pub(crate) last_record: u64,
    pub(crate) last_time: Timestamp,
    first_runs: Vec<Range<u64>>,
    later_records: u64,
}

impl Sum {
    fn add(&mut self, count: u64, record: u64, time: Timestamp) {
        (self.count, self.last_record, self.last_time) = (self.count + count, record, time);
        let has_room = self.first_runs.len() < MAX_RUNS;
        match self.first_runs.last_mut() {
            Some(run) if run.end == record => run.end += 1,
            _ if has_room => self.first_runs.push(record..record.saturating_add(1)),
            _ => self.later_records += 1,
        }
    }

    pub(crate) fn records(&self) -> Records {
        Records { shown: self.first_runs.iter().cloned().collect(), left_out: self.later_records }
    }
}

/// Rows, the most frequent first.
pub(crate) struct Ranked<K> {
    pub(crate) rows: Vec<(K, Sum)>,
    pub(crate) total: u64,
}

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), total: 0 }
    }
}

impl<K: Ord> Tally<K> {
    pub(crate) fn add(&mut self, key: K, last_record: u64, last_time: Timestamp) {
        self.add_many(key, 1, last_record, last_time);
    }

    pub(crate) fn add_many(&mut self, key: K, count: u64, last_record: u64, last_time: Timestamp) {
        self.total += count;
        if let Some(sum) = self.rows.get_mut(&key) {
            sum.add(count, last_record, last_time);
        } else if count > 0 && self.rows.len() < MAX_KEYS {
            self.rows.entry(key).or_default().add(count, last_record, last_time);
        }
    }

    /// Joins two tallies that have no key in common.
    pub(crate) fn merged(mut self, mut other: Self) -> Self {
        self.rows.append(&mut other.rows);
        Self { total: self.total + other.total, ..self }
    }

    pub(crate) fn ranked(self) -> Ranked<K> {
        let mut rows = Vec::from_iter(self.rows);
        rows.sort_by_key(|(_, sum)| Reverse(sum.count));
        Ranked { rows, total: self.total }
    }
}

impl<K> Ranked<K> {
    pub(crate) fn top(mut self, rows: usize) -> Self {
        self.rows.truncate(rows);
        self
    }

    /// How many of the total are in no row.
    pub(crate) fn left_out(&self) -> u64 {
        self.total - self.rows.iter().map(|(_, sum)| sum.count).sum::<u64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_keys_is_counted_and_not_kept() {
        let mut tally = Tally::default();
        (0..MAX_KEYS + 5).chain([7]).for_each(|key| tally.add(key, 0, Timestamp(0)));
        let ranked = tally.ranked();
        assert_eq!((ranked.rows.len(), ranked.left_out()), (MAX_KEYS, 5));
        assert_eq!((ranked.rows[0].0, ranked.rows[0].1.count), (7, 2));
    }
}
