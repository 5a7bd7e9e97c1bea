//! This crate's error, and the ways in which a record can break the rules.

use handseal_core::{AgentId, Code, Digest, Timestamp};

use crate::{Kind, State};

/// Why a record was not read, made or admitted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Text is not a record, a token, an id or a reason.
    #[error("{0}")]
    Malformed(String),
    /// The record's own key did not sign it.
    #[error("the signature does not match the record: it was forged, or changed after signing")]
    BadSignature,
    /// The record's key is not its author's.
    #[error(transparent)]
    Key(#[from] handseal_identity::Fault),
    /// The handoff, or an ancestor, has a step under a key that is now revoked. The text says which.
    #[error(
        "key_revoked: {0}: open a new handoff that does not descend from it. Those that are open can still be declined or cancelled, once `handseal keys rotate` has replaced the key"
    )]
    KeyRevoked(String),
    /// The request's key was retired too long ago to open a handoff.
    #[error(
        "key_retired: the key that signed this request was retired at {at}, {}: \"{author}\" opens a new handoff with its current key",
        if at > now { "by a clock far ahead of this one" } else { "24 hours ago or more" }
    )]
    KeyRetired {
        /// Who signed the request.
        author: AgentId,
        /// The date of the retirement.
        at: Timestamp,
        /// The time here.
        now: Timestamp,
    },
    /// The request is for this tool, or for none, and was about to be taken on as something else.
    #[error("{}", match .0 {
        Some(tool) => format!("tool mismatch: the request is a call of the tool \"{tool}\", and can be taken on only as that"),
        None => "tool mismatch: the request calls no tool".into(),
    })]
    Tool(Option<String>),
    /// The step is from a time that was pruned from the log, and its handoff was not carried over.
    #[error(
        "stale: the step is dated {date}, and the log is pruned up to {until}, so its task may have run before: open a new handoff"
    )]
    Stale {
        /// The step's date.
        date: Timestamp,
        /// The time up to which the log is pruned.
        until: Timestamp,
    },
    /// The handoff was finished in records that a prune takes out.
    #[error(
        "stale: the handoff's result is being pruned from the log, so it can no longer be accepted"
    )]
    Pruned,
    /// A call was about to be taken on twice.
    #[error("replay: this call has been taken on before")]
    Replay,
    /// The record does not fit the handoff.
    #[error(transparent)]
    Violation(#[from] Violation),
    /// No nonce or id could be drawn.
    #[error(transparent)]
    NoRandomness(#[from] handseal_identity::NoRandomness),
}

impl Error {
    /// Its stable name.
    pub fn code(&self) -> Code {
        Code::Refused(match self {
            Self::Malformed(_) => "malformed",
            Self::BadSignature => "bad-signature",
            Self::Key(fault) => fault.code(),
            Self::KeyRevoked(_) => "key_revoked",
            Self::KeyRetired { .. } => "key_retired",
            Self::Tool(_) => "tool_mismatch",
            Self::Stale { .. } | Self::Pruned => "stale",
            Self::Replay => "replay",
            Self::Violation(violation) => violation.issue(),
            Self::NoRandomness(_) => return Code::Unavailable,
        })
    }
}

/// Why a record does not fit its handoff.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Violation {
    #[error(
        "there is no request with this id before it; if the request came from another home, record its token first"
    )]
    NoRequest,
    #[error(
        "wrong agent: the {kind} is for \"{author}\" to sign, with \"{counterparty}\" as counterparty"
    )]
    Parties { kind: Kind, author: AgentId, counterparty: AgentId },
    #[error("conflict: the handoff already has a different {0}")]
    Conflict(Kind),
    #[error("out of order: no {kind} can follow while the handoff is {state}")]
    OutOfOrder { kind: Kind, state: State },
    #[error(
        "payload mismatch: the {kind} is for content with SHA-256 {received}, but {signed} was signed"
    )]
    Payload { kind: Kind, signed: Digest, received: Digest },
    #[error("the {0} answers another record than the one before it")]
    Link(Kind),
    #[error("its nonce was used by an earlier record")]
    Nonce,
    #[error("a handoff cannot be its own parent")]
    OwnParent,
    #[error("only \"{0}\" may hand on the parent's task, once its ack is recorded")]
    ParentNotTaken(AgentId),
    #[error("the parent has {0} hops left, and a child must have fewer")]
    Hops(u32),
    #[error("the parent's deadline is {0}, and a child's cannot be later")]
    Deadline(Timestamp),
}

impl Violation {
    /// The name under which a verifier reports it.
    pub fn issue(&self) -> &'static str {
        match self {
            Self::NoRequest => "orphaned_response",
            Self::Parties { .. } => "counterparty_mismatch",
            Self::Conflict(_) => "conflicting_records",
            Self::OutOfOrder { .. } => "out_of_order",
            Self::Payload { .. } => "payload_mismatch",
            Self::Link(_) => "broken_link",
            Self::Nonce => "duplicate_nonce",
            Self::OwnParent | Self::ParentNotTaken(_) | Self::Hops(_) | Self::Deadline(_) => {
                "parent_violation"
            }
        }
    }

    /// Whether the two agents disagree about content, which belongs in the log even though
    /// nothing is signed.
    pub fn is_alarming(&self) -> bool {
        matches!(self, Self::Payload { .. } | Self::Conflict(_))
    }
}
