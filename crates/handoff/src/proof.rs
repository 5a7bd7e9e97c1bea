//! The file that proves one handoff, or one record of another kind.
//!
//! The log key signs all that the file lists, so that nothing can be left out of it afterwards. The
//! signed bytes are `handseal-proof-v4`, a line feed, and the SHA-256 in hex of this array as
//! compact JSON:
//!
//! ```text
//! [origin,size,root,interaction_id,[line,…],[registry's `signature` object,…],[statement,…],
//!  revoked_ancestor,[partner's line,…],[[entry,…],…]]
//! ```
//!
//! The first three are the checkpoint's, with the root in hex. So the file can be laid out anew,
//! and witnesses can add their signatures to its checkpoint.
//!
//! Version 3 has whole registries only, and its array lacks the last member. Version 2 also has no
//! `partners`, and version 1 no signature.

use handseal_audit::{Checkpoint, Earlier, leaf_hash, tree};
use handseal_core::Digest;
use handseal_identity::{Signature, SignedRegistry, Statement, sha256};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{HandoffId, RevokedStep};

pub const FORMAT: &str = "handseal-proof";
pub const VERSION: u32 = 4;
/// That of a handoff between organisations, before there was one version for all.
const PARTNER_VERSION: u32 = 3;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    pub format: String,
    pub version: u32,
    /// `None` in the proof of one record that is no step of a handoff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interaction_id: Option<HandoffId>,
    pub records: Vec<Included>,
    /// The records about the partner by which those were judged, and any that revokes their keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partners: Vec<Included>,
    #[serde(default)]
    pub checkpoint: Option<String>,
    /// Checkpoints that this one extends. Each proves itself, so the log key does not sign the list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Earlier>,
    /// Each version of the registry under which one of the records was logged, or an excerpt.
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

    /// Whether the checkpoint's log has this line at this index.
    pub fn is_in(&self, checkpoint: &Checkpoint) -> bool {
        let leaf = leaf_hash(self.line.as_bytes());
        tree::decode(&self.hashes).is_some_and(|hashes| {
            tree::is_included(leaf, self.index, &hashes, checkpoint.size(), checkpoint.root())
        })
    }
}

impl Proof {
    /// Whether it has the members that its version calls for.
    pub fn is_well_formed(&self) -> bool {
        let fits = match (self.version, &self.interaction_id) {
            (VERSION, None) => self.records.len() == 1 && self.revoked_ancestor.is_none(),
            (VERSION, Some(_)) => true,
            (PARTNER_VERSION, Some(_)) => !self.partners.is_empty(),
            (1 | 2, Some(_)) => self.partners.is_empty(),
            _ => false,
        };
        fits && self.format == FORMAT && !self.records.is_empty()
    }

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
        let (mut json, version) = (to_json(&listed), self.version);
        json.pop();
        if version >= PARTNER_VERSION {
            let lines = Vec::from_iter(self.partners.iter().map(|record| &record.line));
            json.extend([",", &to_json(&lines)]);
        }
        if version > PARTNER_VERSION {
            let entries =
                self.registries.iter().map(|it| SignedRegistry::entries_in_proof(it.get()));
            json.extend([",", &to_json(&Vec::from_iter(entries))]);
        }
        format!("handseal-proof-v{version}\n{}", sha256((json + "]").as_bytes())).into_bytes()
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a proof has string keys only") + "\n"
    }
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a proof has string keys only")
}
