//! Follows the chain through a log, and reports where it breaks.

use std::ops::Range;

use handseal_audit::{Break, ChainLink, Finding, Integrity, IntegrityPass};

/// The integrity pass: every line is a record, in its place, under the chain key.
#[derive(Default)]
pub(crate) struct Chain {
    integrity: Integrity,
    records: u64,
    /// The first of the lines, up to the last one read, that are all broken in this way.
    run: Option<(u64, Break)>,
    /// The lines that the earlier runs put in doubt.
    broken: Vec<Range<u64>>,
    pub(crate) findings: Vec<Finding>,
}

impl Chain {
    pub(crate) fn records(&self) -> u64 {
        self.records
    }

    /// Takes the line that ends before position `end`.
    pub(crate) fn push(&mut self, link: &ChainLink, end: u64) {
        let broken = self.integrity.push(link).err();
        if self.run.as_ref().map(|(_, cause)| cause) != broken.as_ref() {
            self.end_run();
            self.run = broken.map(|cause| (self.records, cause));
        }
        self.records = end;
    }

    /// The lines that break the chain, and both ends of each link that does not hold.
    pub(crate) fn broken(&self) -> impl Iterator<Item = Range<u64>> {
        self.broken.iter().cloned().chain(self.current_run())
    }

    fn current_run(&self) -> Option<Range<u64>> {
        let (first, cause) = self.run.as_ref()?;
        Some(first.saturating_sub((*cause == Break::Link).into())..self.records)
    }

    fn end_run(&mut self) {
        self.broken.extend(self.current_run());
        let (first, last, cause) = match self.run.take() {
            None => return,
            // A link holds the hash of the line before, so that is the one which differs.
            Some((first @ 1.., Break::Link)) => {
                let cause = "it was changed or replaced: the next record links to other bytes";
                (first - 1, self.records - 2, cause.into())
            }
            Some((first, cause)) => (first, self.records - 1, cause.to_string()),
        };
        let message = match last {
            last if last == first => cause,
            last => format!("{cause}; the same goes for each record up to {last}"),
        };
        // Before whatever else was found there, which is likely to follow from it.
        let place =
            self.findings.iter().rposition(|earlier| earlier.record < first).map_or(0, |at| at + 1);
        self.findings.insert(place, Finding::fail("chain_broken", first, message));
    }

    pub(crate) fn finish(mut self, torn_bytes: u64) -> IntegrityPass {
        if self.run.take_if(|run| *run == (0, Break::Mac)).is_some() {
            let message = "no record's MAC matches: this is the wrong chain key, or the whole log was rewritten without it";
            self.findings.push(Finding::fail("chain_broken", 0, message));
        }
        self.end_run();
        if torn_bytes > 0 {
            let message = format!(
                "the log ends in {torn_bytes} bytes of an unfinished write, as a crash leaves; the next writer sets them aside"
            );
            self.findings.push(Finding::warn("torn_tail", self.records, message));
        }
        IntegrityPass::new(self.records, self.findings)
    }
}
