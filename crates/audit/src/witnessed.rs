//! What witnesses' cosignatures show about a log: by when its records existed.

use handseal_core::Timestamp;
use serde::{Deserialize, Serialize};

use crate::WitnessKey;

/// Steps in a timeline: in a year of cosignatures, about one a day. A proof has a record's own time.
const MAX_STEPS: usize = 500;

/// What the witnesses that a verifier was given have cosigned.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Witnessed {
    /// The name under which they know the log. One that is rewritten from record 0 has another.
    pub origin: String,
    /// Whether it is one that the auditor gave, or that of a checkpoint which the auditor kept.
    pub origin_checked: bool,
    /// How many witnesses had to cosign.
    pub quorum: usize,
    /// How many records, from the first, that many have cosigned.
    pub records: u64,
    /// Each witness, once.
    pub cosigners: Vec<Cosigner>,
    /// By when that many had seen each record.
    pub times: Timeline,
}

/// One witness, and its cosignature that covers the most records.
#[derive(Clone, Debug, Serialize)]
pub struct Cosigner {
    /// Its key.
    pub vkey: WitnessKey,
    /// `None` if the evidence has no cosignature by it.
    pub latest: Option<Existed>,
}

/// The first `records` records existed by the time `by`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Existed {
    /// How many records, from the first.
    pub records: u64,
    /// The time by witnesses' clocks, in whole seconds.
    pub by: Timestamp,
}

/// Steps that rise in both records and time. There are at most 500: where steps were left out,
/// records have the time of the next, which is later and so still true.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Timeline(Vec<Existed>);

impl Timeline {
    /// The steps, in order.
    pub fn steps(&self) -> &[Existed] {
        &self.0
    }

    /// By when the record at this position existed, if a step covers it.
    pub fn existed_by(&self, record: u64) -> Option<Timestamp> {
        self.0.get(self.0.partition_point(|step| step.records <= record)).map(|step| step.by)
    }

    /// Adds a step, unless another says as much.
    pub fn insert(&mut self, new: Existed) {
        let Some(last) = new.records.checked_sub(1) else { return };
        if self.existed_by(last).is_some_and(|by| by <= new.by) {
            return;
        }
        let end = self.0.partition_point(|step| step.records <= new.records);
        let start = self.0[..end].partition_point(|step| step.by < new.by);
        self.0.splice(start..end, [new]);
        self.thin(MAX_STEPS);
    }

    /// Leaves out the steps that lie closest in time, until there are `most`. The first and last stay.
    pub fn thin(&mut self, most: usize) {
        while self.0.len() > most.max(2) {
            let span = |at: &usize| self.0[at + 1].by.0 - self.0[at - 1].by.0;
            self.0.remove((1..self.0.len() - 1).min_by_key(span).unwrap_or(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timeline(steps: impl IntoIterator<Item = (u64, u64)>) -> Timeline {
        let mut timeline = Timeline::default();
        for (records, by) in steps {
            timeline.insert(Existed { records, by: Timestamp(by) });
        }
        timeline
    }

    #[test]
    fn a_record_has_the_earliest_time_that_covers_it_in_any_order() {
        let found = timeline([(9, 50), (3, 40), (5, 30), (9, 60), (2, 10), (0, 1)]);
        assert_eq!(found, timeline([(2, 10), (5, 30), (9, 50)]));
        let times = [1, 2, 4, 5, 8, 9].map(|record| found.existed_by(record).map(|by| by.0));
        assert_eq!(times, [Some(10), Some(30), Some(30), Some(50), Some(50), None]);
    }

    #[test]
    fn a_long_timeline_is_bounded_even_and_never_too_early() {
        let found = timeline((1..=5000).map(|step| (step, step)));
        assert_eq!(found.steps().len(), MAX_STEPS);
        for record in 0..5000 {
            let by = found.existed_by(record).unwrap().0;
            assert!((record + 1..record + 25).contains(&by), "{record}: {by}");
        }
    }
}
