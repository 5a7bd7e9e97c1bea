//! The file that proves one handoff.
//!
//! From version 2, the log key signs all that the file lists, so that nothing can be left out of it
//! afterwards. The signed bytes are `handseal-proof-v2`, a line feed, and the SHA-256 in hex of this
//! array as compact JSON:
//!
//! ```text
//! [origin,size,root,interaction_id,[line,…],[registry's `signature` object,…],[statement,…]]
//! ```
//!
//! The first three are the checkpoint's, with the root in hex. So the file can be laid out anew,
//! and witnesses can add their signatures to its checkpoint.
//!
//! Version 3 has `partners`. It is signed under `handseal-proof-v3`, with their lines at the array's end.

use handseal_audit::{Checkpoint, Earlier, tree};
use handseal_core::Digest;
use handseal_identity::{Signature, SignedRegistry, Statement, sha256};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{HandoffId, RevokedStep};

pub const FORMAT: &str = "handseal-proof";
pub const VERSION: u32 = 2;
/// That of a handoff between organisations.
pub const PARTNER_VERSION: u32 = 3;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    pub format: String,
    pub version: u32,
    pub interaction_id: HandoffId,
    pub records: Vec<Included>,
    /// The records about the partner by which those were judged, and any that revokes their keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partners: Vec<Included>,
    #[serde(default)]
    pub checkpoint: Option<String>,
    /// Checkpoints that this one extends. Each proves itself, so the log key does not sign the list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Earlier>,
    /// Each version of the registry under which one of the records was logged.
    pub registries: Vec<Box<RawValue>>,
    pub statements: Vec<Statement>,
    /// A step under a revoked key in an ancestor, whose own records the proof does not show.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revoked_ancestor: Option<RevokedStep>,
    /// The log key's. Version 1 has none.
    #[serde(default)]
    pub signature: Option<Signature>,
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
        Self { index, line: String::from_utf8_lossy(line).into(), hashes: tree::encode(hashes) }
    }

    pub fn hashes(&self) -> Option<Vec<Digest>> {
        tree::decode(&self.hashes)
    }
}

impl Proof {
    /// What the log key signs. `checkpoint` and `registries` are this proof's, parsed.
    pub fn signing_input(&self, checkpoint: &Checkpoint, registries: &[SignedRegistry]) -> Vec<u8> {
        let listed = (
            checkpoint.origin(),
            checkpoint.size(),
            checkpoint.root(),
            &self.interaction_id,
            Vec::from_iter(self.records.iter().map(|record| &record.line)),
            Vec::from_iter(registries.iter().map(SignedRegistry::signature)),
            &self.statements,
            &self.revoked_ancestor,
        );
        let (mut json, mut version) = (to_json(&listed), VERSION);
        if !self.partners.is_empty() {
            json.pop();
            let lines = to_json(&Vec::from_iter(self.partners.iter().map(|record| &record.line)));
            (json, version) = (format!("{json},{lines}]"), PARTNER_VERSION);
        }
        format!("handseal-proof-v{version}\n{}", sha256(json.as_bytes())).into_bytes()
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a proof has string keys only") + "\n"
    }
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a proof has string keys only")
}
