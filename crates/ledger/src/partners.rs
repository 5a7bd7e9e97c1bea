//! Takes partners' bundles, and our owner's word on partners, into the log.

pub(crate) mod copies;
pub(crate) mod logged;

use std::{collections::BTreeMap, sync::Arc};

use handseal_core::{OrgName, Timestamp};
use handseal_gateway::flow::protocol::sync::{PartnerOffer, PartnerVersion};
use handseal_identity::{
    Bundle, BundleFault, Partner, PartnerChange, PartnerFault, PartnerUpdate, Statement,
};
use serde_json::value::to_raw_value;

use crate::{Error, Ledger, Writer};

/// An offer ends after so many bytes. With one more bundle, it fits the smallest frame.
const OFFER_BYTES: usize = 512 << 10;

/// The partners in a log. Clones share the log.
#[derive(Clone)]
pub struct Partners(pub(crate) Arc<Ledger>);

/// What became of a bundle that was not refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Imported {
    /// It brought a new statement of its owner's.
    Changed,
    /// It brought the same keys, for longer.
    Renewed,
    /// It was here already.
    Unchanged,
}

impl Partners {
    /// Checks a partner's bundle, and logs it. One that is refused changes nothing.
    pub fn import(&self, bundle: &Bundle) -> Result<Imported, Error> {
        let mut writer = self.0.begin()?;
        let imported = writer.record_bundle(bundle, Some(writer.now()))?;
        writer.commit().map(|_| imported)
    }

    /// Logs what is new in these updates. Returns the statements that no current owner made.
    ///
    /// A bundle that is refused is passed over, since it is only a copy of the partner's own.
    pub fn take(
        &self,
        updates: impl IntoIterator<Item = PartnerUpdate>,
    ) -> Result<Vec<Statement>, Error> {
        let (mut writer, mut unowned) = (self.0.begin()?, Vec::new());
        for PartnerUpdate { statement, bundle } in updates {
            if !writer.record_partner_statement(&statement)? {
                unowned.push(statement);
            }
            match bundle.map(|bundle| writer.record_bundle(&bundle, Some(writer.now()))) {
                None | Some(Ok(_) | Err(Error::Bundle(_))) => {}
                Some(Err(error)) => return Err(error),
            }
        }
        writer.commit().map(|_| unowned)
    }

    /// The same for the updates in an offer.
    #[doc(hidden)]
    pub fn take_offer(&self, offer: &PartnerOffer) -> Result<Vec<Statement>, Error> {
        let read = offer.give.iter().filter_map(|json| serde_json::from_str(json.get()).ok());
        // First, so that no signature is checked under the lock.
        self.take(Vec::from_iter(read))
    }

    /// What the log had when it was last read, with updates for whoever `has` only those versions.
    #[doc(hidden)]
    pub fn offer(&self, has: Option<&BTreeMap<OrgName, PartnerVersion>>) -> PartnerOffer {
        let (keys, now) = (self.0.keys_in_force(), self.0.source.clock().now());
        let (have, mut bytes) = (BTreeMap::from_iter(keys.partners.versions()), 0);
        let lacked = have.iter().filter_map(|(org, own)| {
            let other = has?.get(org).copied().unwrap_or_default();
            let is_newer = (own.1, own.2) > (other.1, other.2);
            let partner =
                (own.0 != other.0 || is_newer).then(|| keys.partners.get(org.as_str()).ok())??;
            let mut update = partner.update();
            update.bundle.take_if(|bundle| bundle.expires_at() <= now);
            (own.0 != other.0 || update.bundle.is_some()).then(|| to_raw_value(&update).ok())?
        });
        let give = lacked.take_while(|json| {
            let had_room = bytes < OFFER_BYTES;
            bytes += json.get().len();
            had_room
        });
        PartnerOffer { give: give.collect(), have }
    }
}

impl Writer<'_> {
    /// A partner as of this transaction. `None` if the log has never had it.
    pub fn partner(&self, org: &OrgName) -> Result<Option<Arc<Partner>>, Error> {
        match self.partners().get(org.as_str()) {
            Err(PartnerFault::Unknown(_)) => Ok(None),
            known => Ok(Some(known?)),
        }
    }

    /// Logs our owner's word on a partner, unless the log has a later one. Returns false if no
    /// current owner made it, and the log has neither it nor a current owner's in its place.
    pub fn record_partner_statement(&mut self, statement: &Statement) -> Result<bool, Error> {
        let keys = self.keys_in_force();
        let Some(org) = statement.partner().filter(|org| keys.org() != Some(org)) else {
            return Ok(true);
        };
        let (known, is_current) =
            (self.partner(org)?, |said: &Statement| keys.owners.is_pinned(said.owner()));
        let held = known.as_deref().map(Partner::statement);
        if !is_current(statement) {
            return Ok(held.is_some_and(|held| held == statement || is_current(held)));
        }
        // A replaced owner's date may be a thief's choice.
        if held.is_none_or(|held| !is_current(held) || held.at() < statement.at()) {
            let change = PartnerChange::Statement { statement: statement.clone().into() };
            let before = known.as_deref().cloned().or_else(|| Partner::new(statement.clone()));
            before.iter().try_for_each(|before| self.append_partner(before, change.clone()))?;
        }
        Ok(true)
    }

    /// With no `now`, the bundle's dates are not judged.
    pub(crate) fn record_bundle(
        &mut self,
        bundle: &Bundle,
        now: Option<Timestamp>,
    ) -> Result<Imported, Error> {
        let partner = self
            .partner(bundle.org())?
            .ok_or_else(|| BundleFault::NotAPartner(bundle.org().clone()))?;
        let Some(change) = partner.judge(bundle, now)? else { return Ok(Imported::Unchanged) };
        let is_bare = matches!(change, PartnerChange::Renewal { .. });
        self.append_partner(&partner, change)?;
        Ok(if is_bare { Imported::Renewed } else { Imported::Changed })
    }

    /// Logs again what the log has lost of `earlier`, as far as a current owner stands behind it.
    pub(crate) fn recall_partner(&mut self, earlier: &Partner) -> Result<(), Error> {
        self.record_partner_statement(earlier.statement())?;
        let (Some(partner), Some(bundle)) = (self.partner(earlier.org())?, earlier.bundle()) else {
            return Ok(());
        };
        // One that was removed is to find its revocations if it is added again.
        let is_lost = partner.bundle().is_none() && bundle.leads_from(partner.statement().key());
        if is_lost || matches!(partner.judge(bundle, None), Ok(Some(PartnerChange::Bundle { .. })))
        {
            let kept = earlier.revocations_not_in(bundle);
            self.append_partner(
                &partner,
                PartnerChange::Bundle { bundle: bundle.clone().into(), kept },
            )?;
        }
        Ok(())
    }
}
