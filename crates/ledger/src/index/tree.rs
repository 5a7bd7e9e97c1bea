//! Inclusion and consistency proofs, made with the help of the index.

use std::collections::{HashMap, hash_map::Entry};

use handseal_audit::{
    Checkpoint, Record, Tree, leaf_hash,
    tree::{self, Subtree},
};
use handseal_core::Digest;

use super::{
    Lookup,
    term::{BLOCK_LEVEL, BLOCK_RECORDS, Term},
};
use crate::Error;

impl Lookup<'_> {
    /// The inclusion proof of the line at position `at`, checked against `checkpoint`.
    pub(crate) fn prove(
        &mut self,
        at: u64,
        line: &[u8],
        checkpoint: &Checkpoint,
    ) -> Result<Vec<Digest>, Error> {
        self.or_rebuilt(|lookup| {
            let mut blocks = HashMap::new();
            // A missing hash gives a wrong proof, which is then found out like any other.
            let hash =
                |subtree| lookup.subtree(subtree, &mut blocks).map(Option::unwrap_or_default);
            let proof = tree::prove(at, checkpoint.size(), hash)?;
            Ok(tree::is_included(leaf_hash(line), at, &proof, checkpoint.size(), checkpoint.root())
                .then_some(proof))
        })
    }

    /// The size and root of the whole log's tree.
    pub(crate) fn head(&self) -> (u64, Digest) {
        (self.index.tree.size(), self.index.tree.root())
    }

    /// [`prove_consistency`](Self::prove_consistency) up to a checkpoint.
    pub(crate) fn prove_extends(
        &mut self,
        old: u64,
        checkpoint: &Checkpoint,
    ) -> Result<Option<Vec<Digest>>, Error> {
        self.prove_consistency(old, (checkpoint.size(), checkpoint.root()))
    }

    /// The proof that the log's tree of this size and root begins with its first `old` records, which
    /// are no more than that. `None` if the hashes that this takes have been pruned.
    pub(crate) fn prove_consistency(
        &mut self,
        old: u64,
        new: (u64, Digest),
    ) -> Result<Option<Vec<Digest>>, Error> {
        // Asked first, since a hash that is missing has the index rebuilt.
        let first = self.log.read(self.log.own().start).next().transpose()?;
        let start = first.and_then(|line| Some(Record::parse(&line.bytes).ok()?.seq));
        if Some(old) < start {
            return Ok(None);
        }
        self.or_rebuilt(|lookup| {
            let mut blocks = HashMap::new();
            let mut hash =
                |subtree| lookup.subtree(subtree, &mut blocks).map(Option::unwrap_or_default);
            let proof = tree::prove_consistency(old, new.0, &mut hash)?;
            // A witness would take a wrong proof for a fork.
            let holds = tree::is_consistent((old, tree::root_over(0..old, hash)?), &proof, new);
            Ok(holds.then_some(Some(proof)))
        })
    }

    fn subtree(
        &self,
        subtree: Subtree,
        blocks: &mut HashMap<u64, Vec<(Subtree, Digest)>>,
    ) -> Result<Option<Digest>, Error> {
        if subtree.level >= BLOCK_LEVEL {
            return Ok(self.node(subtree.level, subtree.index).map(|(hash, _)| hash));
        }
        let leaves = subtree.leaves();
        let pieces = match blocks.entry(leaves.start / BLOCK_RECORDS * BLOCK_RECORDS) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let pieces = self.block(*new.key())?;
                new.insert(pieces)
            }
        };
        let mut tree = Tree::default();
        for (piece, hash) in
            pieces.iter().filter(|(piece, _)| leaves.contains(&piece.leaves().start))
        {
            tree.push_subtree(piece.level, *hash, |_, _| {});
        }
        Ok((tree.size() == 1 << subtree.level).then(|| tree.root()))
    }

    /// The leaves of the block that starts at `first`, and the subtrees that stand for pruned ones.
    fn block(&self, first: u64) -> Result<Vec<(Subtree, Digest)>, Error> {
        // Reading starts at the line that ends the largest subtree before the block.
        let (cursor, mut at) = match Subtree::covering(0..first).last() {
            Some(before) => match self.node(before.level, before.index) {
                Some((_, cursor)) => (cursor, first - 1),
                None => return Ok(Vec::new()),
            },
            None => (0, 0),
        };
        let mut pieces = Vec::new();
        for line in self.log.read(cursor) {
            pieces.extend(line?.subtrees(at));
            at = pieces.last().map_or(at, |(last, _)| last.leaves().end);
            if at >= first + BLOCK_RECORDS {
                break;
            }
        }
        Ok(pieces)
    }

    fn node(&self, level: u32, index: u64) -> Option<(Digest, u64)> {
        let posting = self.postings(Term::Subtree(Subtree { level, index }), 1)?.pop()?;
        Some((Digest(posting.value().try_into().ok()?), posting.cursor()))
    }
}
