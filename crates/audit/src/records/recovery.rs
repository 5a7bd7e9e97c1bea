//! The records by which a log goes on after records were lost, and what they bar from then on.

use std::collections::BTreeMap;

use handseal_core::{Digest, Timestamp};
use serde::{Deserialize, Serialize};

use super::action;
use crate::{Malformed, Record};

/// Dates are merged into at most this many spans, so that their record stays small.
const MAX_SPANS: usize = 8;

/// The detail of a [`RECOVER`](action::RECOVER) or [`RESTORE`](action::RESTORE) record.
///
/// Lost records may have spent any nonce, so messages of their time are refused by date. Only a
/// log's latest such record counts: it repeats all that still holds of the earlier ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recovery {
    /// What had happened.
    pub cause: String,
    /// The name under which a broken log was set aside.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_in: Option<String>,
    /// By key id, or zeros for every key: all that is dated up to this is refused.
    pub floors: BTreeMap<Digest, Timestamp>,
    /// The dates of messages that are known to have been accepted. These are refused too.
    #[serde(default)]
    pub barred: Spans,
    /// Rises each time that somebody runs `recover`, which tells other writers to go on.
    #[serde(default)]
    pub generation: u64,
}

impl Recovery {
    /// `None` if the record is about something else.
    pub fn read(record: &Record<'_>) -> Option<Result<Self, Malformed>> {
        [action::RECOVER, action::RESTORE].contains(&&*record.action).then(|| record.detail())
    }

    /// The latest of its floors.
    pub fn highest_floor(&self) -> Timestamp {
        self.floors.values().copied().max().unwrap_or_default()
    }
}

/// The detail of a [`STORE`](action::STORE) record.
#[derive(Debug, Serialize, Deserialize)]
pub struct StoreInstance {
    /// Changes when the database is restored, copied or failed over.
    pub instance: String,
}

/// A few spans of time, in order, that together hold every date that was added.
///
/// The widest gaps are kept open. So dates from a clock that was a year fast do not close the year.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spans(Vec<(Timestamp, Timestamp)>);

impl Spans {
    /// The first and last date of each.
    pub fn iter(&self) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        self.0.iter().copied()
    }
}

impl Extend<(Timestamp, Timestamp)> for Spans {
    fn extend<I: IntoIterator<Item = (Timestamp, Timestamp)>>(&mut self, more: I) {
        let spans = &mut self.0;
        for span in more {
            spans.insert(spans.partition_point(|earlier| *earlier < span), span);
            let gap = |spans: &[(Timestamp, Timestamp)], at: usize| {
                spans[at].0.0.saturating_sub(spans[at - 1].1.0)
            };
            while let Some(at) = (1..spans.len()).min_by_key(|at| gap(spans, *at))
                && (gap(spans, at) == 0 || spans.len() > MAX_SPANS)
            {
                let (_, last) = spans.remove(at);
                spans[at - 1].1 = spans[at - 1].1.max(last);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_date_stays_covered_and_a_wide_gap_stays_open() {
        let dates = || (0..100).flat_map(|n| [n * 7 % 100, 1_000_000 + n]).map(Timestamp);
        let mut spans = Spans::default();
        spans.extend(dates().map(|date| (date, date)));
        let holds = |date| spans.iter().any(|(first, last)| (first..=last).contains(&date));
        assert!(spans.0.len() <= MAX_SPANS && dates().all(holds) && !holds(Timestamp(500)));
    }
}
