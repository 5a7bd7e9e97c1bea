//! Checks that a log's gaps are those that its keeper has signed.

use std::ops::Range;

use handseal_audit::{
    Finding,
    records::prune::{Cut, Shape},
};

use crate::parts::Parts;

/// The pass over gaps. Anybody can put one in the place of a record that they want to hide.
pub(crate) struct Cuts {
    /// The positions of the records that are all there.
    pub(crate) own: Range<u64>,
    /// The parts' shapes that no record has named so far.
    unsigned: Vec<Shape>,
    findings: Vec<Finding>,
}

impl Cuts {
    pub(crate) fn new(parts: &Parts<'_>) -> Self {
        Self { own: parts.records(), unsigned: parts.shapes(), findings: parts.findings.clone() }
    }

    pub(crate) fn push_gap(&mut self, records: &Range<u64>) {
        if records.start < self.own.end && records.end > self.own.start {
            let what = format_args!(
                "the records up to {} were replaced by their hashes, which no prune does here",
                records.end - 1
            );
            self.findings.push(Finding::fail("gap_unsigned", records.start, what));
        }
    }

    pub(crate) fn push(&mut self, cut: &Cut) {
        self.unsigned.retain(|shape| *shape != cut.log && Some(*shape) != cut.archive);
    }

    /// Whether a gap is not the keeper's, once the whole log has been read.
    pub(crate) fn hide_records(&self) -> bool {
        !self.unsigned.is_empty() || self.findings.iter().any(|it| it.issue == "gap_unsigned")
    }

    pub(crate) fn finish(mut self) -> Vec<Finding> {
        self.findings.extend(self.unsigned.iter().map(|shape| {
            let what = "the log has no record of the prune that would have left the part that starts here, so records may have been hidden. An archive that verifies alone may instead be from before a restore of the log";
            Finding::fail("gap_unsigned", shape.start, what)
        }));
        self.findings
    }
}
