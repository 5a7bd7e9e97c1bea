//! The faults that verifiers report, and how grave each is.

use std::fmt;

use serde::Serialize;

/// One thing that a verifier found wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Its name, which is stable.
    pub issue: &'static str,
    /// How much it matters.
    pub severity: Severity,
    /// What was found. It may quote a stranger's text.
    pub message: String,
    /// The position in the log, from 0.
    pub record: u64,
    /// Whether it already held at the checkpoint of [`Report::new_since`](crate::Report::new_since),
    /// and so does not count. A finding about an old record is new if its cause is.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub old: bool,
    /// The session that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    /// The handoff that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interaction_id: Option<String>,
}

impl Finding {
    /// Evidence that is false, or contradicts itself.
    pub fn fail(issue: &'static str, record: u64, message: impl fmt::Display) -> Self {
        Self {
            issue,
            severity: Severity::Fail,
            message: message.to_string(),
            record,
            old: false,
            session_id: None,
            interaction_id: None,
        }
    }

    /// Evidence that is incomplete.
    pub fn warn(issue: &'static str, record: u64, message: impl fmt::Display) -> Self {
        Self { severity: Severity::Warn, ..Self::fail(issue, record, message) }
    }

    /// Names the session.
    pub fn in_session(self, id: impl Into<String>) -> Self {
        Self { session_id: Some(id.into()), ..self }
    }

    /// Names the handoff.
    pub fn in_handoff(self, id: impl Into<String>) -> Self {
        Self { interaction_id: Some(id.into()), ..self }
    }
}

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Something is missing or unwise.
    Warn,
    /// Something is false or broken.
    Fail,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Warn => "warn",
            Self::Fail => "fail",
        })
    }
}
