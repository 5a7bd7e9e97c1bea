//! The calls by which an agent keeps its handoff steps and its events in a gateway's log.

use handseal_audit::records::event::EventSignature;
use handseal_core::Digest;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// The most steps in one call.
pub const MAX_TOKENS: usize = 16;

/// A call that needs only the log. It serialises as its parameters.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum LogCall {
    /// Checks and logs these steps, in order.
    Record(Tokens),
    /// Asks for the steps of a handoff, as [`Tokens`].
    Get(HandoffName),
    /// Has the gateway log that the agent refused to sign a step over its content.
    Alert(Alert),
    /// Checks and logs an event, and asks for its [`Position`].
    Event(Box<SignedEvent>),
}

/// Steps of handoffs.
#[derive(Debug, Serialize, Deserialize)]
pub struct Tokens {
    /// One for each.
    pub tokens: Vec<String>,
}

/// Names a handoff.
#[derive(Debug, Serialize, Deserialize)]
pub struct HandoffName {
    /// Its id.
    pub id: String,
}

/// A step that was not signed, since its content is not what the handoff has.
#[derive(Debug, Serialize, Deserialize)]
pub struct Alert {
    /// The handoff.
    pub id: String,
    /// `ack`, `result` or `accept`.
    pub step: String,
    /// The hash of the content that the agent had.
    pub hash: Digest,
}

/// An event in the name of the connection's agent.
#[derive(Debug, Serialize, Deserialize)]
pub struct SignedEvent {
    /// What happened.
    pub action: String,
    /// Any JSON, on one line.
    pub detail: Box<RawValue>,
    /// The event session that it belongs to.
    pub session: Option<String>,
    /// Its number there.
    pub seq: Option<u64>,
    /// Whether its outcome is `flagged`.
    #[serde(default)]
    pub flagged: bool,
    /// The agent's signature.
    pub signed: EventSignature,
}

/// Where an event stands.
#[derive(Debug, Serialize, Deserialize)]
pub struct Position {
    /// The number of its record.
    pub record: u64,
}

impl LogCall {
    /// The name of its method.
    pub fn method(&self) -> &'static str {
        match self {
            Self::Record(_) => "handoff.record",
            Self::Get(_) => "handoff.get",
            Self::Alert(_) => "handoff.alert",
            Self::Event(_) => "event.append",
        }
    }

    /// `None` if `method` is none of these.
    pub(super) fn read(method: &str, params: &str) -> Option<serde_json::Result<Self>> {
        Some(match method {
            "handoff.record" => serde_json::from_str(params).map(Self::Record),
            "handoff.get" => serde_json::from_str(params).map(Self::Get),
            "handoff.alert" => serde_json::from_str(params).map(Self::Alert),
            "event.append" => serde_json::from_str(params).map(Self::Event),
            _ => return None,
        })
    }
}
