//! The records by which a log goes on after records were lost, and what they bar from then on.

use std::{collections::BTreeMap, time::Duration};

use handseal_core::{Digest, Timestamp};
use serde::{Deserialize, Serialize};

use super::action;
use crate::{Malformed, Record};

/// Dates are merged into at most this many spans, so that their record stays small.
const MAX_SPANS: usize = 8;
/// Gaps within this of the present are about equally near.
const NEAR: Duration = Duration::from_secs(300);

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
/// The gaps that are kept open are the widest for their distance from the present. So dates from a
/// fast clock do not close the time until then.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spans(Vec<(Timestamp, Timestamp)>);

impl Spans {
    /// The first and last date of each.
    pub fn iter(&self) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        self.0.iter().copied()
    }

    /// Adds spans, each as its first and last date.
    pub fn add(&mut self, more: impl IntoIterator<Item = (Timestamp, Timestamp)>, now: Timestamp) {
        let spans = &mut self.0;
        let worth = |spans: &[(Timestamp, Timestamp)], at: usize| {
            let (from, to) = (spans[at - 1].1, spans[at].0.max(spans[at - 1].1));
            let distance = now.distance(now.clamp(from, to)) + NEAR;
            from.distance(to).div_duration_f64(distance)
        };
        for span in more {
            spans.insert(spans.partition_point(|earlier| *earlier < span), span);
            while let Some(at) =
                (1..spans.len()).min_by(|a, b| worth(spans, *a).total_cmp(&worth(spans, *b)))
                && (spans[at].0 <= spans[at - 1].1 || spans.len() > MAX_SPANS)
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
        spans.add(dates().map(|date| (date, date)), Timestamp(0));
        let holds = |date| spans.iter().any(|(first, last)| (first..=last).contains(&date));
        assert!(spans.0.len() <= MAX_SPANS && dates().all(holds) && !holds(Timestamp(500)));
    }
}
