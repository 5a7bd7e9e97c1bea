use serde::Serialize;

use crate::{Finding, Severity};

/// What a verifier found. It serialises as `handseal verify --json` prints it.
///
/// Later versions add fields, so build one from `Report::default()`.
#[derive(Clone, Debug, Default, Serialize)]
#[must_use]
pub struct Report {
    /// Whether the records are all there, unchanged and in order.
    pub integrity: IntegrityPass,
    /// Whether each session's events are all there.
    pub completeness: CompletenessPass,
    /// Whether each handoff is genuine and finished.
    pub handoffs: HandoffsPass,
    /// Whether the logged envelopes are genuine.
    pub messages: MessagesPass,
    /// What a reader should know that is no fault, such as what could not be checked.
    pub notes: Vec<String>,
}

impl Report {
    /// The findings of all passes.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        let Self { integrity, completeness, handoffs, messages, .. } = self;
        [&integrity.issues, &completeness.issues, &handoffs.issues, &messages.issues]
            .into_iter()
            .flatten()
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
#[derive(Clone, Debug, Default, Serialize)]
pub struct IntegrityPass {
    /// Whether no finding of this pass is a failure.
    pub valid: bool,
    /// The number of records.
    pub records: u64,
    /// The findings, in log order.
    pub issues: Vec<Finding>,
}

impl IntegrityPass {
    /// The result for these findings, in any order.
    pub fn new(records: u64, mut issues: Vec<Finding>) -> Self {
        issues.sort_by_key(|finding| finding.record);
        Self {
            valid: issues.iter().all(|finding| finding.severity < Severity::Fail),
            records,
            issues,
        }
    }
}

/// The result of the completeness pass.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CompletenessPass {
    /// The number of sessions.
    pub sessions_checked: u64,
    /// How many of them have no finding.
    pub sessions_complete: u64,
    /// The findings, in log order.
    pub issues: Vec<Finding>,
}

/// The result of the handoffs pass.
#[derive(Clone, Debug, Default, Serialize)]
pub struct HandoffsPass {
    /// The number of handoffs.
    pub handoffs_checked: u64,
    /// How many of them have no finding.
    pub handoffs_valid: u64,
    /// How many of them are waiting for an ack or a result.
    pub handoffs_open: u64,
    /// The findings, in log order.
    pub issues: Vec<Finding>,
}

/// The result of the messages pass.
#[derive(Clone, Debug, Default, Serialize)]
pub struct MessagesPass {
    /// The number of logged envelopes.
    pub messages_checked: u64,
    /// How many of them verified again.
    pub messages_valid: u64,
    /// The findings, in log order.
    pub issues: Vec<Finding>,
}
