//! Roots, proofs and checkpoints, held against two independent implementations.
#![allow(clippy::unwrap_used, reason = "helpers fail as their tests do")]

use std::convert::Infallible;

use base64::{Engine, engine::general_purpose::STANDARD};
use handseal_audit::{Checkpoint, Tree, leaf_hash, tree};
use handseal_core::Digest;
use handseal_identity::{SigningKey, sha256};
use proptest::{prelude::*, test_runner::RngSeed};
use signed_note::{Note, StandardVerifier, VerifierList};
use tlog_tiles::{Hash, HashReader};

const ORIGIN: &str = "example.com/log";

fn log_key() -> SigningKey {
    SigningKey::from_seed(&sha256(b"fixture key log").0)
}

/// The same lines in our tree and in the oracle's.
#[derive(Default)]
struct Both {
    leaves: Vec<Digest>,
    stored: Vec<Hash>,
}

impl HashReader for Both {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        Ok(indexes.iter().map(|at| self.stored[*at as usize]).collect())
    }
}

impl Both {
    fn of(size: u64) -> Self {
        let mut both = Self::default();
        for at in 0..size {
            let line = format!("line {at}").into_bytes();
            both.stored.extend(tlog_tiles::stored_hashes(at, &line, &both).unwrap());
            both.leaves.push(leaf_hash(&line));
        }
        both
    }

    fn tree(&self) -> Tree {
        self.leaves.iter().copied().collect()
    }

    fn check_proof(&self, at: u64) {
        let (size, root) = (self.leaves.len() as u64, self.tree().root());
        let hash = |subtree: tree::Subtree| {
            let under: Tree = subtree.leaves().map(|at| self.leaves[at as usize]).collect();
            Ok::<_, Infallible>(under.root())
        };
        let (leaf, proof) = (self.leaves[at as usize], tree::prove(at, size, hash).unwrap());
        let theirs = proof.iter().map(|hash| Hash(hash.0)).collect();
        tlog_tiles::check_record(&theirs, size, Hash(root.0), at, Hash(leaf.0)).unwrap();
        assert!(tree::is_included(leaf, at, &proof, size, root));

        let longer = [&proof[..], &[leaf]].concat();
        assert!(!tree::is_included(leaf, at, &longer, size, root));
        assert!(!tree::is_included(leaf, at + 1, &proof, size, root));
        assert!(!tree::is_included(leaf_hash(b"other"), at, &proof, size, root));
    }

    fn check_checkpoint(&self) {
        let ours = Checkpoint::sign(ORIGIN, &self.tree(), &log_key()).unwrap();
        let key = [&[1][..], &log_key().public().0].concat();
        let id = signed_note::key_id(ORIGIN, &key);
        let verifier = format!("{ORIGIN}+{id:08x}+{}", STANDARD.encode(key));
        let known = VerifierList::new(vec![Box::new(StandardVerifier::new(&verifier).unwrap())]);
        let note = Note::from_bytes(ours.to_string().as_bytes()).unwrap();
        assert_eq!(note.verify(&known).unwrap().0.len(), 1);

        let read = tlog_tiles::Checkpoint::from_bytes(note.text()).unwrap();
        let size = self.leaves.len() as u64;
        let root = tlog_tiles::tree_hash(size, self).unwrap();
        assert_eq!((read.origin(), read.size(), *read.hash()), (ORIGIN, size, root));
    }
}

#[test]
fn the_oracles_accept_every_small_tree() {
    for size in 0..=33 {
        let both = Both::of(size);
        both.check_checkpoint();
        (0..size).for_each(|at| both.check_proof(at));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 32, ..Default::default() })]

    #[test]
    fn the_oracles_accept_trees_of_random_size(size in 1..5000_u64, at: u64) {
        let both = Both::of(size);
        both.check_checkpoint();
        both.check_proof(at % size);
    }
}

#[test]
fn a_checkpoint_survives_copying_and_cosigning_but_no_edit() {
    let tree: Tree = b"abcde".chunks(1).map(leaf_hash).collect();
    assert_eq!(STANDARD.encode(tree.root().0), "/hSlQm+9cMD6c/UjQq/tDaC9I8SDhmLM9riKMHDq2Xs=");
    let note = Checkpoint::sign(ORIGIN, &tree, &log_key()).unwrap().to_string();
    let line_of = |origin, tree: &Tree, key: &SigningKey| {
        Checkpoint::sign(origin, tree, key).unwrap().to_string().lines().last().unwrap().to_owned()
    };
    let stranger = SigningKey::from_seed(&[1; 32]);
    for (copy, holds) in [
        (format!("\u{feff}\r\n{}\r\n", note.replace('\n', "\r\n")), true),
        (format!("{note}{}\n", line_of("witness", &tree, &stranger)), true),
        (format!("{note}{}\n", line_of(ORIGIN, &Tree::default(), &log_key())), false),
        (note.replace("\n5\n", "\n6\n"), false),
        (Checkpoint::sign(ORIGIN, &tree, &stranger).unwrap().to_string(), false),
    ] {
        assert_eq!(
            Checkpoint::parse(&copy).unwrap().is_signed_by(log_key().public()),
            holds,
            "{copy}"
        );
    }
    for (from, to, says) in
        [("\n5\n", "\n05\n", "size"), ("/hSl", "", "root"), ("—", "-", "signature lines")]
    {
        assert!(Checkpoint::parse(&note.replace(from, to)).unwrap_err().to_string().contains(says));
    }
}

#[test]
fn every_consistency_proof_of_a_small_tree_is_the_oracles_and_no_other_holds() {
    let (both, other) = (Both::of(40), leaf_hash(b"other"));
    let root = |leaves: std::ops::Range<u64>| {
        Tree::from_iter(leaves.map(|at| both.leaves[at as usize])).root()
    };
    for (old, size) in (1..=40).flat_map(|size| (1..=size).map(move |old| (old, size))) {
        let hash = |subtree: tree::Subtree| Ok::<_, Infallible>(root(subtree.leaves()));
        let proof = tree::prove_consistency(old, size, hash).unwrap();
        let theirs = tlog_tiles::prove_tree(size, old, &both).unwrap();
        assert_eq!(proof, Vec::from_iter(theirs.iter().map(|hash| Digest(hash.0))));

        let (before, after) = ((old, root(0..old)), (size, root(0..size)));
        assert!(tree::is_consistent(before, &proof, after));
        assert!(!tree::is_consistent((old, other), &proof, after));
        assert!(!tree::is_consistent(before, &proof, (size, other)));
        assert!(!tree::is_consistent(before, &[&proof[..], &[other]].concat(), after));
        assert!(!tree::is_consistent((size + 1, after.1), &[], after));
        assert!(!tree::is_consistent((0, other), &[], after));
        for at in 0..proof.len() {
            let mut changed = proof.clone();
            changed[at] = other;
            assert!(!tree::is_consistent(before, &changed, after));
        }
    }
}
