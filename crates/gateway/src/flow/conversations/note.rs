//! The gateway's own log records, about steps that were refused, skipped or lost.

use handseal_audit::{
    Event, Outcome,
    records::{action, message::MAX_SCOPE_CHARS},
};
use handseal_core::{AgentId, Digest, text};
use handseal_identity::Nonce;
use serde::Serialize;

use super::spent::Ticket;
use crate::{Request, flow::protocol::frame::Cause};

/// More than one message can have.
const MAX_CODES: usize = 10;

/// Something that the gateway itself did, or left undone, for the log.
#[derive(Debug)]
pub struct Note {
    action: &'static str,
    outcome: Outcome,
    agent: Option<AgentId>,
    session: String,
    detail: Detail,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Detail {
    message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    codes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_sha256: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nonce: Option<Nonce>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ticket: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    round: Option<u64>,
}

impl Note {
    /// A step of a conversation did not happen.
    pub(super) fn skipped(agent: &AgentId, session: &str, message: impl Into<String>) -> Self {
        Self::new(action::GATEWAY_SKIP, Outcome::Ok, Some(agent), session, message.into())
    }

    /// A message that had been accepted was not seen through.
    pub(super) fn lost(agent: Option<&AgentId>, session: &str, message: impl Into<String>) -> Self {
        Self::new(action::GATEWAY_DROP, Outcome::Flagged, agent, session, message.into())
    }

    /// The gateway delivered a message of its own, with this hash.
    pub(super) fn notice(session: &str, kind: &str, payload: Digest) -> Self {
        let mut note = Self::new(action::GATEWAY_NOTICE, Outcome::Ok, None, session, kind.into());
        note.detail.payload_sha256 = Some(payload);
        note
    }

    /// `agent` did not send something to `to`, for reasons with these codes.
    pub fn refused(agent: &AgentId, to: &str, codes: &[impl AsRef<str>]) -> Self {
        Self::refusal("at the sender", agent, to, codes)
    }

    /// The same for what `agent` signed elsewhere, and this log did not take.
    pub fn turned_away(agent: &AgentId, to: &str, codes: &[impl AsRef<str>]) -> Self {
        Self::refusal("on arrival", agent, to, codes)
    }

    fn refusal(place: &str, agent: &AgentId, to: &str, codes: &[impl AsRef<str>]) -> Self {
        let codes =
            codes.iter().take(MAX_CODES).map(|code| Cause::new(code.as_ref(), "").cleaned().code);
        let codes = Vec::from_iter(codes);
        let what = format!("refused {place}: {}", codes.join(", "));
        let mut note = Self::new(action::GATEWAY_REFUSAL, Outcome::Denied, Some(agent), to, what);
        note.detail.codes = codes;
        note
    }

    /// Names the tool, if what was refused is a call of one.
    pub fn calling(mut self, tool: Option<&str>) -> Self {
        self.detail.message.extend(tool.map(|tool| format!(", for the tool {tool}")));
        self
    }

    /// Whether the rules had a say in it.
    pub fn is_refusal(&self) -> bool {
        self.action == action::GATEWAY_REFUSAL
    }

    /// Entries of the stored state could not be read, and were removed.
    pub fn unreadable(count: usize) -> Self {
        Self::lost(
            None,
            "",
            format!("unreadable entries of the gateway's state were removed: {count}"),
        )
    }

    /// The operator's message is not checked, and its idempotency key has to last all the same.
    pub(super) fn operators(session: &str, message: &Request, ticket: Ticket) -> Self {
        let what = "a message from the operator".into();
        Self::new(action::GATEWAY_OPERATOR, Outcome::Ok, None, session, what)
            .about(message)
            .with(Some(ticket))
    }

    /// Names the message, as its own record does.
    pub(super) fn about(mut self, message: &Request) -> Self {
        self.detail.nonce = message.any_envelope().map(|envelope| envelope.claims().nonce.clone());
        self.detail.payload_sha256 = Some(message.payload_hash());
        self
    }

    /// In the record of a loss, a ticket says that its key is free again.
    pub(super) fn with(mut self, ticket: Option<Ticket>) -> Self {
        self.detail.ticket = ticket.map(Digest::from);
        self
    }

    pub(super) fn set_round(&mut self, round: Option<u64>) {
        self.detail.round = round.filter(|_| self.action == action::GATEWAY_OPERATOR);
    }

    fn new(
        action: &'static str,
        outcome: Outcome,
        agent: Option<&AgentId>,
        session: &str,
        message: String,
    ) -> Self {
        let session = text::clip(session, MAX_SCOPE_CHARS);
        Self {
            action,
            outcome,
            agent: agent.cloned(),
            session,
            detail: Detail {
                message,
                codes: Vec::new(),
                payload_sha256: None,
                nonce: None,
                ticket: None,
                round: None,
            },
        }
    }

    /// The event to append to the chain.
    pub fn event(&self) -> Event<'_, impl Serialize> {
        let (identity, scope) = (
            self.agent.as_ref().map(AgentId::as_str),
            Some(self.session.as_str()).filter(|it| !it.is_empty()),
        );
        Event { outcome: self.outcome, identity, scope, ..Event::new(self.action, &self.detail) }
    }
}
