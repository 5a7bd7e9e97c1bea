//! Positions in a log, kept as ranges.

use std::{fmt, ops::Range};

use serde::Serialize;

/// A set of records. It serialises as the first and last of each run, as in `[[4,6],[9,9]]`, and
/// displays as `4-6, 9`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct RecordSet(Vec<(u64, u64)>);

impl RecordSet {
    /// Whether it has no record.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many records it has.
    pub fn count(&self) -> u64 {
        self.ranges().map(|run| run.end - run.start).sum()
    }

    /// Whether it has the record at this position.
    pub fn contains(&self, record: u64) -> bool {
        let run = self.0.get(self.0.partition_point(|(_, last)| *last < record));
        run.is_some_and(|(first, _)| *first <= record)
    }

    /// Its runs, in order. No two touch.
    pub fn ranges(&self) -> impl ExactSizeIterator<Item = Range<u64>> {
        self.0.iter().map(|(first, last)| *first..last + 1)
    }
}

impl FromIterator<Range<u64>> for RecordSet {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let ranges = ranges.into_iter().filter(|range| !range.is_empty());
        let mut runs = Vec::from_iter(ranges.map(|range| (range.start, range.end - 1)));
        runs.sort_unstable();
        runs.dedup_by(|(first, last), (_, reached)| {
            let touches = *first <= *reached + 1;
            if touches {
                *reached = *last.max(reached);
            }
            touches
        });
        Self(runs)
    }
}

impl FromIterator<u64> for RecordSet {
    fn from_iter<I: IntoIterator<Item = u64>>(records: I) -> Self {
        records.into_iter().map(|record| record..record.saturating_add(1)).collect()
    }
}

impl fmt::Display for RecordSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, (first, last)) in self.0.iter().enumerate() {
            write!(f, "{}{first}", if at == 0 { "" } else { ", " })?;
            if last != first {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_that_touch_or_overlap_become_one() {
        let set = RecordSet::from_iter([9..10, 5..6, 2..7, 7..8, 12..12]);
        assert_eq!((set.to_string(), set.count()), ("2-7, 9".into(), 7));
        assert_eq!(Vec::from_iter((0..13).filter(|at| set.contains(*at))), [2, 3, 4, 5, 6, 7, 9]);
    }
}
