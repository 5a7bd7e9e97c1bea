//! The first record of a log that replaces a broken one.

use std::collections::BTreeMap;

use handseal_core::{Digest, Timestamp};
use serde::{Deserialize, Serialize};

/// The detail of a [`RECOVER`](super::action::RECOVER) record.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recovery {
    /// What was wrong with the old log.
    pub cause: String,
    /// The name under which it is kept.
    pub kept_in: String,
    /// By key id. Lost records may have spent any nonce, so all that is dated up to these is refused.
    pub floors: BTreeMap<Digest, Timestamp>,
}
