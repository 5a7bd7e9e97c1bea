//! An earlier checkpoint, with the proof that a later tree extends it.

use handseal_core::Digest;
use serde::{Deserialize, Serialize, de::Error as _};

use crate::{Checkpoint, tree};

/// A checkpoint and a consistency proof, which whoever has the later tree's root can check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Earlier {
    /// The note, with any cosignatures.
    #[serde(serialize_with = "write_note", deserialize_with = "read_note")]
    pub checkpoint: Checkpoint,
    /// The RFC 6962 consistency proof, in base64.
    hashes: Vec<String>,
}

impl Earlier {
    /// `hashes` are from [`tree::prove_consistency`].
    pub fn new(checkpoint: Checkpoint, hashes: &[Digest]) -> Self {
        Self { checkpoint, hashes: tree::encode(hashes) }
    }

    /// Whether the tree of `size` leaves under `root` begins with what the checkpoint covers.
    pub fn leads_to(&self, size: u64, root: Digest) -> bool {
        let old = (self.checkpoint.size(), self.checkpoint.root());
        let hashes = tree::decode(&self.hashes);
        hashes.is_some_and(|hashes| tree::is_consistent(old, &hashes, (size, root)))
    }
}

fn write_note<S: serde::Serializer>(note: &Checkpoint, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(note)
}

fn read_note<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Checkpoint, D::Error> {
    Checkpoint::parse(&String::deserialize(from)?).map_err(D::Error::custom)
}
