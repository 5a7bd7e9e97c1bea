//! The payloads of the frames between a gateway and its clients. `docs/protocol.md` describes them for other
//! languages.

use std::fmt;

use handseal_core::{AgentId, text};
use handseal_identity::Envelope;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{Attachment, Reason, Request, Step};

/// The whole of a reply that ends the ping-pong.
pub const REPLY_SKIP: &str = "REPLY_SKIP";
/// The whole of an answer to an announce that is not to be passed on.
pub const ANNOUNCE_SKIP: &str = "ANNOUNCE_SKIP";

/// A frame from a gateway, with its payload still unread.
#[derive(Debug, Deserialize)]
pub struct FromGateway<'a> {
    /// For a response, the id of the request.
    pub id: Option<String>,
    /// For an event, its name.
    pub event: Option<String>,
    /// The payload of an event or of a success.
    #[serde(borrow)]
    pub payload: Option<&'a RawValue>,
    /// The error of a failure.
    pub error: Option<Failure>,
}

/// The error in a response.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    /// `INVALID_REQUEST` or `UNAVAILABLE`.
    pub code: String,
    /// The cause, for a person.
    pub message: String,
    /// The cause, for a program.
    pub details: Answer,
    /// Whether the same request may succeed later.
    pub retryable: bool,
    /// How long to wait before trying again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
}

/// What became of a send or a spawn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Answer {
    /// How it stands.
    pub status: Status,
    /// The idempotency key. Sending again with it fetches this answer, or a later one.
    pub run_id: String,
    /// The first reply, as it would be delivered: inside the boundary, if from another agent.
    pub reply: Option<String>,
    /// Why it was rejected or failed, or what was flagged.
    pub reasons: Vec<Cause>,
    /// Whether the reply's signature verified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified: Option<bool>,
    /// Whether the reply's signature shows that it answers this very message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bound: Option<bool>,
    /// When the gateway took the message, in milliseconds since the epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted_at: Option<u64>,
    /// For a spawn, the sub-agent's session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub child_session_key: Option<String>,
    /// For peer chat, the number of its event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seq: Option<u64>,
    /// The id of the handoff that the message was the task of. Only the sender's client sets this.
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    pub handoff: Option<String>,
}

impl Answer {
    /// An answer with no reply.
    pub fn new(status: Status, run_id: &str, reasons: Vec<Cause>) -> Self {
        Self {
            status,
            run_id: run_id.into(),
            reply: None,
            reasons,
            verified: None,
            bound: None,
            accepted_at: None,
            child_session_key: None,
            seq: None,
            handoff: None,
        }
    }
}

/// How a send stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// The recipient's run has ended, with or without a reply.
    Ok,
    /// The gateway has taken the message, and no reply was awaited.
    Accepted,
    /// The message did not reach the recipient.
    Rejected,
    /// The run is still going. Its reply can be fetched later.
    Timeout,
    /// The run failed or was cut short, or it is not known what happened.
    Error,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A reason, as it travels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    /// The reason code.
    pub code: String,
    /// The detail.
    pub message: String,
}

impl Cause {
    /// A cause with this code. One agent's words can reach another in it, so it is sanitized.
    pub fn new(code: &str, message: impl fmt::Display) -> Self {
        Self { code: code.into(), message: handseal_payload::sanitize(&message.to_string()) }
    }

    /// A cause that the other end of a connection gave, made safe to pass on.
    pub fn cleaned(&self) -> Self {
        let code =
            self.code.chars().filter(|c| c.is_ascii_lowercase() || "-_".contains(*c)).take(32);
        Self::new(&String::from_iter(code), text::clip(&self.message, 600))
    }

    /// The causes for these reasons.
    pub fn all(reasons: &[Reason]) -> Vec<Self> {
        reasons.iter().map(|reason| Self::new(reason.code(), reason)).collect()
    }
}

