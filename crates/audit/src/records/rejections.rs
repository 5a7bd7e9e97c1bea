//! The record that stands for a flood of rejections.

use std::{collections::BTreeMap, fmt};

use handseal_core::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Malformed, Record};

/// The detail of a [`REJECTIONS`](super::action::REJECTIONS) record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejections {
    /// When the first of them was rejected.
    pub since: Timestamp,
    /// How many, by the reason code of the check that the envelope failed. Each counts once.
    pub counts: BTreeMap<String, u64>,
}

impl Rejections {
    /// Reads a record's detail. Its total fits 32 bits, so a reader can add up many.
    pub fn read(record: &Record<'_>) -> Result<Self, Malformed> {
        let rejections: Self = record.detail()?;
        if rejections.total() > u64::from(u32::MAX) {
            return Err(Malformed::Shape("it counts more than a minute can hold".into()));
        }
        Ok(rejections)
    }

    /// How many in all.
    pub fn total(&self) -> u64 {
        self.counts.values().fold(0, |total, count| total.saturating_add(*count))
    }

    /// Counts `count` more under `code`.
    pub fn add(&mut self, code: &str, count: u64) {
        let sum = self.counts.entry(code.into()).or_default();
        *sum = sum.saturating_add(count);
    }
}

/// As `1200 (replay 200, unsigned 1000)`.
impl fmt::Display for Rejections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Vec<_> =
            self.counts.iter().map(|(code, count)| format!("{code} {count}")).collect();
        write!(f, "{} ({})", self.total(), counts.join(", "))
    }
}
