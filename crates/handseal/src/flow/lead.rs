use handseal_gateway::{Reasons, flow::Board};

use super::{cipher::Cipher, gateway::Shared};
use crate::{Error, lock, store::Desk};

/// The board, and the desk that makes it durable. One gateway of a store has them at a time.
pub(super) struct Lead {
    pub(super) board: Board,
    pub(super) desk: Box<dyn Desk>,
}

impl Lead {
    /// Carries on from where the last gateway stopped. `None` while another holds the desk.
    pub(super) fn claim(shared: &Shared, cipher: &Cipher) -> Result<Option<Self>, Error> {
        let ledger = shared.checker.ledger();
        let Some(mut desk) = ledger.store.desk()? else { return Ok(None) };
        let stored = desk.load()?.into_iter().filter_map(|(name, sealed)| {
            let opened = cipher.open(&name, sealed);
            if opened.is_none() {
                tracing::warn!("{name:?} in the gateway's state was not written under this chain key, and is ignored");
            }
            Some((name, opened?))
        });
        Ok(Some(Self {
            board: Board::new(ledger.source.settings(), ledger.source.clock().now(), stored),
            desk,
        }))
    }

    /// Logs what the board has decided, and then stores what it must remember.
    pub(super) fn commit(&mut self, shared: &Shared, cipher: &Cipher) -> Result<(), Error> {
        let effects = self.board.effects();
        let ((checked, checks), (noted, notes)): ((Vec<_>, Vec<_>), (Vec<_>, Vec<_>)) =
            (effects.checks.into_iter().unzip(), effects.notes.into_iter().unzip());
        let (verdicts, logged) = shared.checker.conclude_with_notes(checks, &notes);
        for (job, verdict) in checked.into_iter().zip(verdicts) {
            lock(&shared.stats).count(&verdict);
            if !verdict.reasons().is_empty() {
                let sender = verdict.claimed_sender().map(|id| id.as_str());
                tracing::info!(decision = %verdict.decision(), sender, reasons = %Reasons(verdict.reasons()), "a message failed a check");
            }
            self.board.checked(job, verdict);
        }
        noted.into_iter().flatten().for_each(|job| self.board.noted(job, logged));

        let seal = |(name, value): (String, Option<Vec<u8>>)| {
            Ok((name.clone(), value.map(|value| cipher.seal(&name, value)).transpose()?))
        };
        let changes =
            self.board.changes().into_iter().map(seal).collect::<Result<Vec<_>, Error>>()?;
        if changes.is_empty() { Ok(()) } else { Ok(self.desk.write(&changes)?) }
    }
}
