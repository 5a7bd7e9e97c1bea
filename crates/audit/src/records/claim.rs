//! The event that settles who came first to something.

use serde::{Deserialize, Serialize};

/// The detail of a claim. Its record names no agent.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    /// Who came first.
    pub holder: String,
    /// Whether a prune may forget it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub until_pruned: bool,
}
