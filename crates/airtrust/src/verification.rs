//! The outcome of each pass over a store, and its JSON form.

use handseal_audit::{Finding, Report};
use serde::{Serialize, Serializer};

/// What was found in a store.
///
/// It serialises as `handseal verify --db --json` prints it: the report, with the members that
/// air-trust's own report has.
#[derive(Clone, Debug)]
#[must_use]
pub struct Verification {
    /// The findings and counts.
    pub report: Report,
    pub(crate) interactions_complete: u64,
}

impl Serialize for Verification {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Report { integrity, completeness, handoffs, messages, notes, .. } = &self.report;
        let broken = integrity.issues.iter().find(|finding| finding.issue == "chain_broken");
        let chain = Chain {
            valid: integrity.valid,
            records: integrity.records,
            broken_at: broken.map(|finding| finding.record),
        };
        let sessions = Sessions {
            sessions_checked: completeness.sessions_checked,
            sessions_complete: completeness.sessions_complete,
            sessions_incomplete: completeness.sessions_checked - completeness.sessions_complete,
        };
        let interactions = Interactions {
            handoffs_checked: handoffs.handoffs_checked,
            handoffs_valid: handoffs.handoffs_valid,
            handoffs_open: handoffs.handoffs_open,
            interactions_checked: handoffs.handoffs_checked,
            interactions_complete: self.interactions_complete,
            interactions_incomplete: handoffs.handoffs_checked - self.interactions_complete,
        };
        Json {
            integrity: Pass { counts: chain, issues: &integrity.issues },
            completeness: Pass { counts: sessions, issues: &completeness.issues },
            handoffs: Pass { counts: interactions, issues: &handoffs.issues },
            messages,
            notes,
            chain,
        }
        .serialize(serializer)
    }
}

#[derive(Serialize)]
struct Json<'a> {
    integrity: Pass<'a, Chain>,
    completeness: Pass<'a, Sessions>,
    handoffs: Pass<'a, Interactions>,
    messages: &'a handseal_audit::MessagesPass,
    notes: &'a [String],
    /// air-trust's library repeats these at the top.
    #[serde(flatten)]
    chain: Chain,
}

#[derive(Serialize)]
struct Pass<'a, T> {
    #[serde(flatten)]
    counts: T,
    #[serde(serialize_with = "with_record_index")]
    issues: &'a [Finding],
}

#[derive(Clone, Copy, Serialize)]
struct Chain {
    valid: bool,
    records: u64,
    broken_at: Option<u64>,
}

#[derive(Serialize)]
struct Sessions {
    sessions_checked: u64,
    sessions_complete: u64,
    sessions_incomplete: u64,
}

#[derive(Serialize)]
struct Interactions {
    handoffs_checked: u64,
    handoffs_valid: u64,
    handoffs_open: u64,
    interactions_checked: u64,
    interactions_complete: u64,
    interactions_incomplete: u64,
}

fn with_record_index<S: Serializer>(issues: &[Finding], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Issue<'a> {
        #[serde(flatten)]
        finding: &'a Finding,
        record_index: u64,
    }
    serializer
        .collect_seq(issues.iter().map(|finding| Issue { finding, record_index: finding.record }))
}
