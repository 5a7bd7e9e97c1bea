//! The result of a verification, pass by pass.

use std::collections::{BTreeSet, HashSet};

use handseal_core::{AgentId, Digest};
use handseal_identity::PublicKey;
use serde::Serialize;

use crate::{Finding, RecordSet, Severity, Witnessed};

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
    /// The events that name an agent. Findings about them are among those about messages.
    #[serde(skip_serializing_if = "EventCounts::is_empty")]
    pub events: EventCounts,
    /// What the log was checked with. An air-trust store has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
    /// Who vouched for each signer. It is empty unless the evidence is of a named organisation.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub signers: Vec<Vouched>,
    /// What the witnesses have cosigned, if the verifier was given any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub witnesses: Option<Witnessed>,
    /// The size of an earlier checkpoint. Findings that held then are [old](Finding::old).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_since: Option<u64>,
    /// What a reader should know that is no fault, such as what could not be checked.
    pub notes: Vec<String>,
}

/// How many of an application's events name an agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct EventCounts {
    /// Those that have a signature.
    pub signed: u64,
    /// Of those, the ones that are that agent's word.
    pub valid: u64,
    /// Those that have none, and so are only the word of whoever logged them.
    pub unsigned: u64,
}

impl EventCounts {
    /// Whether no event names an agent.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Report {
    /// Whether no owner was pinned. Then even a log with no findings could be anybody's work.
    pub fn is_unpinned(&self) -> bool {
        self.evidence.as_ref().is_some_and(|evidence| evidence.owners.is_empty())
    }

    /// How many records were read, leaving out those that were pruned or only carried over.
    pub fn own_records(&self) -> u64 {
        let records = self.integrity.records;
        let own =
            |evidence: &Evidence| evidence.end.unwrap_or(records).saturating_sub(evidence.start);
        self.evidence.as_ref().map_or(records, own)
    }

    /// The findings of all passes.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        let Self { integrity, completeness, handoffs, messages, .. } = self;
        [&integrity.issues, &completeness.issues, &handoffs.issues, &messages.issues]
            .into_iter()
            .flatten()
    }

    /// The severity of the worst finding that counts.
    pub fn severity(&self) -> Option<Severity> {
        self.severity_of(self.findings())
    }

    /// The same among some of the findings only. A failure of integrity always counts.
    pub fn severity_of<'a>(&self, findings: impl Iterator<Item = &'a Finding>) -> Option<Severity> {
        let new = findings.filter(|finding| !finding.old);
        let broken =
            self.integrity.issues.iter().filter(|finding| finding.severity == Severity::Fail);
        new.map(|finding| finding.severity).max().max(broken.map(|finding| finding.severity).max())
    }

    /// Whether the evidence vouches for every record that it holds. An air-trust store and a
    /// damaged proof have no [`Evidence`], and go by their integrity.
    pub fn vouches_for_all(&self) -> bool {
        self.evidence.as_ref().map_or(self.integrity.valid, |it| it.unvouched.is_empty())
    }

    /// Whether the evidence vouches for one of its records. See [`Evidence::unvouched`].
    pub fn vouches_for(&self, record: u64) -> bool {
        self.evidence.as_ref().map_or(self.integrity.valid, |it| !it.unvouched.contains(record))
    }

    /// How a pass after integrity stands with these findings. While a record is unvouched or
    /// integrity fails, none has passed: what was changed or taken out may have been its own.
    pub fn standing(&self, findings: &[Finding]) -> Standing {
        match Standing::of(findings) {
            standing if self.integrity.valid && self.vouches_for_all() => standing,
            standing => standing.max(Standing::Unvouched),
        }
    }

    /// Whether a failure is listed that no longer counts. The log does not verify while one is.
    pub fn has_old_failures(&self) -> bool {
        self.findings().any(|finding| finding.old && finding.severity == Severity::Fail)
    }

    /// Whether nothing was found, not even a warning.
    pub fn is_clean(&self) -> bool {
        self.severity().is_none()
    }
}

/// How a pass came out, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// It found nothing.
    Passed,
    /// All its findings are [old](Finding::old).
    Old,
    /// It has a warning.
    Warned,
    /// It has no failure, but some records are in doubt or missing.
    Unvouched,
    /// It has a failure.
    Failed,
}

impl Standing {
    /// By these findings alone, which is right for integrity. Otherwise use [`Report::standing`].
    pub fn of(findings: &[Finding]) -> Self {
        let of_one = |finding: &Finding| match finding.severity {
            _ if finding.old => Self::Old,
            Severity::Warn => Self::Warned,
            Severity::Fail => Self::Failed,
        };
        findings.iter().map(of_one).max().unwrap_or(Self::Passed)
    }
}

/// An agent whose signature holds, and the owner on whose word its key is that agent's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Vouched {
    /// The agent, by its full name.
    pub agent: AgentId,
    /// The owner's key.
    pub owner: PublicKey,
    /// Whether the auditor gave that key, or one in its line of succession. If not, only the log's
    /// keeper says that it is that organisation's.
    pub given: bool,
}

/// What a log was checked with.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Evidence {
    /// Whether each record's MAC was checked.
    pub chain_key: bool,
    /// The pinned owners whose word was taken. With none, the log is not shown to be authentic.
    pub owners: Vec<PublicKey>,
    /// The size of each valid checkpoint, the log's own and those kept elsewhere.
    pub checkpoints: Vec<u64>,
    /// How many records no valid checkpoint covers.
    pub records_beyond_checkpoint: u64,
    /// The position of its first own record. It is 0 unless earlier ones were pruned, and then
    /// what was carried over from those is complete only on the keeper's word.
    pub start: u64,
    /// If it ends with an archive, the position after that archive's last own record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<u64>,
    /// The records that neither a valid checkpoint nor their MAC vouches for. Links that hold clear
    /// no record, since anybody can repair those. None of these counts as valid in any pass.
    #[serde(skip_serializing_if = "RecordSet::is_empty")]
    pub unvouched: RecordSet,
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
    /// The ids of those, open or not, with a step or an ancestor's step under a revoked key.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub key_revoked: BTreeSet<String>,
    /// The ids of the revoked keys, each scoped by its organisation.
    #[doc(hidden)]
    #[serde(skip)]
    pub revoked_keys: HashSet<Digest>,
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
    /// How many messages warn mode delivered although their signatures did not verify.
    #[serde(skip_serializing_if = "is_zero")]
    pub delivered_unverified: u64,
    /// The findings, in log order.
    pub issues: Vec<Finding>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
