//! What can be wrong with a request, each with its stable code.

pub(crate) mod malformed;
pub(crate) mod refusal;

use std::{fmt, time::Duration};

use handseal_core::Timestamp;
use serde::{Serialize, Serializer, ser::SerializeStruct};

use crate::{Malformed, Refusal};

/// The most UTF-8 bytes in the text of a `sibling.send`.
pub(crate) const MAX_SIBLING_BYTES: usize = 4096;
/// The most bytes in the members of its attachments, as sent: half of the smallest frame.
pub(crate) const MAX_ATTACHMENT_BYTES: usize = 1 << 20;
/// An empty attachment has no bytes, and still takes room.
pub(crate) const MAX_ATTACHMENTS: usize = 64;

/// One thing that is wrong with a request. Its text never quotes the message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Reason {
    /// It is JSON, but not a request.
    #[error(transparent)]
    Malformed(#[from] Malformed),
    /// The request as a whole is over this many bytes.
    #[error("the request is over the limit of {0} bytes")]
    RequestTooLarge(usize),
    /// The text breaks a payload rule.
    #[error(transparent)]
    Payload(#[from] handseal_payload::Fault),
    /// A sibling's text has this many bytes.
    #[error("the text is {0} bytes, and the limit for sibling.send is {MAX_SIBLING_BYTES}")]
    SiblingTooLarge(usize),
    /// A sibling's attachments are too large or too many.
    #[error(
        "{count} attachments take {bytes} bytes, and the limits are {MAX_ATTACHMENTS} and {MAX_ATTACHMENT_BYTES} bytes; send fewer or smaller files"
    )]
    AttachmentsTooLarge {
        /// How many there are.
        count: usize,
        /// The bytes in all their members.
        bytes: usize,
    },
    /// It has this parameter, which no signature covers.
    #[error("the parameter {0:?} is not covered by the signature, so an agent cannot send it")]
    UnknownField(String),
    /// The envelope does not verify.
    #[error(transparent)]
    Envelope(#[from] handseal_identity::Fault),
    /// The nonce is not fresh.
    #[error(transparent)]
    Replay(#[from] handseal_replay::Refusal),
    /// The policy does not admit the pair.
    #[error(transparent)]
    NotAllowed(#[from] handseal_policy::NotAllowed),
    /// Its nonce ties it to another place in a conversation than the one in which it came.
    #[error("it was not signed for this place in the conversation: {0}")]
    Misplaced(&'static str),
    /// A client's record of what it has taken does not reach back to the message's date.
    #[error("this client has no record of what it took at that message's date: send it again")]
    BeforeRecord,
    /// It is dated too far from a client's clock.
    #[error(
        "it is dated {0}, and this client's clock shows {1}: it is too old, or a clock is wrong"
    )]
    Expired(Timestamp, Timestamp),
    /// The gateway does not take it.
    #[error(transparent)]
    Flow(Refusal),
    /// The decision could not be logged.
    #[error("the decision could not be logged: {0}")]
    Unavailable(String),
}

impl Reason {
    /// The reason code, which is stable.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Malformed(_) => "malformed",
            Self::RequestTooLarge(_)
            | Self::SiblingTooLarge(_)
            | Self::AttachmentsTooLarge { .. } => "too-large",
            Self::Payload(fault) => fault.code(),
            Self::UnknownField(_) => "unknown-field",
            Self::Envelope(fault) => fault.code(),
            Self::Replay(refusal) => refusal.code(),
            Self::NotAllowed(_) => "not-allowed",
            Self::Misplaced(_) => "misplaced",
            Self::BeforeRecord | Self::Expired(..) => "stale",
            Self::Flow(refusal) => refusal.code(),
            Self::Unavailable(_) => "unavailable",
        }
    }

    /// How long to wait, if sending the same content again can help.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Flow(refusal) => refusal.retry_after(),
            Self::Unavailable(_) => Some(Duration::from_secs(1)),
            _ => None,
        }
    }

    /// Whether it stops a message whatever the mode.
    pub(crate) fn always_rejects(&self) -> bool {
        matches!(
            self,
            Self::Malformed(_)
                | Self::RequestTooLarge(_)
                | Self::SiblingTooLarge(_)
                | Self::AttachmentsTooLarge { .. }
                | Self::Flow(_)
        )
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut reason = serializer.serialize_struct("Reason", 2)?;
        reason.serialize_field("code", self.code())?;
        reason.serialize_field("message", &handseal_payload::sanitize(&self.to_string()))?;
        reason.end()
    }
}

/// Displays reasons as `code: detail; code: detail`.
#[derive(Clone, Copy, Debug)]
pub struct Reasons<'a>(pub &'a [Reason]);

impl fmt::Display for Reasons<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(at, reason)| {
            write!(f, "{}{}: {reason}", if at == 0 { "" } else { "; " }, reason.code())
        })
    }
}
