//! The log's witnesses: who they are, and where each stands.

mod exchange;
pub(crate) mod first;
mod gather;
pub(crate) mod logged;
mod proofs;
mod status;
pub(crate) mod transport;
pub(crate) mod witness;

use std::sync::Arc;

use handseal_audit::{MAX_WITNESSES, WitnessKey, log_vkey, records::witness::WitnessEvent};
use handseal_core::lock;

use crate::{Error, Evidence};
use transport::WitnessTransport;
use witness::Witness;

impl Evidence {
    /// From now on, every handle on this log reaches its witnesses through `transport`.
    pub fn reach_witnesses(&self, transport: impl WitnessTransport + 'static) {
        *lock(&self.0.ledger.witness_transport) = Some(Arc::new(transport));
    }

    /// The vkey that a witness needs in order to cosign this log. Its name is the log's origin.
    pub fn vkey(&self) -> Result<String, Error> {
        let checkpoint = self.0.ledger.checkpoint()?;
        let key = self.0.ledger.log_key().ok_or(Error::NoLogKey)?;
        Ok(log_vkey(checkpoint.origin(), key.public()))
    }

    /// Each witness, with the size that it last cosigned. Asks none of them, and changes nothing.
    pub fn witnesses(&self) -> Result<Vec<Witness>, Error> {
        status::read(&self.0.ledger)
    }

    /// The same as this process last read them. It never waits for the store.
    pub fn last_witnesses(&self) -> Vec<Witness> {
        lock(&self.0.ledger.last_witnesses).clone()
    }

    /// Logs that the witness with this key is to be asked at `url`, the prefix of its
    /// `/add-checkpoint`. Returns false if the log says so already.
    pub fn add_witness(&self, vkey: &WitnessKey, url: &str) -> Result<bool, Error> {
        let mut writer = self.0.ledger.begin()?;
        match writer.witnesses().get(vkey.public()) {
            Some(known) if known.vkey == *vkey && known.url == url => return Ok(false),
            None if writer.witnesses().all.len() >= MAX_WITNESSES => {
                return Err(Error::TooManyWitnesses);
            }
            _ => {}
        }
        writer.append_witness(WitnessEvent::Added { vkey: vkey.clone(), url: url.into() })?;
        writer.commit().map(|_| true)
    }

    /// Logs that a witness is no longer to be asked. `named` is its vkey, or its name if no other has that.
    pub fn remove_witness(&self, named: &str) -> Result<WitnessKey, Error> {
        let (mut writer, named) = (self.0.ledger.begin()?, handseal_core::text::trim(named));
        let public = named.parse().ok().as_ref().map(WitnessKey::public);
        let keys = writer.witnesses().all.iter().map(|known| &known.vkey);
        let keys = keys.filter(|key| key.name() == named || Some(key.public()) == public);
        let [vkey] = Vec::from_iter(keys)[..] else {
            return Err(Error::NoWitness(handseal_core::text::clip(named, 80)));
        };
        let vkey = vkey.clone();
        writer.append_witness(WitnessEvent::Removed { vkey: vkey.clone() })?;
        writer.commit().map(|_| vkey)
    }
}
