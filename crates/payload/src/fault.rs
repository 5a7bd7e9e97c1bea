//! What a refusal says.

use std::fmt;

/// The part of a request that holds a fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    /// The message itself.
    Message,
    /// The context sent along with it, `extraSystemPrompt` on the wire.
    Context,
    /// Other text that goes with it, under this name.
    Other(&'static str),
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Message => "message",
            Self::Context => "extraSystemPrompt",
            Self::Other(name) => name,
        })
    }
}

/// A broken text rule.
///
/// Offsets count code points from 0 in the text as sent. A fault shows at most one code point of
/// that text, as a number, so it is safe to log.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// The message has no bytes.
    #[error("message is empty; send some text")]
    Empty,
    /// The text exceeds the size limit.
    #[error("message and any context take {bytes} bytes, over the limit of {limit}; send less")]
    TooLarge {
        /// UTF-8 bytes in the message and the context together.
        bytes: usize,
        /// The most that is accepted.
        limit: usize,
    },
    /// The text holds a control character other than tab, LF and CR.
    #[error(
        "{field} has control character U+{:04X} at offset {offset}; remove or escape it",
        u32::from(*character)
    )]
    ControlChars {
        /// The text that holds it.
        field: Field,
        /// The control character.
        character: char,
        /// Where it is.
        offset: usize,
    },
    /// The text holds a delimiter of a chat template.
    #[error(
        "{field} has a chat-template token starting with U+{:04X} at offset {offset}; \
         remove it or put a space inside it",
        u32::from(*character)
    )]
    RoleToken {
        /// The text that holds it.
        field: Field,
        /// The token's first character.
        character: char,
        /// Where the token starts.
        offset: usize,
    },
    /// An invisible character hides a role label such as `system:` at the start of a line.
    #[error(
        "{field} has a role label hidden by invisible U+{:04X} at offset {offset}; \
         remove the invisible characters before the colon",
        u32::from(*character)
    )]
    RoleMarker {
        /// The text that holds it.
        field: Field,
        /// The first invisible on the line.
        character: char,
        /// Where that invisible is.
        offset: usize,
    },
    /// Text that cannot be rewritten, such as a session key, spells the boundary's name.
    #[error("{field} spells the name of the untrusted-content boundary; word it differently")]
    BoundaryName {
        /// The text that holds it.
        field: Field,
    },
}

impl Fault {
    /// The stable name of the rule, for logs and replies.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Empty => "empty",
            Self::TooLarge { .. } => "too-large",
            Self::ControlChars { .. } => "control-chars",
            Self::RoleToken { .. } | Self::BoundaryName { .. } => "role-token",
            Self::RoleMarker { .. } => "role-marker",
        }
    }
}
