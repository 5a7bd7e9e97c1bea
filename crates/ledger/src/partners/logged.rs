//! Where in the log each partner stands. A partner is read from there only when it is asked for, so
//! that a thousand of them slow no start.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
};

use handseal_audit::{
    ChainKey, Record,
    records::partner::{Part, PartnerRecord},
};
use handseal_core::{OrgName, Timestamp};
use handseal_gateway::flow::protocol::sync::PartnerVersion;
use handseal_identity::{Partner, PartnerChange, PartnerFault, PartnerSource};
use handseal_store::{Log, Store};
use serde::{Deserialize, Serialize};

use crate::KeySource;

type Cause = Box<dyn std::error::Error>;

/// A cursor, and how many lines after that a record is. A new record's own cursor is not known yet.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Place(pub(crate) u64, pub(crate) usize);

/// The part of a log's summary that is about partners.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct PartnerLog(BTreeMap<OrgName, Arc<Slot>>);

/// The version, the last records of a statement, a bundle and its renewal, and what those say.
#[derive(Default, Serialize, Deserialize)]
struct Slot(PartnerVersion, [Option<Place>; 3], #[serde(skip)] OnceLock<Arc<Partner>>);

impl PartnerLog {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes in a record. `outcome` is the partner after it, if that is at hand.
    pub(crate) fn note(
        &mut self,
        org: OrgName,
        part: Part,
        place: Place,
        outcome: Option<Arc<Partner>>,
    ) {
        let slot = self.0.entry(org).or_default();
        let (mut version, [mut statement, mut bundle, mut renewal]) = (slot.0, slot.1);
        match part {
            Part::Statement(at) => (version.0, statement) = (at.0, Some(place)),
            Part::Bundle(at, counter) => {
                (version.1, version.2, bundle, renewal) = (at.0, counter, Some(place), None)
            }
            Part::Renewal(counter) => (version.2, renewal) = (counter, Some(place)),
        }
        *slot = Slot(
            version,
            [statement, bundle, renewal],
            outcome.map(OnceLock::from).unwrap_or_default(),
        )
        .into();
    }

    /// Each partner that `log` can still give.
    pub(crate) fn salvage(&self, log: &dyn Log, key: &ChainKey) -> Vec<Partner> {
        self.0.iter().filter_map(|(org, slot)| slot.read(org.as_str(), log, key).ok()).collect()
    }
}

impl Slot {
    fn read(&self, org: &str, log: &dyn Log, key: &ChainKey) -> Result<Partner, Cause> {
        const MOVED: &str = "its record is no longer there: run `handseal verify`";
        let changes = self.1.iter().flatten().map(|Place(cursor, later)| {
            let line =
                log.read(*cursor).nth(*later).transpose()?.filter(|line| key.wrote(&line.bytes));
            let record =
                PartnerRecord::read(&Record::parse(&line.ok_or(MOVED)?.bytes)?).transpose()?;
            Ok::<_, Cause>(record.filter(|it| it.org.as_str() == org).ok_or(MOVED)?.change)
        });
        let mut changes = changes.collect::<Result<Vec<_>, _>>()?.into_iter();
        let Some(PartnerChange::Statement { statement }) = changes.next() else {
            return Err(MOVED.into());
        };
        Ok(changes.try_fold(Partner::new(*statement).ok_or(MOVED)?, |partner, change| {
            partner.with(change)
        })?)
    }
}

/// The partners as of one point in a log.
#[derive(Clone)]
pub struct LoggedPartners {
    pub(crate) log: Arc<PartnerLog>,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) source: Arc<dyn KeySource>,
}

impl LoggedPartners {
    /// The partner, or former partner, with this name.
    pub fn get(&self, org: &str) -> Result<Arc<Partner>, PartnerFault> {
        let slot = self.log.0.get(org).ok_or_else(|| PartnerFault::Unknown(org.into()))?;
        if let Some(known) = slot.2.get() {
            return Ok(known.clone());
        }
        let read = || slot.read(org, &*self.store.snapshot()?, &self.source.chain_key(false)?);
        let partner =
            read().map_err(|cause| PartnerFault::Unreadable(org.into(), cause.to_string()))?;
        Ok(slot.2.get_or_init(|| partner.into()).clone())
    }

    /// Each partner and former partner, by name.
    pub fn all(&self) -> impl Iterator<Item = Result<Arc<Partner>, PartnerFault>> {
        self.log.0.keys().map(|org| self.get(org.as_str()))
    }

    /// Whether there has never been one.
    pub fn is_empty(&self) -> bool {
        self.log.is_empty()
    }

    /// How far the log has got with one. This reads nothing.
    #[doc(hidden)]
    pub fn version(&self, org: &str) -> Option<PartnerVersion> {
        self.log.0.get(org).map(|slot| slot.0)
    }

    pub(crate) fn versions(&self) -> impl Iterator<Item = (OrgName, PartnerVersion)> {
        self.log.0.iter().map(|(org, slot)| (org.clone(), slot.0))
    }
}

impl PartnerSource for LoggedPartners {
    fn get(&self, org: &str) -> Result<Arc<Partner>, PartnerFault> {
        self.get(org)
    }

    fn now(&self) -> Option<Timestamp> {
        Some(self.source.clock().now())
    }
}

impl fmt::Debug for LoggedPartners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.log.0.keys()).finish()
    }
}
