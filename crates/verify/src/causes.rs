//! Tells which findings already held at an earlier checkpoint, and which have a later cause.
//!
//! A finding's cause is its own record, unless a revocation reaches back to that record or a
//! deadline passes.

use std::collections::{HashMap, HashSet};

use handseal_audit::{Finding, Report, Severity, records::event::LoggedEvent};
use handseal_core::{Digest, Timestamp};
use handseal_handoff::Earlier;
use handseal_identity::{Fact, Statement};

use crate::Seen;

/// What is kept of the records that an earlier checkpoint covers.
pub(crate) struct Causes {
    pub(crate) earlier: Earlier,
    /// By key id: the position of its first revocation, and the earliest time that any gives.
    revocations: HashMap<Digest, (u64, Timestamp)>,
    /// By position, each signed record that failed: its key's id, and `latest` as it was there.
    failed: HashMap<u64, (Digest, Timestamp)>,
    /// The latest time at which a signed record was logged, by which a revocation is judged.
    latest: Timestamp,
    pub(crate) first_leaf: Option<Digest>,
}

/// The ids of the keys that these statements revoke.
pub(crate) fn revoked_by<'a>(statements: impl Iterator<Item = &'a Statement>) -> HashSet<Digest> {
    statements.filter(|said| is_revocation(said)).map(|said| said.key().id()).collect()
}

pub(crate) fn is_revocation(statement: &Statement) -> bool {
    matches!(statement.fact(), Fact::Revoked(_))
}

impl Causes {
    /// For a checkpoint that covers this many records.
    pub(crate) fn new(records: u64) -> Self {
        let (time, revoked, revocations, failed, latest) = Default::default();
        Self {
            earlier: Earlier { records, time, revoked },
            revocations,
            failed,
            latest,
            first_leaf: None,
        }
    }

    /// A checkpoint bears no date, so that of its last record stands in.
    pub(crate) fn pass_time(&mut self, at: u64, time: Timestamp) {
        if at < self.earlier.records {
            self.earlier.time = time;
        }
    }

    pub(crate) fn see(&mut self, at: u64, time: Timestamp, seen: Seen<'_>) {
        let failed_key = match seen {
            _ if at >= self.earlier.records => return,
            Seen::Statement(said) if is_revocation(said) => {
                self.earlier.revoked.insert(said.key().id());
                let after = said.revokes_after(self.first_leaf).unwrap_or(Timestamp(u64::MAX));
                let (_, since) = self.revocations.entry(said.key().id()).or_insert((at, after));
                *since = after.min(*since);
                return;
            }
            Seen::Message { message, valid } => {
                message.envelope().filter(|_| !valid).map(|envelope| envelope.key_id())
            }
            Seen::Event { event: LoggedEvent { signed: Some(Ok(signed)), .. }, valid } => {
                (!valid).then(|| signed.public_key.id())
            }
            Seen::Handoff { record, valid } => (!valid).then(|| record.public_key().id()),
            _ => return,
        };
        self.latest = self.latest.max(time);
        self.failed.extend(failed_key.map(|key_id| (at, (key_id, self.latest))));
    }

    /// Marks the old findings. The handoffs pass has marked its own warnings, and a failure of
    /// integrity is never old.
    pub(crate) fn mark_old(&self, report: &mut Report) {
        let Report { integrity, completeness, handoffs, messages, .. } = report;
        let warnings = integrity.issues.iter_mut().filter(|it| it.severity == Severity::Warn);
        let failures = handoffs.issues.iter_mut().filter(|it| it.severity == Severity::Fail);
        for finding in
            warnings.chain(failures).chain(&mut completeness.issues).chain(&mut messages.issues)
        {
            finding.old = self.held_earlier(finding);
        }
    }

    fn held_earlier(&self, finding: &Finding) -> bool {
        if finding.issue != "key_revoked" {
            return finding.record < self.earlier.records;
        }
        self.failed.get(&finding.record).is_some_and(|(key_id, logged)| {
            let revocation = self.revocations.get(key_id);
            revocation.is_some_and(|(at, since)| *at < finding.record || since < logged)
        })
    }
}
