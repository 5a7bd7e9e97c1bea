//! Verifies the events that name an agent.

use std::collections::HashSet;

use handseal_audit::{EventCounts, Finding, records::event::LoggedEvent};
use handseal_core::AgentId;
use handseal_identity::{Fault, Keyring, PublicKey};

use crate::{messages::finding, rules::short_hash};

#[derive(Default)]
pub(crate) struct Events {
    pub(crate) counts: EventCounts,
    pub(crate) issues: Vec<Finding>,
    seen: HashSet<[u8; 12]>,
}

impl Events {
    /// Returns whether the event is signed, and that holds. `vouch` has the last word on the signer.
    pub(crate) fn judge(
        &mut self,
        at: u64,
        event: &LoggedEvent,
        keys: &Keyring,
        vouch: impl FnOnce(&AgentId, PublicKey) -> Result<(), String>,
    ) -> bool {
        let Some(signed) = &event.signed else {
            self.counts.unsigned += 1;
            return false;
        };
        let malformed =
            |cause: &dyn std::fmt::Display| Finding::fail("malformed_record", at, cause);
        let judged = signed.as_ref().map_err(|cause| malformed(cause)).and_then(|signed| {
            let agent = AgentId::exact(&event.agent).map_err(|cause| malformed(&cause))?;
            signed.verify(&agent, keys).map_err(|fault| match fault {
                Fault::BadSignature => {
                    Finding::fail(fault.issue(), at, "the signature does not match the event")
                }
                fault => finding(at, &fault),
            })?;
            // With the time, because a nonce is free again once its event has been pruned.
            if !self.seen.insert(short_hash(&format!("{agent}:{}:{}", signed.nonce, signed.time.0)))
            {
                return Err(Finding::fail("duplicate_nonce", at, "this event was already logged"));
            }
            vouch(&agent, signed.public_key)
                .map_err(|cause| Finding::fail("unknown_key", at, cause))
        });
        self.counts.signed += 1;
        judged.map_err(|finding| self.issues.push(finding)).is_ok()
    }
}
