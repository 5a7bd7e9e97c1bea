//! Picks out the logged cosignatures that date a record best.

use std::collections::HashSet;

use handseal_audit::{
    Checkpoint, Earlier, Record,
    records::witness::{WitnessEvent, WitnessRecord},
};

/// Finds, for each witness, its first cosignature that covers the first `records` records.
pub(crate) struct FirstCosigned {
    records: u64,
    signers: HashSet<[u8; 4]>,
}

impl FirstCosigned {
    pub(crate) fn covering(records: u64) -> Self {
        Self { records, signers: HashSet::new() }
    }

    /// Takes the log's next record, and gives its checkpoint if that has such a cosignature.
    pub(crate) fn take(&mut self, record: &Record<'_>) -> Option<Checkpoint> {
        let WitnessEvent::Cosigned(Earlier { checkpoint, .. }) =
            WitnessRecord::read(record)?.ok()?
        else {
            return None;
        };
        let known = self.signers.len();
        self.signers.extend(checkpoint.signers().filter(|_| checkpoint.size() >= self.records));
        (self.signers.len() > known).then_some(checkpoint)
    }
}
