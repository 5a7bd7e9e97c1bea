//! Brings a home's partners and its gateway's into agreement, whichever of the two is behind.

use handseal_flow::Error as FlowError;
use handseal_gateway::flow::protocol::sync::{PartnerOffer, Synced};
use handseal_identity::{Fact, Statement};

use crate::{Error, Home};

/// Each round carries half a megabyte each way.
const ROUNDS: usize = 256;

impl Home {
    /// Goes on from what the gateway `offered`, by further calls of `ask`. If this is an owner's home,
    /// it fails unless the gateway then has that owner's word on each partner.
    pub(in crate::home) fn exchange_partners(
        &self,
        mut offered: PartnerOffer,
        is_owner: bool,
        ask: impl Fn(PartnerOffer) -> Result<Synced, FlowError>,
    ) -> Result<(), Error> {
        if self.checker.keys_in_force().org().is_none() {
            return Ok(());
        }
        let (partners, mut last) = (self.checker.partners(), None);
        for _ in 0..ROUNDS {
            for unowned in partners.take_offer(&offered)?.iter().filter(|_| is_owner) {
                self.answer_for_predecessor(unowned)?;
            }
            let own = partners.offer(Some(&offered.have));
            // What one side refuses would otherwise go back and forth for ever.
            let both = Some((own.have.clone(), offered.have.clone()));
            if own.have == offered.have || std::mem::replace(&mut last, both.clone()) == both {
                let is_lacking =
                    |org| offered.have.get(org).is_none_or(|theirs| theirs.0 != own.have[org].0);
                return match own.have.keys().find(|org| is_owner && is_lacking(*org)) {
                    Some(org) => Err(FlowError::NotSynced(format!(
                        "it does not take this owner's word on \"{org}\""
                    ))
                    .into()),
                    None => Ok(()),
                };
            }
            offered = ask(own)?.partners;
        }
        Err(FlowError::NotSynced("its partners keep changing".into()).into())
    }

    /// An owner is replaced after a theft, so what it said elsewhere may be the thief's doing.
    fn answer_for_predecessor(&self, said: &Statement) -> Result<(), Error> {
        let keys = self.checker.keys_in_force();
        let is_replaced = keys
            .statements
            .iter()
            .any(|it| *it.fact() == Fact::Successor && it.owner() == said.owner());
        let Some(org) = said.partner().filter(|_| is_replaced) else { return Ok(()) };
        tracing::warn!(
            "a replaced owner key spoke of partner \"{org}\" at the gateway, which is now removed: add it again if it is yours"
        );
        self.disown_partner(said)
    }
}
