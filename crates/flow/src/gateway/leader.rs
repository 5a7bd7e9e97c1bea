//! The work of the one gateway that leads: checking, logging and storing what conversations need.

use std::sync::Arc;

use handseal_core::lock;
use handseal_gateway::{Mode, Reasons, flow::Conversations};
use handseal_ledger::KeysInForce;
use handseal_store::GatewayState;

use super::{cipher::Cipher, clock_watch::warn_of_jump, shared::Shared};
use crate::Error;

/// The conversations, and the stored state that makes them durable. One gateway of a store has
/// them at a time.
pub(super) struct Leader {
    pub(super) conversations: Conversations,
    pub(super) state: Box<dyn GatewayState>,
    /// The keys that the conversations and their connections were last held to.
    pub(super) keys: Option<Arc<KeysInForce>>,
}

impl Leader {
    /// Carries on from where the last gateway stopped. `None` while another holds the stored state.
    pub(super) fn claim(shared: &Shared, cipher: &Cipher) -> Result<Option<Self>, Error> {
        let checker = &shared.checker;
        let Some(mut state) = checker.store().claim_gateway_state()? else { return Ok(None) };
        let stored = state.load()?.into_iter().filter_map(|(name, sealed)| {
            let opened = cipher.open(&name, sealed);
            if opened.is_none() {
                tracing::warn!("{name:?} in the gateway's state was not written under this chain key, and is ignored");
            }
            Some((name, opened?))
        });
        let conversations = Conversations::new(checker.settings(), checker.clock(), stored);
        if let Some(last) = conversations.last_accepted().filter(|last| *last > checker.now()) {
            warn_of_jump(last, checker.now());
        }
        Ok(Some(Self { conversations, state, keys: None }))
    }

    /// Logs what the conversations have decided, and then stores what they must remember. Returns
    /// whether it has read the log to its end.
    pub(super) fn commit(&mut self, shared: &Shared, cipher: &Cipher) -> Result<bool, Error> {
        let effects = self.conversations.effects();
        let ((checked, checks), (noted, notes)): ((Vec<_>, Vec<_>), (Vec<_>, Vec<_>)) =
            (effects.checks.into_iter().unzip(), effects.notes.into_iter().unzip());
        let (verdicts, logged) = shared.checker.check_batch(checks, &notes);
        let has_read_log = verdicts.iter().any(|verdict| verdict.audit().is_some());
        for (job, verdict) in checked.into_iter().zip(verdicts) {
            lock(&shared.stats).count(&verdict);
            if !verdict.reasons().is_empty() {
                let sender = verdict.claimed_sender().map(|id| id.as_str());
                tracing::info!(decision = %verdict.decision(), sender, reasons = %Reasons(verdict.reasons()), "a message failed a check");
            }
            self.conversations.checked(job, verdict);
        }
        noted.into_iter().flatten().for_each(|job| self.conversations.noted(job, logged));

        let seal = |(name, value): (String, Option<Vec<u8>>)| {
            Ok((name.clone(), value.map(|value| cipher.seal(&name, value)).transpose()?))
        };
        let changes = self
            .conversations
            .changes()
            .into_iter()
            .map(seal)
            .collect::<Result<Vec<_>, Error>>()?;
        if !changes.is_empty() {
            self.state.write(&changes)?;
        }
        Ok(has_read_log)
    }

    /// Holds the conversations to the keys now in force, and returns those if they have changed.
    pub(super) fn apply_keys(
        &mut self,
        shared: &Shared,
        has_read_log: bool,
    ) -> Result<Option<Arc<KeysInForce>>, Error> {
        let checker = &shared.checker;
        // A revocation in this home shows in its files. One at another shows only in the log.
        if !has_read_log
            && checker.store().is_shared()
            && self.conversations.has_revocable_frames()
            && let Err(error) = checker.ledger().read_keys_in_force()
            && checker.settings().mode == Mode::Enforce
        {
            return Err(error.into());
        }
        let keys = checker.keys_in_force();
        if self.keys.as_ref().is_some_and(|last| Arc::ptr_eq(last, &keys)) {
            return Ok(None);
        }
        self.conversations.apply_revocations(&keys.statements);
        Ok(Some(self.keys.insert(keys).clone()))
    }
}
