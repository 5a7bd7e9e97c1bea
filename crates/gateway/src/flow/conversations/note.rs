//! The gateway's own log records, about steps that were skipped or lost.

use handseal_audit::{
    Event, Outcome,
    records::{action, message::MAX_SCOPE_CHARS},
};
use handseal_core::{AgentId, Digest, text};
use serde::Serialize;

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
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_sha256: Option<Digest>,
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
            detail: Detail { message, payload_sha256: None },
        }
    }

    /// The event to append to the chain.
    pub fn event(&self) -> Event<'_, impl Serialize> {
        let (identity, scope) =
            (self.agent.as_ref().map(AgentId::as_str), Some(self.session.as_str()));
        Event { outcome: self.outcome, identity, scope, ..Event::new(self.action, &self.detail) }
    }
}
