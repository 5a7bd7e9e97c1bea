//! Verifies evidence as it was handed over: in files and folders, whoever opened them.

use handseal_audit::{Log, Report, StoreError};

use crate::{Unreadable, Verifier};

/// A file or folder that an auditor was given.
pub enum Input<'a> {
    /// A file's bytes, as UTF-8 without a byte order mark. It should be a proof.
    File(Vec<u8>),
    /// A folder, which should be an export or an archive.
    Folder {
        /// Its log files and its checkpoint.
        log: Box<dyn Log + 'a>,
        /// The names of its other `.jsonl` files.
        unread: Vec<String>,
    },
}

impl Input<'_> {
    /// The most that is read of a file: room for a proof with the largest bundles.
    pub const MAX_FILE_BYTES: u64 = 100 << 20;
}

/// Why nothing was verified.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    /// The input at this place in the list is no evidence, or was spoilt on its way.
    #[error("{1}")]
    Unreadable(usize, Unreadable),
    /// Reading failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Verifier<'_> {
    /// Verifies a proof, or archives and an export as one log, or holds two proofs of one handoff
    /// against each other.
    pub fn verify_inputs(self, inputs: &[Input<'_>]) -> Result<Report, InputError> {
        use Input::File;
        // A proof with a byte that is not UTF-8 is a damaged one, and fails like any other.
        let text = String::from_utf8_lossy;
        match inputs {
            [File(proof)] => {
                self.verify_proof(&text(proof)).map_err(|cause| InputError::Unreadable(0, cause))
            }
            [File(first), File(second)] => self
                .verify_proofs([&text(first), &text(second)])
                .map_err(|(at, cause)| InputError::Unreadable(at, cause)),
            _ => self.verify_folders(inputs, None),
        }
    }

    /// Verifies these folders, and any log of the verifier's `own`, as one log.
    #[doc(hidden)]
    pub fn verify_folders(
        self,
        inputs: &[Input<'_>],
        own: Option<&dyn Log>,
    ) -> Result<Report, InputError> {
        let (mut logs, mut notes) = (Vec::new(), Vec::new());
        for (at, input) in inputs.iter().enumerate() {
            let unreadable = |cause| Err(InputError::Unreadable(at, cause));
            let Input::Folder { log, unread } = input else { return unreadable(Unreadable::Mixed) };
            match (log.read(0).next(), log.checkpoint(), unread.first()) {
                (None, Some(_), Some(other)) => {
                    return unreadable(Unreadable::Renamed(other.clone()));
                }
                (None, None, _) => return unreadable(Unreadable::NotEvidence),
                _ => logs.push(&**log),
            }
            if let Some(cause) = Unreadable::archive(&**log) {
                return unreadable(cause);
            }
            let note = |name| format!("{name} is no part of the log, and was not read.");
            notes.extend(unread.iter().map(note));
        }
        let mut report =
            self.verify_parts(&Vec::from_iter(own.into_iter().chain(logs.iter().copied())))?;
        let spoilt = |(at, log): (usize, &&dyn Log)| Some((at, Unreadable::export(*log, &report)?));
        if let Some((at, cause)) = logs.iter().enumerate().find_map(spoilt) {
            return Err(InputError::Unreadable(at, cause));
        }
        report.notes.extend(notes);
        Ok(report)
    }
}
