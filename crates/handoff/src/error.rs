//! The one error of this crate.

use handseal_core::Code;

use crate::Violation;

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
            Self::Violation(violation) => violation.issue(),
            Self::NoRandomness(_) => return Code::Unavailable,
        })
    }
}
