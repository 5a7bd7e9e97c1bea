//! Why a gateway did not start, or a client sent nothing.

use handseal_core::{Code, InvalidAgentId};
use handseal_gateway::{
    Unsendable,
    flow::{Unreadable, protocol::frame::Cause},
};
use handseal_identity::{NoRandomness, SignError};
use handseal_store::StoreError;

/// The codes for which a gateway's log refuses a step or an event. After any other, try again.
const REFUSALS: &[&str] = &[
    "bad-signature",
    "broken_link",
    "conflicting_records",
    "counterparty_mismatch",
    "duplicate_nonce",
    "key_retired",
    "key_revoked",
    "malformed",
    "not-allowed",
    "orphaned_response",
    "out_of_order",
    "parent_violation",
    "partner-expired",
    "payload_mismatch",
    "recipient-mismatch",
    "registry",
    "revoked",
    "stale",
    "unknown-sender",
];

/// Why something was not done. A message that a gateway refuses is no error: it gets an answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store's queues belong to another gateway.
    #[error(
        "another gateway is running on this store: stop it or, to run several, keep the log in PostgreSQL"
    )]
    GatewayRunning,
    /// The gateway that leads on a shared store does not answer.
    #[error(
        "another gateway holds the store's queues and does not answer; do both have the same chain key?"
    )]
    LeaderSilent,
    /// An entry of a gateway's stored state is damaged, or was written by another handseal.
    #[error(
        "{0}. Use the handseal and the chain key that wrote it or, to go on without it, run `handseal recover`"
    )]
    State(Unreadable),
    /// No connection to the gateway could be made.
    #[error("cannot reach the gateway: {0}")]
    Unreachable(std::io::Error),
    /// The gateway did not let the client in.
    #[error("the gateway did not let this client in: {0}")]
    Denied(String),
    /// A partner's gateway has no fresh bundle of this organisation's.
    #[error("the gateway did not let this client in: {0}")]
    Expired(String),
    /// The gateway does not know the client's key, which an owner may yet register.
    #[error("the gateway did not let this client in: {0}")]
    NotRegistered(String),
    /// The gateway was reached, and did not take the keys or give its own.
    #[error("the gateway did not sync: {0}")]
    NotSynced(String),
    /// The gateway did not log a step or an event.
    #[error("the gateway refused it: {}", .0.message)]
    Refused(Cause),
    /// A message cannot be sent in this way.
    #[error("{0}")]
    Usage(&'static str),
    /// No thread could be started.
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    /// A name is not an agent's.
    #[error(transparent)]
    AgentId(#[from] InvalidAgentId),
    /// A draft was not signed.
    #[error(transparent)]
    Unsendable(#[from] Unsendable),
    /// The log failed.
    #[error(transparent)]
    Ledger(#[from] handseal_ledger::Error),
    /// A [`Host`](crate::Host) or [`Credentials`](crate::Credentials) failed, with an error of their own.
    #[error("{1}")]
    Host(Code, Box<dyn std::error::Error + Send + Sync>),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// No nonce could be drawn.
    #[error(transparent)]
    NoRandomness(#[from] NoRandomness),
    /// A signer failed.
    #[error(transparent)]
    Signer(#[from] SignError),
}

impl Error {
    /// Its stable name.
    pub fn code(&self) -> Code {
        match self {
            Self::GatewayRunning | Self::State(_) => Code::Setup,
            Self::Expired(_) => Code::Refused("partner-expired"),
            Self::Denied(_) | Self::NotRegistered(_) => Code::Refused("unauthenticated"),
            Self::Refused(Cause { code, .. }) => REFUSALS
                .iter()
                .find(|known| *known == code)
                .map_or(Code::Unavailable, |it| Code::Refused(it)),
            Self::AgentId(_) | Self::Usage(_) => Code::Malformed,
            Self::Unsendable(cause) => cause.code(),
            Self::Ledger(cause) => cause.code(),
            Self::Host(code, _) => *code,
            _ => Code::Unavailable,
        }
    }
}

impl From<handseal_handoff::Error> for Error {
    fn from(refusal: handseal_handoff::Error) -> Self {
        Self::Ledger(refusal.into())
    }
}
