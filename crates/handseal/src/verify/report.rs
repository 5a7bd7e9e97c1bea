use handseal_audit::{Finding, Severity};
use handseal_core::Timestamp;
use serde::Serialize;

/// What a [`Verifier`](crate::Verifier) found. It serialises as `handseal verify --json` prints it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
#[must_use]
pub struct Report {
    /// Whether the records are all there, unchanged and in order.
    pub integrity: IntegrityPass,
    /// Whether the logged envelopes are genuine.
    pub messages: MessagesPass,
    /// What a reader should know that is no fault, such as what could not be checked.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub(crate) registry_signed_at: Option<Timestamp>,
}

impl Report {
    /// The findings of all passes.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.integrity.issues.iter().chain(&self.messages.issues)
    }

    /// The severity of the worst finding.
    pub fn severity(&self) -> Option<Severity> {
        self.findings().map(|finding| finding.severity).max()
    }

    /// Whether nothing was found, not even a warning.
    pub fn is_clean(&self) -> bool {
        self.severity().is_none()
    }
}

/// The result of the integrity pass.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct IntegrityPass {
    /// Whether no finding of this pass is a failure.
    pub valid: bool,
    /// The number of lines.
    pub records: u64,
    /// The findings, in log order.
    pub issues: Vec<Finding>,
}

/// The result of the messages pass.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct MessagesPass {
    /// The number of logged envelopes.
    pub messages_checked: u64,
    /// How many of them verified again.
    pub messages_valid: u64,
    /// The findings, in log order.
    pub issues: Vec<Finding>,
}
