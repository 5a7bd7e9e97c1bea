//! What the log says of its witnesses.

use handseal_audit::{Existed, WitnessKey, records::witness::WitnessEvent};
use handseal_core::Timestamp;
use handseal_identity::PublicKey;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct WitnessLog {
    pub(crate) all: Vec<LoggedWitness>,
    /// The latest run of records that only hold cosignatures, as its start and end.
    run: (u64, u64),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct LoggedWitness {
    pub(crate) vkey: WitnessKey,
    pub(crate) url: String,
    /// The position and time of the record that added it.
    pub(crate) added: (u64, Timestamp),
    /// The largest checkpoint whose cosignature is in the log.
    pub(crate) cosigned: Option<Existed>,
    /// The position, time and message of its latest alarm.
    pub(crate) fork: Option<(u64, Timestamp, String)>,
}

impl WitnessLog {
    /// Whether it has no witness and no cosignature.
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn get(&self, public: PublicKey) -> Option<&LoggedWitness> {
        self.all.iter().find(|known| known.vkey.public() == public)
    }

    /// How many of the first `size` records are left without the cosignatures that end them. Logging
    /// a cosignature of only those would make an idle log grow.
    pub(crate) fn substance(&self, size: u64) -> u64 {
        if (self.run.0..=self.run.1).contains(&size) { self.run.0 } else { size }
    }

    /// Takes the record at position `at`.
    pub(crate) fn take(&mut self, at: u64, time: Timestamp, event: WitnessEvent) {
        match event {
            WitnessEvent::Added { vkey, url } => {
                let cosigned = self.remove(&vkey).and_then(|known| known.cosigned);
                self.all.push(LoggedWitness { vkey, url, added: (at, time), cosigned, fork: None });
            }
            WitnessEvent::Removed { vkey } => drop(self.remove(&vkey)),
            WitnessEvent::Fork { vkey, message, .. } => {
                if let Some(known) = self.all.iter_mut().find(|known| known.vkey == vkey) {
                    known.fork = Some((at, time, message));
                }
            }
            WitnessEvent::Cosigned(earlier) => {
                self.run = (if self.run.1 == at { self.run.0 } else { at }, at + 1);
                let records = earlier.checkpoint.size();
                for known in self.all.iter_mut().filter(|known| known.size() < records) {
                    let by = known.vkey.claimed_at(&earlier.checkpoint);
                    known.cosigned = by.map(|by| Existed { records, by }).or(known.cosigned);
                }
            }
        }
    }

    fn remove(&mut self, vkey: &WitnessKey) -> Option<LoggedWitness> {
        self.all.extract_if(.., |known| known.vkey.public() == vkey.public()).next()
    }
}

impl LoggedWitness {
    pub(crate) fn size(&self) -> u64 {
        self.cosigned.map_or(0, |cosigned| cosigned.records)
    }
}
