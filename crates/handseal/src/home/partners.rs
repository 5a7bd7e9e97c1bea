//! A home's partners: listing them, and taking in their bundles.

pub(super) mod exchange;
mod poll;

use std::fmt;

use handseal_core::{AgentId, OrgName, Timestamp};
use handseal_identity::{Bundle, Partner, PartnerFault, PublicKey};
use handseal_ledger::Imported;
use serde::Serialize;

use crate::{Error, Home, LedgerError};

/// One partner, as this home knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PartnerInfo {
    /// Its name.
    pub name: OrgName,
    /// Whether its agents are believed.
    pub state: PartnerState,
    /// The owner's key that was pinned.
    pub owner: PublicKey,
    /// The one that signed its bundle: that key, or a successor.
    pub current_owner: Option<PublicKey>,
    /// Where its bundle is fetched.
    pub url: Option<String>,
    /// Its agents, by their full names.
    pub agents: Vec<AgentId>,
    /// Its bundle's counter.
    pub counter: Option<u64>,
    /// When that was issued.
    pub issued_at: Option<Timestamp>,
    /// When it expires.
    pub expires_at: Option<Timestamp>,
}

/// Whether a partner's agents are believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum PartnerState {
    /// They are.
    Active,
    /// Not until its first bundle has come.
    NoBundle,
    /// Not until a new one has come.
    Expired,
}

impl fmt::Display for PartnerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Home {
    /// The partners, by name.
    pub fn partners(&self) -> Result<Vec<PartnerInfo>, Error> {
        let (keys, now) = (self.checker.ledger().read_keys_in_force()?, self.checker.now());
        let all = keys.partners.all().collect::<Result<Vec<_>, _>>().map_err(LedgerError::from)?;
        Ok(all.iter().filter(|it| !it.is_removed()).map(|it| PartnerInfo::new(it, now)).collect())
    }

    /// One of them. This reads no other.
    pub fn partner(&self, name: &OrgName) -> Result<PartnerInfo, Error> {
        let known = self.checker.ledger().read_keys_in_force()?.partners.get(name.as_str());
        let kept = known.and_then(|it| {
            if it.is_removed() { Err(PartnerFault::Unknown(name.to_string())) } else { Ok(it) }
        });
        Ok(PartnerInfo::new(&*kept.map_err(LedgerError::from)?, self.checker.now()))
    }

    /// Checks the text of a partner's bundle, which may have come by any channel, and logs it.
    pub fn import_bundle(&self, text: &str) -> Result<(OrgName, Imported), Error> {
        let bundle =
            Bundle::from_json(handseal_core::text::trim(text)).map_err(LedgerError::from)?;
        Ok((bundle.org().clone(), self.checker.partners().import(&bundle)?))
    }
}

impl PartnerInfo {
    fn new(partner: &Partner, now: Timestamp) -> Self {
        let bundle = partner.bundle();
        Self {
            name: partner.org().clone(),
            state: match partner.check(Some(now)) {
                Ok(()) => PartnerState::Active,
                Err(PartnerFault::NoBundle(_)) => PartnerState::NoBundle,
                Err(_) => PartnerState::Expired,
            },
            owner: partner.statement().key(),
            current_owner: bundle.map(|it| it.statement().owner()),
            url: partner.url().map(str::to_owned),
            agents: bundle
                .into_iter()
                .flat_map(Bundle::agents)
                .map(|it| it.in_full(partner.org()))
                .collect(),
            counter: bundle.map(|it| it.renewal().counter),
            issued_at: bundle.map(Bundle::issued_at),
            expires_at: bundle.map(Bundle::expires_at),
        }
    }
}
