//! The reason given for text that could not be read at all.

use std::fmt;

use handseal_core::text;

/// JSON that is not a request.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this is not a request: {0}")]
pub struct Malformed(pub(crate) String);

impl Malformed {
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self(text::clip(&cause.to_string(), 200))
    }
}

impl From<std::str::Utf8Error> for Malformed {
    fn from(cause: std::str::Utf8Error) -> Self {
        Self::new(cause)
    }
}
