//! The record of verdicts that were logged, and then not handed over.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The detail of an [`UNDELIVERED`](super::action::UNDELIVERED) record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Undelivered {
    /// The positions of their records, as the first and last of each run.
    pub records: Vec<(u64, u64)>,
    /// How many of those records say that a message was delivered.
    pub deliveries: u64,
    /// Why the output failed.
    pub cause: String,
}

impl Undelivered {
    /// Adds a position, which is later than those so far.
    pub fn push(&mut self, position: u64, is_delivery: bool) {
        self.deliveries += u64::from(is_delivery);
        match self.records.last_mut() {
            Some((_, last)) if position.checked_sub(1) == Some(*last) => *last = position,
            _ => self.records.push((position, position)),
        }
    }
}

/// As `verdicts not handed over, 3 of them deliveries: records 4-6, 9`.
impl fmt::Display for Undelivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "verdicts not handed over, {} of them deliveries: records", self.deliveries)?;
        for (at, (first, last)) in self.records.iter().enumerate() {
            write!(f, "{} {first}", if at == 0 { "" } else { "," })?;
            if last != first {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}
