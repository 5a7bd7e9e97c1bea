//! The Merkle tree of RFC 6962, section 2.1, over the log's leaf hashes.

use std::{cmp::Ordering, ops::Range};

use base64::{Engine, engine::general_purpose::STANDARD};
use handseal_core::Digest;
use serde::{Deserialize, Serialize};

use crate::chain::sha256;

pub(crate) fn node_hash(left: Digest, right: Digest) -> Digest {
    sha256(&[&[1], &left.0, &right.0])
}

/// A perfect subtree: the `index`th run of 2^`level` leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subtree {
    /// Its height. A leaf has 0.
    pub level: u32,
    /// Its place among the subtrees of that height.
    pub index: u64,
}

impl Subtree {
    /// The largest subtrees that cover `leaves`, from left to right.
    pub fn covering(mut leaves: Range<u64>) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let fits = leaves.end.checked_sub(leaves.start)?.checked_ilog2()?;
            let level = fits.min(leaves.start.trailing_zeros());
            let index = leaves.start >> level;
            leaves.start += 1 << level;
            Some(Self { level, index })
        })
    }

    /// The leaves under it.
    pub fn leaves(self) -> Range<u64> {
        self.index << self.level..(self.index + 1) << self.level
    }
}

/// The right edge of a tree, which is all that it takes to add a leaf or give the root.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree {
    size: u64,
    /// One hash for each bit that is set in `size`, the largest subtree first.
    edge: Vec<Digest>,
}

impl Tree {
    /// The number of leaves.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Adds a leaf.
    pub fn push(&mut self, leaf: Digest) {
        self.push_subtree(0, leaf, |_, _| {});
    }

    /// Adds a subtree of this height, whose number of leaves must divide the tree's. Tells
    /// `completed` of each larger subtree that this fills.
    pub fn push_subtree(
        &mut self,
        level: u32,
        mut hash: Digest,
        mut completed: impl FnMut(Subtree, Digest),
    ) {
        for level in level + 1..=level + (self.size >> level).trailing_ones() {
            hash = node_hash(self.edge.pop().unwrap_or_default(), hash);
            completed(Subtree { level, index: self.size >> level }, hash);
        }
        self.edge.push(hash);
        self.size += 1 << level;
    }

    /// The root hash.
    pub fn root(&self) -> Digest {
        join(&self.edge)
    }
}

impl FromIterator<Digest> for Tree {
    fn from_iter<I: IntoIterator<Item = Digest>>(leaves: I) -> Self {
        let mut tree = Self::default();
        leaves.into_iter().for_each(|leaf| tree.push(leaf));
        tree
    }
}

/// The root over perfect subtrees of falling size.
fn join(edge: &[Digest]) -> Digest {
    edge.iter()
        .rev()
        .copied()
        .reduce(|right, left| node_hash(left, right))
        .unwrap_or_else(|| sha256(&[]))
}

/// The leaves under each sibling on the way from leaf `index` to the root, the lowest first.
fn siblings(index: u64, size: u64) -> Vec<Range<u64>> {
    let (mut within, mut siblings) = (0..size, Vec::new());
    while within.end - within.start > 1 {
        let split = within.start + (1 << (within.end - within.start - 1).ilog2());
        let (left, right) = (within.start..split, split..within.end);
        let (own, sibling) = if index < split { (left, right) } else { (right, left) };
        siblings.push(sibling);
        within = own;
    }
    siblings.reverse();
    siblings
}

/// The inclusion proof of leaf `index` in the tree of `size` leaves. `hash` gives any subtree's.
pub fn prove<E>(
    index: u64,
    size: u64,
    mut hash: impl FnMut(Subtree) -> Result<Digest, E>,
) -> Result<Vec<Digest>, E> {
    siblings(index, size).into_iter().map(|leaves| root_over(leaves, &mut hash)).collect()
}

/// The root over `leaves`, which are all that lie under some node, or all that come before some leaf.
pub fn root_over<E>(
    leaves: Range<u64>,
    hash: impl FnMut(Subtree) -> Result<Digest, E>,
) -> Result<Digest, E> {
    let edge = Subtree::covering(leaves).map(hash).collect::<Result<Vec<_>, _>>()?;
    Ok(join(&edge))
}

/// Whether `proof` shows `leaf` at `index` under `root`. Take `size` from the signed checkpoint.
pub fn is_included(leaf: Digest, index: u64, proof: &[Digest], size: u64, root: Digest) -> bool {
    let siblings = siblings(index, size);
    let climb = |hash, (leaves, sibling): (&Range<u64>, &Digest)| {
        if leaves.start > index { node_hash(hash, *sibling) } else { node_hash(*sibling, hash) }
    };
    index < size
        && siblings.len() == proof.len()
        && siblings.iter().zip(proof).fold(leaf, climb) == root
}

/// The leaves under each node of a consistency proof, the lowest first. It is the way up from the
/// largest subtree that ends the old tree, which is listed too unless it is all of that.
fn consistency_nodes(old: u64, size: u64) -> Vec<Range<u64>> {
    if old == 0 || old >= size {
        return Vec::new();
    }
    let last = old - (1 << old.trailing_zeros())..old;
    let above = siblings(old - 1, size).into_iter().filter(|node| !last.contains(&node.start));
    (last.start > 0).then(|| last.clone()).into_iter().chain(above).collect()
}

/// The proof that the tree of `size` leaves begins with that of `old`. `hash` gives any subtree's.
pub fn prove_consistency<E>(
    old: u64,
    size: u64,
    mut hash: impl FnMut(Subtree) -> Result<Digest, E>,
) -> Result<Vec<Digest>, E> {
    consistency_nodes(old, size).into_iter().map(|leaves| root_over(leaves, &mut hash)).collect()
}

/// Whether `proof` shows that the tree `new` begins with the tree `old`. Each is a size and a root.
pub fn is_consistent(old: (u64, Digest), proof: &[Digest], new: (u64, Digest)) -> bool {
    let nodes = consistency_nodes(old.0, new.0);
    let climb =
        |(before, after), (leaves, &hash): (&Range<u64>, &Digest)| match leaves.end.cmp(&old.0) {
            Ordering::Equal => (hash, hash),
            Ordering::Less => (node_hash(hash, before), node_hash(hash, after)),
            Ordering::Greater => (before, node_hash(after, hash)),
        };
    match old.0 {
        _ if old.0 > new.0 || nodes.len() != proof.len() => false,
        0 => old.1 == join(&[]),
        _ => nodes.iter().zip(proof).fold((old.1, old.1), climb) == (old.1, new.1),
    }
}

/// A proof's hashes in base64, as files and requests have them.
pub fn encode(hashes: &[Digest]) -> Vec<String> {
    hashes.iter().map(|hash| STANDARD.encode(hash.0)).collect()
}

/// The reverse of [`encode`].
pub fn decode(hashes: &[String]) -> Option<Vec<Digest>> {
    hashes.iter().map(|hash| Some(Digest(STANDARD.decode(hash).ok()?.try_into().ok()?))).collect()
}
