//! By when witnesses had seen the records, in few enough rows for a page.

use handseal_audit::{RecordSet, Witnessed};
use handseal_core::Timestamp;

use crate::text::Records;

const MAX_SPANS: usize = 24;

/// Records that the quorum had seen by one time. With fewer rows the times are later, and still true.
pub(crate) fn spans(witnessed: &Witnessed) -> Vec<(Records, Timestamp)> {
    let (mut times, mut start) = (witnessed.times.clone(), 0);
    times.thin(MAX_SPANS);
    let spans = times.steps().iter().map(|step| {
        let records = std::mem::replace(&mut start, step.records)..step.records;
        (Records::of(&RecordSet::from_iter([records])), step.by)
    });
    spans.collect()
}
