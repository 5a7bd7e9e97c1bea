//! The file that proves one handoff.

use base64::{Engine, engine::general_purpose::STANDARD};
use handseal_core::Digest;
use handseal_identity::Statement;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::HandoffId;

pub const FORMAT: &str = "handseal-proof";
pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    pub format: String,
    pub version: u32,
    pub interaction_id: HandoffId,
    pub records: Vec<Included>,
    #[serde(default)]
    pub checkpoint: Option<String>,
    /// Each version of the registry under which one of the records was logged.
    pub registries: Vec<Box<RawValue>>,
    pub statements: Vec<Statement>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Included {
    pub index: u64,
    pub line: String,
    /// The RFC 6962 inclusion proof, in base64, the leaf's sibling first.
    hashes: Vec<String>,
}

impl Included {
    pub fn new(index: u64, line: &[u8], hashes: &[Digest]) -> Self {
        let hashes = hashes.iter().map(|hash| STANDARD.encode(hash.0)).collect();
        Self { index, line: String::from_utf8_lossy(line).into(), hashes }
    }

    pub fn hashes(&self) -> Option<Vec<Digest>> {
        self.hashes
            .iter()
            .map(|hash| Some(Digest(STANDARD.decode(hash).ok()?.try_into().ok()?)))
            .collect()
    }
}

impl Proof {
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a proof has string keys only") + "\n"
    }
}
