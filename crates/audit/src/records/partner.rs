//! The record of a change to what is known of one partner.

use handseal_core::{OrgName, Timestamp};
use handseal_identity::{Bundle, EndedKey, PartnerChange, Renewal, Statement};
use serde::{Deserialize, Serialize};

use super::action::PARTNER;
use crate::{Event, Malformed, Record};

const VERSION: u32 = 1;

/// The detail of a `registry.partner` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Wire<Statement, Bundle>")]
pub struct PartnerRecord {
    v: u32,
    /// The partner.
    pub org: OrgName,
    /// What changed.
    #[serde(flatten)]
    pub change: PartnerChange,
}

/// Which part of a partner a record replaces, with its date. No signature is checked to tell this.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    /// Our owner's statement.
    Statement(Timestamp),
    /// The partner's statement, and the counter of its renewal.
    Bundle(Timestamp, u64),
    /// The renewal alone.
    Renewal(u64),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wire<Said, Keys> {
    v: u32,
    org: OrgName,
    statement: Option<Said>,
    bundle: Option<Keys>,
    #[serde(default)]
    kept: Vec<EndedKey>,
    renewal: Option<Renewal>,
}

impl PartnerRecord {
    /// The record of `change`.
    pub fn new(org: OrgName, change: PartnerChange) -> Self {
        Self { v: VERSION, org, change }
    }

    /// `None` if the record is about something else.
    pub fn read(record: &Record<'_>) -> Option<Result<Self, Malformed>> {
        (record.action == PARTNER).then(|| record.detail())
    }

    /// The event to append to the log.
    pub fn event(&self) -> Event<'_, Self> {
        Event::new(PARTNER, self)
    }

    /// What it replaces.
    pub fn part(&self) -> Part {
        match &self.change {
            PartnerChange::Statement { statement } => Part::Statement(statement.at()),
            PartnerChange::Bundle { bundle, .. } => {
                Part::Bundle(bundle.statement().at(), bundle.renewal().counter)
            }
            PartnerChange::Renewal { renewal } => Part::Renewal(renewal.counter),
        }
    }
}

impl Part {
    /// The partner that a record is about, and what it replaces. `None` for any other record.
    pub fn read(record: &Record<'_>) -> Option<(OrgName, Self)> {
        #[derive(Deserialize)]
        struct Dated {
            at: Timestamp,
        }
        #[derive(Deserialize)]
        struct Renewed {
            statement: Dated,
            renewal: Renewal,
        }
        let wire: Wire<Dated, Renewed> =
            (record.action == PARTNER).then(|| record.detail().ok())??;
        let part = match (wire.v, wire.statement, wire.bundle, wire.renewal) {
            (VERSION, Some(said), None, None) => Self::Statement(said.at),
            (VERSION, None, Some(it), None) => Self::Bundle(it.statement.at, it.renewal.counter),
            (VERSION, None, None, Some(renewal)) => Self::Renewal(renewal.counter),
            _ => return None,
        };
        Some((wire.org, part))
    }
}

impl TryFrom<Wire<Statement, Bundle>> for PartnerRecord {
    type Error = &'static str;

    fn try_from(
        Wire { v, org, statement, bundle, kept, renewal }: Wire<Statement, Bundle>,
    ) -> Result<Self, Self::Error> {
        let change = match (v, statement, bundle, renewal) {
            (VERSION, Some(said), None, None) if said.partner() == Some(&org) => {
                PartnerChange::Statement { statement: said.into() }
            }
            (VERSION, None, Some(bundle), None) if *bundle.org() == org => {
                PartnerChange::Bundle { bundle: bundle.into(), kept }
            }
            (VERSION, None, None, Some(renewal)) => PartnerChange::Renewal { renewal },
            _ => {
                return Err(
                    "it holds no statement, bundle or renewal of the partner that it names",
                );
            }
        };
        Ok(Self::new(org, change))
    }
}
