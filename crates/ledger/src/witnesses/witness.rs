//! A witness, as the keeper of a log sees it.

use handseal_audit::WitnessKey;
use handseal_core::Timestamp;
use serde::{Deserialize, Serialize};

/// A witness of the log. It serialises as `handseal witnesses list --json` prints it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Witness {
    /// The name in its key.
    pub name: String,
    /// Its key.
    pub vkey: WitnessKey,
    /// Where it is asked.
    pub url: String,
    /// When it was added.
    pub added_at: Timestamp,
    /// The number of records that it last cosigned, if it is known to have cosigned.
    pub size: Option<u64>,
    /// The time in that cosignature.
    pub cosigned_at: Option<Timestamp>,
    /// Whether the log has records, other than cosignatures, that it has not cosigned.
    pub behind: bool,
    /// What was wrong with its last answer.
    pub problem: Option<WitnessProblem>,
}

/// Why a witness gave no cosignature that counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "code", content = "detail", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum WitnessProblem {
    /// It has cosigned a log that this one does not extend. This stands until it cosigns again.
    #[error("{0}")]
    Fork(String),
    /// It answers 404. This has the log's vkey.
    #[error("it does not know this log (404): check the URL, and send its operator the vkey {0}")]
    UnknownLog(String),
    /// It answers 403. This has the log's vkey.
    #[error("it does not know this log key (403): send its operator the vkey {0}")]
    UnknownKey(String),
    /// It gave no answer, or a wrong one.
    #[error("{0}")]
    Failed(String),
}
