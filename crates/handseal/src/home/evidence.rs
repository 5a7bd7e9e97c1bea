//! Verifying a home's log, and what the home gives an outsider: checkpoints, exports and proofs.

use std::path::Path;

use handseal_handoff::HandoffId;
use handseal_ledger::{Evidence, KeySource};

use crate::{
    Checkpoint, Error, Finding, Home, LedgerError, Pruned, Report, Timestamp, Verifier,
    verify::with_opened,
};

impl Home {
    /// Verifies the log against the chain key and the pinned owners. Changes nothing.
    pub fn verify(&self) -> Result<Report, Error> {
        self.verify_with(self.verifier()?)
    }

    /// The same with a [`verifier`](Self::verifier) that you have told more. It also holds the log
    /// against all that this home has seen of it.
    pub fn verify_with(&self, verifier: Verifier<'_>) -> Result<Report, Error> {
        self.verify_with_archives(verifier, &[] as &[&Path])
    }

    /// The same, with the [archives](Self::prune) in these folders as the start of the log.
    pub fn verify_with_archives(
        &self,
        verifier: Verifier<'_>,
        archives: &[impl AsRef<Path>],
    ) -> Result<Report, Error> {
        let store = self.store();
        if !store.exists()? {
            return Err(Error::NoLog(store.name().unwrap_or_default()));
        }
        let own = store.snapshot()?;
        let mut report =
            with_opened(archives, |inputs| verifier.verify_folders(inputs, Some(&*own)))?;
        match report.integrity.valid.then(|| self.checker.ledger().check_watermark()) {
            Some(Err(cut @ (LedgerError::LogCut(_) | LedgerError::OlderCopy(..)))) => {
                report.integrity.valid = false;
                report.integrity.issues.push(Finding::fail(
                    "log_truncated",
                    report.integrity.records,
                    cut,
                ));
            }
            Some(Err(other @ LedgerError::OtherStore(_))) => return Err(other.into()),
            _ => {}
        }
        Ok(report)
    }

    /// A verifier with this home's chain key and pinned owners.
    pub fn verifier<'a>(&self) -> Result<Verifier<'a>, Error> {
        Ok(Verifier::new(self.files.layout.read_anchors()?, self.checker.now())
            .pinned(!self.files.layout.read_owners()?.pinned().is_empty())
            .chain_key(self.checker.ledger().snapshot()?.1)
            .known_statements(self.files.configured_keys().statements.others().to_vec()))
    }

    /// Signs a checkpoint of the log as it stands, and has any [witnesses](Self::reach_witnesses) cosign
    /// it. Keep a copy where the log's keeper cannot reach it, and a later rewrite or rollback will show.
    pub fn checkpoint(&self) -> Result<Checkpoint, Error> {
        self.with_log_key(Evidence::checkpoint)
    }

    /// Logs any count of rejections, and covers with a checkpoint all that this process has logged.
    /// Dropping the last handle on the home does so too; call this where that may not happen.
    pub fn flush(&self) {
        self.checker.flush();
    }

    /// Writes the log, and a checkpoint that covers all of it, into a new or empty folder.
    pub fn export(&self, folder: &Path) -> Result<Checkpoint, Error> {
        self.with_log_key(|evidence| evidence.export(folder))
    }

    /// The text of a small file that proves one handoff's records to whoever has the owner's
    /// public key. It shows no other message or handoff.
    pub fn prove(&self, id: &HandoffId) -> Result<String, Error> {
        self.with_log_key(|evidence| evidence.prove(id))
    }

    /// The same for the record with this number. For a step of a handoff, it proves the handoff.
    pub fn prove_record(&self, seq: u64) -> Result<String, Error> {
        self.with_log_key(|evidence| evidence.prove_record(seq))
    }

    /// Takes the records before `before` out of the log, while writers run. They go into the folder
    /// `archive`, which is new or empty; with none they are discarded. If it is interrupted, call it
    /// again.
    pub fn prune(&self, before: Timestamp, archive: Option<&Path>) -> Result<Pruned, Error> {
        self.with_log_key(|evidence| evidence.prune(before, archive))
    }

    /// A home that `init` did not make has no endorsed log key until it needs one.
    pub(super) fn with_log_key<T>(
        &self,
        give: impl Fn(&Evidence) -> Result<T, LedgerError>,
    ) -> Result<T, Error> {
        let evidence = self.checker.evidence();
        match give(&evidence) {
            Err(LedgerError::NoLogKey | LedgerError::LogKeyUnendorsed(_)) => self.log_key()?,
            given => return Ok(given?),
        };
        if self.files.layout.owner_key().exists() {
            self.add_log_key(None)?;
        }
        Ok(give(&evidence)?)
    }
}
