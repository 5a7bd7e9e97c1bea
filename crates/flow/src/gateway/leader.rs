//! The work of the one gateway that leads: checking, logging and storing what conversations need.

use handseal_core::lock;
use handseal_gateway::{Reasons, flow::Conversations};
use handseal_store::GatewayState;

use super::{cipher::Cipher, shared::Shared};
use crate::Error;

/// The conversations, and the stored state that makes them durable. One gateway of a store has
/// them at a time.
pub(super) struct Leader {
    pub(super) conversations: Conversations,
    pub(super) state: Box<dyn GatewayState>,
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
        Ok(Some(Self {
            conversations: Conversations::new(checker.settings(), checker.now(), stored),
            state,
        }))
    }

    /// Logs what the conversations have decided, and then stores what they must remember.
    pub(super) fn commit(&mut self, shared: &Shared, cipher: &Cipher) -> Result<(), Error> {
        let effects = self.conversations.effects();
        let ((checked, checks), (noted, notes)): ((Vec<_>, Vec<_>), (Vec<_>, Vec<_>)) =
            (effects.checks.into_iter().unzip(), effects.notes.into_iter().unzip());
        let (verdicts, logged) = shared.checker.check_batch(checks, &notes);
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
        if changes.is_empty() { Ok(()) } else { Ok(self.state.write(&changes)?) }
    }
}
