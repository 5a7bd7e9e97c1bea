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
    /// The leaves first.
    levels: Vec<Vec<Digest>>,
}

impl Tree {
    /// The tree of these entries, each with its agent's id.
    pub(crate) fn new<'a>(
        signature: &Signature,
        entries: impl Iterator<Item = (&'a str, impl Serialize)>,
    ) -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &signature.0);
        let mut leaves = Vec::from_iter(entries.map(|(id, entry)| leaf(salt(&key, id), &entry)));
        leaves.sort_unstable_by_key(|leaf| leaf.0);
        let above = |level: &Vec<Digest>| {
            let parents = level.chunks(2).filter_map(|pair| pair.iter().copied().reduce(node));
            (level.len() > 1).then(|| parents.collect())
        };
        Self { key, levels: std::iter::successors(Some(leaves), above).collect() }
    }

    pub(crate) fn root(&self) -> Digest {
        self.levels.last().and_then(|top| top.first().copied()).unwrap_or_else(|| sha256(&[]))
    }

    /// `None` if the tree does not have this entry.
    pub(crate) fn path(&self, id: &str, entry: &impl Serialize) -> Option<Path> {
        let salt = salt(&self.key, id);
        let at = self.levels.first()?.binary_search_by_key(&leaf(salt, entry).0, |it| it.0).ok()?;
        let siblings = (0..).zip(&self.levels).filter_map(|(up, level)| level.get((at >> up) ^ 1));
        Some(Path { salt, hashes: siblings.copied().collect() })
    }
}

impl Path {
    pub(crate) fn root(&self, entry: &impl Serialize) -> Digest {
        self.hashes.iter().copied().fold(leaf(self.salt, entry), node)
    }
}

pub(crate) fn signing_input(root: Digest, signed_at: &str) -> Vec<u8> {
    format!("handseal-registry-tree-v1\n{root}\n{signed_at}").into_bytes()
}

fn salt(key: &hmac::Key, id: &str) -> Digest {
    Digest(hmac::sign(key, id.as_bytes()).as_ref().try_into().expect("SHA-256 is 32 bytes"))
}

fn leaf(salt: Digest, entry: &impl Serialize) -> Digest {
    hash([&[0], &salt.0, &serde_json::to_vec(entry).expect("an entry has string keys only")])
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
            let tree = Tree::new(&Signature([1; 64]), ids[..size].iter().map(|id| (&**id, id)));
            for id in &ids[..size] {
                let path = tree.path(id, id).unwrap();
                assert!(path.root(id) == tree.root() && path.root(&"other") != tree.root());
            }
            assert!(tree.path("other", &"other").is_none());
        }
    }
}
