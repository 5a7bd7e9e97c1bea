//! What a home gives an outsider: checkpoints, exports and proofs.

use std::path::Path;

use handseal_audit::Checkpoint;
use handseal_fs::Context;
use handseal_handoff::HandoffId;
use handseal_identity::{PublicKey, Statement};

use super::{Added, Home, layout::ensure_key};
use crate::{
    Error,
    proof::Proof,
    source::Source,
    store::{CHECKPOINT, file_name},
};

/// An export's files are about this large, which bounds the memory that writing it takes.
const EXPORT_FILE_BYTES: usize = 16 << 20;

impl Home {
    /// The key that signs this home's checkpoints, made if it never had one.
    pub fn log_key(&self) -> Result<PublicKey, Error> {
        let existing = self.files.log_key(self.store().snapshot()?.checkpoint().is_some())?;
        Ok(existing
            .map_or_else(|| ensure_key(&self.files.layout.log_key(), self.files.clock().now()), Ok)?
            .public())
    }

    /// Endorses another home's log key or, with `None`, this home's, made if need be.
    pub fn add_log_key(&self, public: Option<PublicKey>) -> Result<Added, Error> {
        let local = || {
            Ok::<_, Error>(
                ensure_key(&self.files.layout.log_key(), self.files.clock().now())?.public(),
            )
        };
        let (key, mut change) = (public.map_or_else(local, Ok)?, self.change_keys()?);
        if !change.writer.in_force().endorses(key) {
            match change.owner_key()? {
                Some(owner) => {
                    change.state([Statement::log_key(key, change.writer.now(), &owner)])?
                }
                None if public.is_none() => return Ok(Added::AwaitsOwner(key)),
                None => return Err(self.not_owner()),
            }
        }
        change.commit().map(|()| Added::Registered(key))
    }

    /// Signs a checkpoint of the log as it stands. Keep a copy where the log's keeper cannot
    /// reach it, and a later rewrite or rollback will show.
    pub fn checkpoint(&self) -> Result<Checkpoint, Error> {
        if let Some(checkpoint) = self.ledger.checkpoint()? {
            return Ok(checkpoint);
        }
        // A home that `init` did not make has no endorsed log key until it needs one.
        let key = self.log_key()?;
        if self.files.layout.owner_key().exists() {
            self.add_log_key(None)?;
        }
        self.ledger.checkpoint()?.ok_or(Error::LogKeyUnendorsed(key))
    }

    /// Covers with a checkpoint all that this process has logged. Dropping the last handle on the
    /// home does so too; call this where that may not happen.
    pub fn flush(&self) {
        self.ledger.pay_checkpoint();
    }

    /// Writes the log, and a checkpoint that covers all of it, into a new or empty folder.
    pub fn export(&self, folder: &Path) -> Result<Checkpoint, Error> {
        if folder.exists() && folder.read_dir().cannot("list", folder)?.next().is_some() {
            return Err(Error::NotEmpty(folder.into()));
        }
        let (checkpoint, log) = (self.checkpoint()?, self.store().snapshot()?);
        let (mut start, mut bytes) = (0, Vec::new());
        for (number, line) in (1..=checkpoint.size()).zip(log.read(0)) {
            bytes.extend(line?.bytes);
            bytes.push(b'\n');
            if bytes.len() >= EXPORT_FILE_BYTES || number == checkpoint.size() {
                handseal_fs::create(&folder.join(file_name(start)), &bytes)?;
                start += std::mem::take(&mut bytes).len() as u64;
            }
        }
        // Last, so that an export that was cut short does not verify.
        handseal_fs::create(&folder.join(CHECKPOINT), checkpoint.to_string().as_bytes())?;
        Ok(checkpoint)
    }

    /// The text of a small file that proves one handoff's records to whoever has the owner's
    /// public key. It shows the registry, and no other message or handoff.
    pub fn prove(&self, id: &HandoffId) -> Result<String, Error> {
        let checkpoint = self.checkpoint()?;
        self.ledger
            .look_up(|lookup| Proof::gather(lookup, id, &checkpoint))
            .map(|proof| proof.to_json())
    }
}
