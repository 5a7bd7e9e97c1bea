//! A Merkle tree over a registry's entries, by which a proof shows some and hides the others.
//!
//! ```text
//! salt = HMAC-SHA256(the registry's signature, agentId)
//! leaf = SHA-256(0x00 salt entry)          the entry as compact JSON
//! node = SHA-256(0x01 lesser greater)      of two neighbours; an odd last hash moves up as it is
//! ```
//!
//! The owner signs `handseal-registry-tree-v1\n<root>\n<signedAt>`. An excerpt leaves out the
//! registry's own signature, so its reader cannot work out a salt, and cannot test a guess at
//! another entry. Unlike in the log's tree, the leaves and each pair are sorted by hash, so a path
//! tells neither a place in the alphabet nor the exact number of agents.

use handseal_core::Digest;
use ring::hmac;
use serde::{Deserialize, Serialize};

use crate::{Hasher, Signature, sha256};

/// How one entry leads to the root.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Path {
    salt: Digest,
    /// The leaf's sibling first.
    hashes: Vec<Digest>,
}

pub(crate) struct Tree {
    key: hmac::Key,
    leaves: usize,
    /// Level after level, from the leaves to the root.
    hashes: Vec<u8>,
}

impl Tree {
    /// The tree of these entries as compact JSON, each with its agent's id.
    pub(crate) fn new<'a>(
        signature: &Signature,
        entries: impl Iterator<Item = (impl AsRef<str>, &'a [u8])>,
    ) -> Self {
        let mut tree = Self::from_bytes(signature, 0, Vec::new());
        let mut level =
            Vec::from_iter(entries.map(|(id, entry)| leaf(salt(&tree.key, id.as_ref()), entry)));
        level.sort_unstable_by_key(|leaf| leaf.0);
        tree.leaves = level.len();
        loop {
            tree.hashes.extend(level.iter().flat_map(|hash| hash.0));
            if level.len() <= 1 {
                return tree;
            }
            level = level.chunks(2).filter_map(|pair| pair.iter().copied().reduce(node)).collect();
        }
    }

    /// Takes what [`bytes`](Self::bytes) gave for a tree of so many `leaves`.
    pub(crate) fn from_bytes(signature: &Signature, leaves: usize, hashes: Vec<u8>) -> Self {
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, &signature.0), leaves, hashes }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.hashes
    }

    pub(crate) fn root(&self) -> Digest {
        self.hashes.last_chunk().map_or_else(|| sha256(&[]), |root| Digest(*root))
    }

    /// `None` if the tree does not have this entry.
    pub(crate) fn path(&self, id: &str, entry: &[u8]) -> Option<Path> {
        let salt = salt(&self.key, id);
        let (mut level, mut above) = self.hashes.as_chunks().0.split_at_checked(self.leaves)?;
        let (mut at, mut hashes) = (level.binary_search(&leaf(salt, entry).0).ok()?, Vec::new());
        while level.len() > 1 {
            hashes.extend(level.get(at ^ 1).copied().map(Digest));
            ((level, above), at) = (above.split_at_checked(level.len().div_ceil(2))?, at / 2);
        }
        Some(Path { salt, hashes })
    }
}

impl Path {
    pub(crate) fn root(&self, entry: &[u8]) -> Digest {
        self.hashes.iter().copied().fold(leaf(self.salt, entry), node)
    }
}

pub(crate) fn signing_input(root: Digest, signed_at: &str) -> Vec<u8> {
    format!("handseal-registry-tree-v1\n{root}\n{signed_at}").into_bytes()
}

fn salt(key: &hmac::Key, id: &str) -> Digest {
    Digest(hmac::sign(key, id.as_bytes()).as_ref().try_into().expect("SHA-256 is 32 bytes"))
}

fn leaf(salt: Digest, entry: &[u8]) -> Digest {
    hash([&[0], &salt.0, entry])
}

fn node(one: Digest, other: Digest) -> Digest {
    hash([&[1], &one.0.min(other.0), &one.0.max(other.0)])
}

fn hash(parts: [&[u8]; 3]) -> Digest {
    let mut hasher = Hasher::default();
    parts.into_iter().for_each(|part| hasher.update(part));
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_of_every_small_tree_leads_to_the_root_and_no_other_does() {
        let ids = Vec::from_iter((0..20).map(|n| n.to_string()));
        for size in 0..=ids.len() {
            let tree =
                Tree::new(&Signature([1; 64]), ids[..size].iter().map(|id| (&**id, id.as_bytes())));
            for id in &ids[..size] {
                let path = tree.path(id, id.as_bytes()).unwrap();
                assert!(
                    path.root(id.as_bytes()) == tree.root() && path.root(b"other") != tree.root()
                );
            }
            assert!(tree.path("other", b"other").is_none());
        }
    }
}
