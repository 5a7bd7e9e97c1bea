//! The kinds of record, and their names in a token and in the log.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The name of a [`Step`](crate::Step).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "see Step")]
#[non_exhaustive]
pub enum Kind {
    #[serde(rename = "handoff_request")]
    Request,
    #[serde(rename = "handoff_ack")]
    Ack,
    #[serde(rename = "handoff_decline")]
    Decline,
    #[serde(rename = "handoff_result")]
    Result,
    #[serde(rename = "handoff_accept")]
    Accept,
    #[serde(rename = "handoff_cancel")]
    Cancel,
}

impl Kind {
    pub(crate) const ALL: [Self; 6] =
        [Self::Request, Self::Ack, Self::Decline, Self::Result, Self::Accept, Self::Cancel];

    /// The action under which the log holds such a record.
    pub fn action(self) -> &'static str {
        handseal_audit::records::action::HANDOFF_STEPS[self as usize]
    }

    /// The kind of record that the log holds under `action`.
    pub fn of_action(action: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.action() == action)
    }

    /// Whether such a step ends a handoff with no work done, and so relies on no other step.
    pub fn is_withdrawal(self) -> bool {
        matches!(self, Self::Decline | Self::Cancel)
    }

    /// Whether the agent that asked signs such a step, as opposed to the one that was asked.
    pub fn is_requesters(self) -> bool {
        matches!(self, Self::Request | Self::Accept | Self::Cancel)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.action().trim_start_matches("handoff."))
    }
}
