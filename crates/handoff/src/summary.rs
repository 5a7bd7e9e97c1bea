//! What a list shows of each handoff.

use handseal_core::{AgentId, Timestamp};
use serde::Serialize;

use crate::{
    Body, HandoffId, Record, RevokedStep, State, Status, Terms, ToolName,
    rules::{Progress, admit},
};

/// A handoff at a glance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Its id.
    pub interaction_id: HandoffId,
    /// Where it stands.
    pub state: State,
    /// Whether it is open past its deadline.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub overdue: bool,
    /// The step under a revoked key that it rests on: its own, or an ancestor's.
    pub key_revoked: Option<RevokedStep>,
    /// How its result ended, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    /// Who asked.
    pub from: AgentId,
    /// Who was asked.
    pub to: AgentId,
    /// The tool that was called, if one was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<ToolName>,
    /// The time of the request.
    pub requested_at: Timestamp,
    /// The time of the latest record.
    pub updated_at: Timestamp,
    /// When the result is due.
    pub deadline: Option<Timestamp>,
    /// How many more times the task may be handed on.
    pub hops: Option<u32>,
    /// The handoff that this one is a part of.
    pub parent: Option<HandoffId>,
    /// For a child: whether the parent was in this log first, so that its terms were applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_checked: Option<bool>,
    /// The names of the failures that a verifier found in its steps, if one was run for this.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<&'static str>,
    #[serde(skip)]
    progress: Progress,
}

impl Summary {
    /// The summary of a handoff that has only this request. `None` for any other record.
    pub fn open(request: &Record, parent_checked: bool, now: Timestamp) -> Option<Self> {
        let Body { id, author, counterparty, step, time, .. } = request.body();
        let Terms { parent, deadline, hops, tool } = step.terms()?.clone();
        Some(Self {
            interaction_id: id.clone(),
            state: State::Requested,
            overdue: State::Requested.is_overdue(deadline, now),
            key_revoked: None,
            status: None,
            from: author.clone(),
            to: counterparty.clone(),
            tool,
            requested_at: *time,
            updated_at: *time,
            deadline,
            hops,
            parent_checked: parent.as_ref().map(|_| parent_checked),
            parent,
            failures: Vec::new(),
            progress: Progress::open(request)?,
        })
    }

    /// Takes in the handoff's next record, if the rules admit it. Returns whether they do.
    pub fn advance(&mut self, record: &Record) -> bool {
        let body @ Body { step, time, .. } = record.body();
        if admit(body, Some(&self.progress), None).is_err() {
            return false;
        }
        self.progress.advance(record);
        (self.state, self.updated_at) = (self.progress.state, *time);
        self.status = self.status.or(step.status());
        self.overdue &= self.state.is_open();
        true
    }
}
