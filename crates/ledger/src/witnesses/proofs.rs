//! The earlier checkpoints in a proof: one that the auditor kept, and those that date its records.

use std::collections::BTreeMap;

use handseal_audit::{Checkpoint, Earlier, Record, StoreError, records::action::COSIGNED};
use handseal_handoff::proof::Proof;

use super::first::FirstCosigned;
use crate::{
    Error, Evidence,
    index::{
        Lookup,
        term::{BLOCK_RECORDS, Term},
    },
};

/// How many blocks with cosignatures are read after a record, in search of a witness that was down.
const MAX_BLOCKS: usize = 4;

impl Evidence {
    /// `proof`, which this log gave, with what shows that its checkpoint extends `kept`.
    pub fn link_proof(&self, proof: &str, kept: &Checkpoint) -> Result<String, Error> {
        let mut proof: Proof = serde_json::from_str(proof).map_err(StoreError::new)?;
        let own = Checkpoint::parse(proof.checkpoint.as_deref().unwrap_or_default())?;
        let not_extended = |cause| Error::NotExtended(kept.size(), cause);
        if kept.origin() != own.origin() {
            return Err(not_extended("it is another log's"));
        } else if kept.size() > own.size() {
            return Err(not_extended("the log has fewer, so it was cut or rolled back"));
        }
        let hashes = self.0.look_up(|lookup| lookup.prove_extends(kept.size(), &own))?;
        let earlier = Earlier::new(kept.clone(), &hashes.ok_or(Error::PrunedSince(kept.size()))?);
        if !earlier.leads_to(own.size(), own.root()) {
            return Err(not_extended("the log has other records, so it was rewritten"));
        }
        proof.earlier.push(earlier);
        Ok(proof.to_json())
    }

    /// For each record of `proof`, the first checkpoint that each witness cosigned after it.
    pub(crate) fn first_cosigned(
        &self,
        proof: &Proof,
        own: &Checkpoint,
    ) -> Result<Vec<Earlier>, Error> {
        if self.0.ledger.logged_witnesses().is_empty() {
            return Ok(Vec::new());
        }
        self.0.look_up(|lookup| {
            let mut blocks = lookup.cursors(Term::Action(COSIGNED))?;
            blocks.reverse();
            let (mut found, mut linked) = (BTreeMap::new(), Vec::new());
            for record in &proof.records {
                found.extend(first_after(lookup, &blocks, record.index)?);
            }
            for checkpoint in found.into_values().filter(|it| it.size() < own.size()) {
                let hashes = lookup.prove_extends(checkpoint.size(), own)?;
                linked.extend(hashes.map(|hashes| Earlier::new(checkpoint, &hashes)));
            }
            Ok(linked)
        })
    }
}

/// The logged checkpoints that are some signer's first to cover the record `at`, by their positions.
/// `blocks` has the cursor of the first in each block.
fn first_after(
    lookup: &Lookup<'_>,
    blocks: &[u64],
    at: u64,
) -> Result<BTreeMap<u64, Checkpoint>, Error> {
    let is_before = |cursor: &u64| {
        let line = lookup.log.read(*cursor).next().and_then(Result::ok);
        let seq = line.and_then(|line| Some(Record::parse(&line.bytes).ok()?.seq));
        seq.is_none_or(|seq| seq / BLOCK_RECORDS < at / BLOCK_RECORDS)
    };
    let (mut found, mut first) = (BTreeMap::new(), FirstCosigned::covering(at + 1));
    for cursor in blocks[blocks.partition_point(is_before)..].iter().take(MAX_BLOCKS) {
        for line in lookup.log.read(*cursor).take(BLOCK_RECORDS as usize) {
            if let Ok(record) = Record::parse(&line?.bytes) {
                found.extend(first.take(&record).map(|checkpoint| (record.seq, checkpoint)));
            }
        }
    }
    Ok(found)
}
