//! The records about witnesses: which there are, and what they have cosigned.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::action::{COSIGNED, WITNESS};
use crate::{Earlier, Event, Malformed, Outcome, Record, WitnessKey};

const VERSION: u32 = 1;

/// What a [`WITNESS`] or a [`COSIGNED`] record says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
#[expect(missing_docs, reason = "the fields are described with their variants")]
pub enum WitnessEvent {
    /// The witness is asked at `url` from now on. This replaces any entry with its public key.
    Added { vkey: WitnessKey, url: String },
    /// It is no longer asked.
    Removed { vkey: WitnessKey },
    /// It refused the checkpoint of `size` records, having cosigned a log that this one does not extend.
    Fork { vkey: WitnessKey, size: u64, message: String },
    /// Witnesses cosigned a checkpoint. Its proof leads to the tree of all records before this one.
    Cosigned(Earlier),
}

impl fmt::Display for WitnessEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Added { vkey, url } => write!(f, "added {} at {url}", vkey.name()),
            Self::Removed { vkey } => write!(f, "removed {}", vkey.name()),
            Self::Fork { message, .. } => f.write_str(message),
            Self::Cosigned(earlier) => write!(f, "{} records", earlier.checkpoint.size()),
        }
    }
}

/// The detail of such a record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WitnessRecord {
    v: u32,
    /// What it says.
    #[serde(flatten)]
    pub event: WitnessEvent,
}

impl WitnessRecord {
    /// The detail that says this.
    pub fn new(event: WitnessEvent) -> Self {
        Self { v: VERSION, event }
    }

    /// `None` for a record about something else.
    pub fn read(record: &Record<'_>) -> Option<Result<WitnessEvent, Malformed>> {
        let check = |detail: Self| {
            let fits = detail.v == VERSION && detail.action() == record.action;
            let wrong = || serde::de::Error::custom("its version or type does not fit its action");
            fits.then_some(detail.event).ok_or_else(|| <serde_json::Error>::into(wrong()))
        };
        [WITNESS, COSIGNED].contains(&&*record.action).then(|| record.detail().and_then(check))
    }

    /// What to append.
    pub fn event(&self) -> Event<'_, Self> {
        let is_alarm = matches!(self.event, WitnessEvent::Fork { .. });
        let outcome = if is_alarm { Outcome::Flagged } else { Outcome::Ok };
        Event { outcome, ..Event::new(self.action(), self) }
    }

    fn action(&self) -> &'static str {
        if matches!(self.event, WitnessEvent::Cosigned(_)) { COSIGNED } else { WITNESS }
    }
}
