//! A gateway's state as it is stored: named entries of JSON, each with a version.

use std::collections::{BTreeMap, HashMap};

use handseal_core::{Digest, Timestamp, text};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    entry::{Version, json},
    idempotency::{self, IdempotencyRecord},
    queues::{self, Item},
    runs::{self, Given, Run},
};

const ROUND: &str = "round";

/// An entry that this handseal cannot read.
#[derive(Debug, thiserror::Error)]
#[error("an entry of the gateway's state cannot be read ({0:?}): {1}")]
pub struct Unreadable(pub String, pub String);

/// All the entries.
#[derive(Default)]
pub(super) struct Stored {
    pub(super) records: Vec<(Digest, IdempotencyRecord)>,
    pub(super) items: Vec<(u64, Item)>,
    pub(super) runs: BTreeMap<u64, Run>,
    pub(super) given: HashMap<u64, Given>,
    pub(super) round: Option<Round>,
}

/// The number and the time of the last write.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Round {
    v: Version,
    pub(super) number: u64,
    time: Timestamp,
}

pub(super) fn round(number: u64, time: Timestamp) -> (String, Option<Vec<u8>>) {
    (ROUND.into(), Some(json(&Round { v: Version::Two, number, time })))
}

/// Whether a gateway could start with this entry.
pub fn is_readable(name: &str, bytes: &[u8]) -> bool {
    Stored::default().add(name, bytes).is_ok()
}

impl Stored {
    pub(super) fn read(
        entries: impl IntoIterator<Item = (String, Vec<u8>)>,
    ) -> Result<Self, Unreadable> {
        let mut stored = Self::default();
        for (name, bytes) in entries {
            let added = stored.add(&name, &bytes);
            added.map_err(|cause| Unreadable(text::clip(&name, 100), cause.into()))?;
        }
        Ok(stored)
    }

    /// A parser's own error is not passed on, since it could quote a message.
    fn add(&mut self, name: &str, bytes: &[u8]) -> Result<(), &'static str> {
        const UNKNOWN: &str = "it is of an unknown kind";
        let (kind, id) = name.split_at(name.find('/').map_or(name.len(), |at| at + 1));
        let number = || id.parse::<u64>().map_err(|_| UNKNOWN);
        match kind {
            idempotency::NAME_PREFIX => {
                self.records.push((id.parse().map_err(|_| UNKNOWN)?, parse(bytes)?))
            }
            queues::NAME_PREFIX => self.items.push((number()?, parse(bytes)?)),
            runs::NAME_PREFIX => {
                drop(self.runs.insert(number()?, Run { id: number()?, ..parse(bytes)? }))
            }
            runs::GIVEN_PREFIX => drop(self.given.insert(number()?, parse(bytes)?)),
            ROUND => self.round = Some(parse(bytes)?),
            _ => return Err(UNKNOWN),
        }
        Ok(())
    }

    /// The latest time by a gateway's own count.
    pub(super) fn latest(&self) -> Option<Timestamp> {
        let times = (self.records.iter().map(|(_, record)| (record.v, record.updated)))
            .chain(self.items.iter().map(|(_, item)| (item.v, item.arrived)))
            .chain(self.round.map(|round| (round.v, round.time)));
        times.filter(|(version, _)| *version != Version::One).map(|(_, time)| time).max()
    }

    pub(super) fn highest_id(&self) -> u64 {
        let ids = self.items.iter().map(|(id, _)| *id).chain(self.runs.keys().copied());
        ids.chain(self.round.map(|round| round.number)).max().unwrap_or_default()
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, &'static str> {
    serde_json::from_slice(bytes).map_err(|_| "it has another version or shape")
}