/// A checked message for an agent: the payload of the events `run`, `sibling` and `steer`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Assignment {
    /// Names the run in `run.finish`, or the steered message.
    pub id: u64,
    /// What it is for.
    pub step: Step,
    /// The session that it runs in.
    pub session_key: String,
    /// The text for the model's user turn.
    pub message: String,
    /// The text to add to the model's system context.
    pub extra_system_prompt: Option<String>,
    /// The sending agent. `None` for the operator and for the gateway.
    pub sender: Option<AgentId>,
    /// Whether the sender's signature verified.
    pub verified: bool,
    /// See [`Delivery::attachments`](crate::Delivery::attachments).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// To be passed on with each message sent from inside this run.
    pub chain: String,
    /// The session to sign a reply for. With none, a reply goes nowhere.
    pub reply_to: Option<String>,
    /// For a task, the parent's name for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// For a steered message, the run that it joins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub into: Option<u64>,
    /// The id of the handoff that it is the task of, once the agent's client has acknowledged that.
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    pub handoff: Option<String>,
}

/// What a client needs in order to check a message itself. These members stand beside those of a
/// run, an answer or an announcement.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Signed {
    /// The message as its author sent it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Request>,
    /// For a reply, the envelope of the message that it answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<Envelope>,
    /// For an announce step, the messages to quote, with `null` for one that is too long. For an
    /// announce that was signed again, those that it repeats.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Option<Request>>,
    /// For an announce step, the envelopes of the exchange, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub thread: Vec<Envelope>,
    /// For a turn of the ping-pong, where that stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<Turn>,
    /// For the task of a handoff, the token of its request.
    #[serde(rename = "handoffRequest", skip_serializing_if = "Option::is_none")]
    pub handoff_request: Option<String>,
}

/// Where a ping-pong stands.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Turn {
    /// This turn, counted from 1.
    pub number: u8,
    /// The most turns.
    pub of: u8,
    /// Whether it is the turn of the agent that opened the exchange.
    pub requester: bool,
}

/// Reads a payload, and the members of [`Signed`] beside its own.
pub fn with_signed<Payload: DeserializeOwned>(json: &str) -> serde_json::Result<(Payload, Signed)> {
    Ok((serde_json::from_str(json)?, serde_json::from_str(json)?))
}

/// A payload, with the members of [`Signed`].
#[derive(Serialize)]
pub(crate) struct WithSigned<'a, Payload> {
    #[serde(flatten)]
    pub(crate) payload: Payload,
    #[serde(flatten)]
    pub(crate) signed: &'a Signed,
}

/// The payload of the event `sign`: the gateway needs a fresh signature from the agent.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SignatureNeeded {
    /// Names it in `sign.answer`.
    pub id: u64,
    /// The agent's session.
    pub from: String,
    /// The recipient's.
    pub to: String,
    /// The agent's own announces, to be sent as one now. With none, it is the announce step.
    pub announces: Vec<Box<RawValue>>,
    /// For the announce step, the envelope with which the agent opened the exchange.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<Envelope>,
}

/// The parameters of `run.finish` and `sign.answer`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Completion<Message> {
    /// The id in the event.
    pub id: u64,
    /// The reply or the signed message, as a whole request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Message>,
    /// What went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Why the client did not start the run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Cause>,
    /// The ids of the steered messages that the run took in. The others are queued.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steered: Vec<u64>,
}

/// The payload of the event `cancel`, and the parameters of `run.start`.
#[derive(Debug, Serialize, Deserialize)]
pub struct RunId {
    /// The run or, for `cancel`, a steered message that is not to be taken.
    pub id: u64,
}

/// The parameters of `refusal`: a client says that it did not send a message, and why.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Withheld {
    /// The session that it was for.
    pub to: String,
    /// The codes of the reasons.
    pub codes: Vec<String>,
}

/// The parameters that a gateway reads beside those of a request. No signature covers them, and
/// none can raise a limit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Routing {
    /// Makes a retry safe. It belongs to the sender.
    pub idempotency_key: String,
    /// `subagent` makes the request a spawn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lane: Option<String>,
    /// How long to wait for the reply: 120 by default, 0 for not at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<f64>,
    /// The [`Assignment::chain`] of the run that sends this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chain: Option<String>,
    /// The sending session, where no envelope names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_session: Option<String>,
    /// A name for a spawned task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// How long a spawned task may take. 0, the default, is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_timeout_seconds: Option<f64>,
    /// `delete` makes the gateway forget whose child the session is, once its task has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cleanup: Option<String>,
    /// Ends the exchange with the first reply. A signed message can say so in its nonce instead.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub once: bool,
    /// For the task of a handoff, the token of its request, which is passed on to the recipient.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handoff_request: Option<String>,
}
