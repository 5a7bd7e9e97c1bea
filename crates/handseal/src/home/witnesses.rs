//! The witnesses of a home's log.

use std::time::Duration;

use handseal_flow::{Polling, WitnessTransport, WitnessUrl};
use handseal_ledger::Evidence;

use crate::{Checkpoint, Error, Home, Witness, WitnessKey};

const TICK: Duration = Duration::from_secs(1);
/// The list is read this often, for what other processes have added or heard.
const TICKS_PER_READING: u64 = 10;
const TICKS_PER_REQUEST: u64 = 60;

impl Home {
    /// Lets [`checkpoint`](Self::checkpoint), [`export`](Self::export) and [`prove`](Self::prove)
    /// gather cosignatures, in this home and its clones. `handseal-server` has `WitnessHttp` for this.
    pub fn reach_witnesses(&self, transport: impl WitnessTransport + 'static) {
        self.checker.evidence().reach_witnesses(transport);
    }

    /// The vkey that a witness's operator needs. Its name is the log's origin.
    pub fn vkey(&self) -> Result<String, Error> {
        self.with_log_key(Evidence::vkey)
    }

    /// Each witness, and where it stands. Asks none of them.
    pub fn witnesses(&self) -> Result<Vec<Witness>, Error> {
        Ok(self.checker.evidence().witnesses()?)
    }

    /// Adds a witness for every home that shares the log, or gives one a new name or URL, and then
    /// asks it to cosign. Returns false if the log had it already.
    pub fn add_witness(&self, vkey: &WitnessKey, url: &WitnessUrl) -> Result<bool, Error> {
        // A home that cannot sign checkpoints adds none.
        self.vkey()?;
        let is_new = self.checker.evidence().add_witness(vkey, &url.to_string())?;
        self.checkpoint().map(|_| is_new)
    }

    /// Removes the witness with this vkey or name. What it has cosigned stays in the log.
    pub fn remove_witness(&self, named: &str) -> Result<WitnessKey, Error> {
        Ok(self.checker.evidence().remove_witness(named)?)
    }

    /// A `proof` from this home, with what shows that the log extends `kept`.
    pub fn link_proof(&self, proof: &str, kept: &Checkpoint) -> Result<String, Error> {
        Ok(self.checker.evidence().link_proof(proof, kept)?)
    }

    /// Gathers cosignatures in the background, about once a minute, until the result is dropped.
    pub fn poll_witnesses(&self) -> Result<Polling, Error> {
        let (evidence, mut due) = (self.checker.evidence(), 0);
        Ok(Polling::every(TICK, move |round| {
            // A log that cannot be read is reported by whoever needs it.
            let has_witnesses = || evidence.witnesses().is_ok_and(|all| !all.is_empty());
            if round % TICKS_PER_READING == 1 && has_witnesses() && round >= due {
                due = round + TICKS_PER_REQUEST;
                if let Err(error) = evidence.checkpoint() {
                    tracing::warn!("the witnesses were not asked: {error}");
                }
            }
        })?)
    }
}
