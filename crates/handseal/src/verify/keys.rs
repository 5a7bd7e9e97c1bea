use std::sync::Arc;

use handseal_audit::{Finding, Malformed};
use handseal_core::Timestamp;
use handseal_identity::{Keyring, Owners, PublicKey};

use crate::ledger::{KeyEvent, KeyLog};

/// The keys in force at each point of the log, on the word of the verifier's own owners.
///
/// The owners that the log records count for nothing here: its keeper could have written them.
pub(super) struct KeysInForce {
    owners: Owners,
    log: KeyLog,
    keyring: Arc<Keyring>,
    signer: Option<PublicKey>,
    none: Keyring,
}

impl KeysInForce {
    pub(super) fn new(owners: Owners) -> Self {
        Self {
            owners,
            log: KeyLog::default(),
            keyring: Arc::default(),
            signer: None,
            none: Keyring::default(),
        }
    }

    pub(super) fn keyring(&self) -> Arc<Keyring> {
        self.keyring.clone()
    }

    /// The keys for a record of this time. An unpinned owner's word ends at the unpinning.
    pub(super) fn at(&self, time: Timestamp) -> &Keyring {
        if self.signer.is_some_and(|signer| self.owners.trusted_at(signer, time)) {
            &self.keyring
        } else {
            &self.none
        }
    }

    pub(super) fn judge(
        &mut self,
        at: u64,
        time: Timestamp,
        event: Result<KeyEvent, Malformed>,
    ) -> Result<(), Finding> {
        let event = event.map_err(|error| Finding::fail("malformed_record", at, error))?;
        let invalid = |_| {
            Finding::fail(
                "registry_invalid",
                at,
                "this change does not lead to a newer registry that its owner signed",
            )
        };
        let Some(registry) = self.log.apply(event).map_err(invalid)? else { return Ok(()) };
        let untrusted = format!(
            "this registry is signed by {}, which is not a trusted owner",
            registry.signer()
        );
        let registry = registry
            .clone()
            .trust_at(&self.owners, time)
            .map_err(|_| Finding::fail("untrusted_owner", at, untrusted))?;
        (self.keyring, self.signer) = (Arc::new(Keyring::new(&registry)), Some(registry.signer()));
        Ok(())
    }
}
