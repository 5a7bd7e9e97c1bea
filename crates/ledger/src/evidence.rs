//! What a log's keeper gives an outsider: checkpoints, exports and proofs.

use std::{path::Path, sync::Arc};

use handseal_audit::{Checkpoint, StoreError};
use handseal_core::lock;
use handseal_fs::{Context, MAX_BUNDLE_BYTES};
use handseal_handoff::HandoffId;
use handseal_store::FileStore;

use crate::{
    Error,
    index::Index,
    proof::{Subject, gather},
    summary::LogSummary,
};

/// Gives evidence from a log, under a log key that an owner has endorsed. Clones share the log.
#[derive(Clone)]
pub struct Evidence(pub(crate) Arc<Index>);

impl Evidence {
    /// Writes the log, and a checkpoint that covers all of it, into a new or empty folder.
    pub fn export(&self, folder: &Path) -> Result<Checkpoint, Error> {
        if folder.exists() && folder.read_dir().cannot("list", folder)?.next().is_some() {
            return Err(Error::NotEmpty(folder.into()));
        }
        let start = self.0.ledger.own_log()?.own().start;
        let checkpoint = self.checkpoint()?;
        let (log, key) = self.0.ledger.snapshot()?;
        // The checkpoint has to cover the record of the cut.
        if log.own().start != start {
            return self.export(folder);
        }
        // A writer reads only what its cache does not cover, and an export must be sound throughout.
        LogSummary::default().caught_up(&*log, &key)?;
        FileStore::export(&*log, &checkpoint, folder)?;
        Ok(checkpoint)
    }

    /// The text of a small file that proves one handoff's records to whoever has the owner's
    /// public key. It shows no other message or handoff.
    pub fn prove(&self, id: &HandoffId) -> Result<String, Error> {
        self.prove_subject(Subject::Handoff(id))
    }

    /// The same for the record with this number. For a step of a handoff, it proves the handoff.
    pub fn prove_record(&self, seq: u64) -> Result<String, Error> {
        self.prove_subject(Subject::Record(seq))
    }

    fn prove_subject(&self, subject: Subject<'_>) -> Result<String, Error> {
        let checkpoint = self.checkpoint()?;
        let key = lock(&self.0.ledger.state).as_ref().and_then(|state| state.log_key.clone());
        let key = key.filter(|key| checkpoint.is_signed_by(key.public()));
        let key = key.ok_or_else(|| StoreError::new("the log key has just changed: try again"))?;
        let keys = self.0.ledger.keys_in_force();
        let (mut proof, registries) =
            self.0.look_up(|lookup| gather(lookup, subject, &checkpoint, &keys))?;
        proof.earlier = self.first_cosigned(&proof, &checkpoint)?;
        proof.signature = Some(key.sign(&proof.signing_input(&checkpoint, &registries)));
        match proof.to_json() {
            text if text.len() as u64 > MAX_BUNDLE_BYTES => Err(Error::ProofTooLarge),
            text => Ok(text),
        }
    }
}
