//! The stable name of an error, which the command and every language binding pass on unchanged.

use std::fmt;

/// What an error is called, and what a caller can do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// The rules said no, and would again. The name is that of the rule, such as `revoked`.
    Refused(&'static str),
    /// `malformed`: a name or a key that the caller gave is not one.
    Malformed,
    /// `unavailable`: the store, the gateway or a signer failed. A later attempt may succeed.
    Unavailable,
    /// `setup`: a folder, config, key or log is missing or damaged, and somebody has to act.
    Setup,
}

impl Code {
    /// The name.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Refused(rule) => rule,
            Self::Malformed => "malformed",
            Self::Unavailable => "unavailable",
            Self::Setup => "setup",
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
