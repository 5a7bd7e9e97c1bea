//! The timelines of the handoffs that matter most.

use std::{cmp::Reverse, collections::HashMap};

use handseal_audit::{RecordSet, Report, Severity};
use handseal_core::{AgentId, Timestamp};
use handseal_handoff::{Body, HandoffId, Kind, State, Status, Step};

/// Far more are followed than shown, since a later record can make any of them matter.
const FOLLOWED: usize = 5_000;
/// An honest handoff has four steps, and one more if it was also cancelled.
const MAX_STEPS: usize = 10;

#[derive(Default)]
pub(crate) struct Handoffs(HashMap<HandoffId, Timeline>);

pub(crate) struct Timeline {
    pub(crate) id: HandoffId,
    pub(crate) requester: AgentId,
    pub(crate) worker: AgentId,
    pub(crate) moments: Vec<Moment>,
    pub(crate) later_steps: u64,
    pub(crate) severity: Option<Severity>,
    pub(crate) issues: Vec<&'static str>,
    pub(crate) key_revoked: bool,
    /// Whether it has a step that nothing vouches for.
    is_doubted: bool,
    last_record: u64,
}

pub(crate) struct Moment {
    pub(crate) record: u64,
    /// `None` if nothing vouches for the record.
    pub(crate) logged: Option<Timestamp>,
    pub(crate) author: AgentId,
    pub(crate) step: Step,
    pub(crate) valid: bool,
    /// Whether a finding names it as the record that was changed.
    is_altered: bool,
}

impl Handoffs {
    pub(crate) fn see(&mut self, record: u64, logged: Option<Timestamp>, body: &Body, valid: bool) {
        if self.0.len() >= 2 * FOLLOWED {
            let kept = std::mem::take(self).most_pressing(FOLLOWED);
            self.0.extend(kept.into_iter().map(|timeline| (timeline.id.clone(), timeline)));
        }
        let timeline = self.0.entry(body.id.clone()).or_insert_with(|| Timeline::new(body));
        timeline.last_record = record;
        timeline.severity =
            timeline.severity.max(logged.filter(|_| !valid).map(|_| Severity::Fail));
        timeline.is_doubted |= logged.is_none();
        if timeline.moments.len() < MAX_STEPS {
            let (author, step) = (body.author.clone(), body.step.clone());
            timeline.moments.push(Moment {
                record,
                logged,
                author,
                step,
                valid,
                is_altered: false,
            });
        } else {
            timeline.later_steps += 1;
        }
    }

    /// Those with findings, then the open ones, those under a revoked key, and the latest.
    pub(crate) fn foremost(mut self, count: usize, report: &Report) -> Vec<Timeline> {
        for finding in &report.handoffs.issues {
            let id = finding.interaction_id.as_ref().and_then(|id| id.parse::<HandoffId>().ok());
            if let Some(timeline) = id.and_then(|id| self.0.get_mut(&id)) {
                timeline.severity = timeline.severity.max(Some(finding.severity));
                if !timeline.issues.contains(&finding.issue) {
                    timeline.issues.push(finding.issue);
                }
            }
        }
        let breaks = report.integrity.issues.iter().filter(|it| it.issue == "chain_broken");
        let altered = RecordSet::from_iter(breaks.map(|finding| finding.record));
        for timeline in self.0.values_mut() {
            for moment in &mut timeline.moments {
                moment.is_altered = moment.logged.is_none() && altered.contains(moment.record);
            }
            if timeline.moments.iter().any(|moment| moment.is_altered) {
                timeline.severity = Some(Severity::Fail);
                timeline.issues.insert(0, "chain_broken");
            }
            timeline.key_revoked = report.handoffs.key_revoked.contains(timeline.id.as_str());
        }
        self.most_pressing(count)
    }

    fn most_pressing(self, count: usize) -> Vec<Timeline> {
        let mut all = Vec::from_iter(self.0.into_values());
        all.sort_by_cached_key(|one| {
            Reverse((one.severity, one.is_doubted, one.is_open(), one.key_revoked, one.last_record))
        });
        all.truncate(count);
        all
    }
}

