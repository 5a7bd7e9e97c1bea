//! The two records of a prune. The first fixes what has to be carried over, and the second names
//! the lines that were.

use std::{ops::RangeInclusive, time::Duration};

use handseal_core::{Digest, Timestamp};
use handseal_identity::Hasher;
use serde::{Deserialize, Serialize};

use super::action;
use crate::{Event, Gap, LogLine, Record};

/// A prune leaves at least this much, which is also the widest window for a message's date.
pub const MIN_AGE: Duration = Duration::from_secs(86_400);
const VERSION: u32 = 1;

/// The detail of a [`PRUNE`](action::PRUNE) record. It holds from its place on, whether or not the
/// records were then taken out. The default is that of a log that was never pruned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prune {
    v: u32,
    /// The records before this position go.
    pub records: u64,
    /// The time that was asked for.
    pub before: Timestamp,
    /// The latest time among those records. Whatever was signed with a later date is carried over.
    pub floor: Timestamp,
}

impl Prune {
    /// One that takes out so many records.
    pub fn new(records: u64, before: Timestamp, floor: Timestamp) -> Self {
        Self { v: VERSION, records, before, floor }
    }

    /// `None` for any other record, and for one of another version.
    pub fn read(record: &Record<'_>) -> Option<Self> {
        let detail: Self = (record.action == action::PRUNE).then(|| record.detail().ok())??;
        (detail.v == VERSION).then_some(detail)
    }

    /// The event to append to the log.
    pub fn event(&self) -> Event<'_, Self> {
        Event::new(action::PRUNE, self)
    }

    /// What holds after this one and a `later` one.
    pub fn and(self, later: Self) -> Self {
        Self::new(self.records.max(later.records), later.before, self.floor.max(later.floor))
    }

    /// The dates of which the log may have forgotten a message or a request.
    pub fn forgotten(&self) -> Option<RangeInclusive<Timestamp>> {
        (self.records > 0).then_some(Timestamp(0)..=self.floor)
    }

    /// Whether a handoff request with this date can no longer be logged. A prune on a fast clock
    /// bars only the dates that it has really forgotten.
    pub fn bars(&self, date: Timestamp, now: Timestamp) -> bool {
        self.forgotten().is_some_and(|dates| dates.contains(&date))
            || date < self.before && self.before.after(MIN_AGE) <= now
    }
}

/// The detail of a [`CUT`](action::CUT) record. Anybody can work out a gap, so a log with gaps
/// counts only if it has one of these shapes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cut {
    v: u32,
    /// The log after the prune.
    pub log: Shape,
    /// The archive, or `None` if the records were discarded.
    pub archive: Option<Shape>,
}

impl Cut {
    /// One with these shapes.
    pub fn new(log: Shape, archive: Option<Shape>) -> Self {
        Self { v: VERSION, log, archive }
    }

    /// `None` for any other record, and for one of another version.
    pub fn read(record: &Record<'_>) -> Option<Self> {
        let detail: Self = (record.action == action::CUT).then(|| record.detail().ok())??;
        (detail.v == VERSION).then_some(detail)
    }

    /// The event to append to the log.
    pub fn event(&self) -> Event<'_, Self> {
        Event::new(action::CUT, self)
    }
}

/// Which records a pruned log or an archive has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// The position of its first own record.
    pub start: u64,
    /// In an archive, the position after its last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<u64>,
    /// The hash of its gap lines, each with its line feed.
    pub gaps: Digest,
}

impl Shape {
    /// That of a log whose lines outside `start` and `end` are these.
    pub fn new<'a>(
        start: u64,
        end: Option<u64>,
        lines: impl IntoIterator<Item = &'a LogLine>,
    ) -> Self {
        let mut gaps = Hasher::default();
        for line in lines.into_iter().filter(|line| Gap::parse(&line.bytes).is_some()) {
            gaps.update(&line.bytes);
            gaps.update(b"\n");
        }
        Self { start, end, gaps: gaps.finish() }
    }
}
