//! The timelines of the handoffs that matter most.

use std::{cmp::Reverse, collections::HashMap};

use handseal::{
    AgentId, Report, Severity, Timestamp,
    handoff::{Body, HandoffId, Kind, Status, Step},
};

/// Far more are followed than shown, since a later record can make any of them matter.
const FOLLOWED: usize = 5_000;
/// An honest handoff has four steps, and one more if it was also cancelled.
const MAX_STEPS: usize = 10;

#[derive(Default)]
pub(super) struct Handoffs(HashMap<HandoffId, Timeline>);

pub(super) struct Timeline {
    pub(super) id: HandoffId,
    pub(super) requester: AgentId,
    pub(super) worker: AgentId,
    pub(super) moments: Vec<Moment>,
    pub(super) later_steps: u64,
    pub(super) severity: Option<Severity>,
    pub(super) issues: Vec<&'static str>,
    last_record: u64,
}

pub(super) struct Moment {
    pub(super) record: u64,
    pub(super) logged: Timestamp,
    pub(super) author: AgentId,
    pub(super) step: Step,
    pub(super) valid: bool,
}

impl Handoffs {
    pub(super) fn see(&mut self, record: u64, logged: Timestamp, body: &Body, valid: bool) {
        if self.0.len() >= 2 * FOLLOWED {
            let kept = std::mem::take(self).most_pressing(FOLLOWED);
            self.0.extend(kept.into_iter().map(|timeline| (timeline.id.clone(), timeline)));
        }
        let timeline = self.0.entry(body.id.clone()).or_insert_with(|| Timeline::new(body));
        timeline.last_record = record;
        timeline.severity = timeline.severity.max((!valid).then_some(Severity::Fail));
        if timeline.moments.len() < MAX_STEPS {
            let (author, step) = (body.author.clone(), body.step.clone());
            timeline.moments.push(Moment { record, logged, author, step, valid });
        } else {
            timeline.later_steps += 1;
        }
    }

    /// Those with findings, then the open ones, then the latest.
    pub(super) fn foremost(mut self, count: usize, report: &Report) -> Vec<Timeline> {
        for finding in &report.handoffs.issues {
            let id = finding.interaction_id.as_ref().and_then(|id| id.parse::<HandoffId>().ok());
            if let Some(timeline) = id.and_then(|id| self.0.get_mut(&id)) {
                timeline.severity = timeline.severity.max(Some(finding.severity));
                if !timeline.issues.contains(&finding.issue) {
                    timeline.issues.push(finding.issue);
                }
            }
        }
        self.most_pressing(count)
    }

    fn most_pressing(self, count: usize) -> Vec<Timeline> {
        let mut all = Vec::from_iter(self.0.into_values());
        all.sort_by_cached_key(|one| Reverse((one.severity, one.is_open(), one.last_record)));
        all.truncate(count);
        all
    }
}

impl Timeline {
    fn new(Body { id, author, counterparty, step, .. }: &Body) -> Self {
        let (requester, worker) = match step.kind() {
            Kind::Request | Kind::Accept | Kind::Cancel => (author.clone(), counterparty.clone()),
            Kind::Ack | Kind::Decline | Kind::Result => (counterparty.clone(), author.clone()),
        };
        Self {
            id: id.clone(),
            requester,
            worker,
            moments: Vec::new(),
            later_steps: 0,
            severity: None,
            issues: Vec::new(),
            last_record: 0,
        }
    }

    fn latest(&self) -> Option<Kind> {
        self.moments.iter().rfind(|moment| moment.valid).map(|moment| moment.step.kind())
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.latest(), Some(Kind::Request | Kind::Ack))
    }

    /// Whether its request is missing, or was let go before a later step came.
    pub(super) fn lacks_start(&self) -> bool {
        self.moments.first().is_some_and(|first| first.step.kind() != Kind::Request)
    }

    pub(super) fn state(&self) -> &'static str {
        let failed = self.moments.iter().any(|one| one.step.status() == Some(Status::Failed));
        match self.latest().filter(|_| self.severity != Some(Severity::Fail)) {
            None => "Cannot be relied on",
            Some(Kind::Request) => "Open: awaits an answer",
            Some(Kind::Ack) => "Open: awaits a result",
            Some(Kind::Decline) => "Declined",
            Some(Kind::Cancel) => "Cancelled",
            Some(Kind::Result | Kind::Accept) if failed => "The work failed",
            Some(Kind::Result) => "Result given",
            Some(Kind::Accept) => "Result confirmed",
        }
    }
}

impl Moment {
    pub(super) fn label(&self) -> &'static str {
        match self.step {
            Step::Request { .. } => "Requested",
            Step::Ack { .. } => "Taken on",
            Step::Decline { .. } => "Declined",
            Step::Result { status: Status::Done, .. } => "Result given",
            Step::Result { status: Status::Failed, .. } => "Failure reported",
            Step::Accept { .. } => "Result confirmed",
            Step::Cancel { .. } => "Cancelled",
        }
    }
}

#[cfg(test)]
mod tests {
    use handseal::{Digest, identity::Nonce};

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
            handoffs.see(at, body.time, &body, at != 0);
            assert!(handoffs.0.len() <= 2 * FOLLOWED);
        }
        let shown = handoffs.foremost(3, &Report::default());
        assert_eq!(Vec::from_iter(shown.iter().map(|one| one.last_record)), [0, 1, last]);
    }
}