impl Timeline {
    fn new(Body { id, author, counterparty, step, .. }: &Body) -> Self {
        let (requester, worker) = if step.kind().is_requesters() {
            (author, counterparty)
        } else {
            (counterparty, author)
        };
        Self {
            id: id.clone(),
            requester: requester.clone(),
            worker: worker.clone(),
            moments: Vec::new(),
            later_steps: 0,
            severity: None,
            issues: Vec::new(),
            key_revoked: false,
            is_doubted: false,
            last_record: 0,
        }
    }

    fn latest(&self) -> Option<State> {
        self.moments.iter().rfind(|moment| moment.valid).map(|moment| State::after(&moment.step))
    }

    pub(crate) fn is_open(&self) -> bool {
        self.latest().is_some_and(State::is_open)
    }

    /// Whether its request is missing, or was let go before a later step came.
    pub(crate) fn lacks_start(&self) -> bool {
        self.moments.first().is_some_and(|first| first.step.kind() != Kind::Request)
    }

    /// The class of its card and its state, if it needs attention.
    pub(crate) fn tone(&self) -> Option<&'static str> {
        match self.severity {
            Some(Severity::Fail) => Some("fail"),
            _ if self.is_doubted => Some("doubt"),
            Some(Severity::Warn) => Some("warn"),
            None => self.key_revoked.then_some("warn"),
        }
    }

    pub(crate) fn state(&self) -> &'static str {
        let failed = self.moments.iter().any(|one| one.step.status() == Some(Status::Failed));
        match self.latest().filter(|_| self.severity != Some(Severity::Fail) && !self.is_doubted) {
            Some(state) if state.is_open() && self.key_revoked => "Open: cannot go on",
            Some(State::Requested) => "Open: awaits an answer",
            Some(State::Acknowledged) => "Open: awaits a result",
            Some(State::Declined) => "Declined",
            Some(State::Cancelled) => "Cancelled",
            Some(State::Failed | State::Accepted) if failed => "The work failed",
            Some(State::Done) => "Result given",
            Some(State::Accepted) => "Result confirmed",
            _ => "Cannot be relied on",
        }
    }
}

impl Moment {
    /// Its class, and what is wrong with it.
    pub(crate) fn standing(&self) -> (&'static str, &'static str) {
        match (self.valid, self.logged) {
            (true, _) => ("ok", ""),
            (false, Some(_)) => ("fail", ": not valid"),
            (false, None) if self.is_altered => ("fail", ": altered"),
            (false, None) => ("doubt", ": not verified"),
        }
    }

    pub(crate) fn label(&self) -> &'static str {
        match self.step {
            Step::Request { .. } => "Requested",
            Step::Ack { .. } => "Taken on",
            Step::Decline { .. } => "Declined",
            Step::Result { status: Status::Done, .. } => "Result given",
            Step::Result { status: Status::Failed, .. } => "Failure reported",
            Step::Accept { .. } => "Result confirmed",
            Step::Cancel { .. } => "Cancelled",
            _ => "Another step",
        }
    }
}

#[cfg(test)]
mod tests {
    use handseal_core::Digest;
    use handseal_identity::Nonce;

    use super::*;

    #[test]
    fn old_flawed_and_open_handoffs_outlast_a_flood_of_finished_ones() {
        let (mut handoffs, task) = (Handoffs::default(), Digest([0; 32]));
        let last = 3 * FOLLOWED as u64;
        for at in 0..=last {
            let body = Body {
                id: format!("task-{at}").parse().unwrap(),
                author: AgentId::main(),
                counterparty: AgentId::main(),
                step: match at {
                    1 => Step::Ack { answers: task, task },
                    _ => Step::Cancel { answers: task, reason: None },
                },
                nonce: Nonce::random().unwrap(),
                time: Timestamp(at),
            };
            handoffs.see(at, Some(body.time), &body, at != 0);
            assert!(handoffs.0.len() <= 2 * FOLLOWED);
        }
        let shown = handoffs.foremost(3, &Report::default());
        assert_eq!(Vec::from_iter(shown.iter().map(|one| one.last_record)), [0, 1, last]);
    }
}
