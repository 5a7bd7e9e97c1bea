//! The states that a handoff passes through. The rules say which may follow which.

use std::fmt;

use handseal_core::Timestamp;
use serde::Serialize;

/// Where a handoff stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// It waits for an ack.
    Requested,
    /// It waits for a result.
    Acknowledged,
    /// It was turned down.
    Declined,
    /// It was withdrawn.
    Cancelled,
    /// It has a result.
    Done,
    /// It has a result that reports a failure.
    Failed,
    /// The requester has confirmed the result that it received.
    Accepted,
}

impl State {
    /// Whether something more is owed.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Requested | Self::Acknowledged)
    }

    pub(crate) fn is_overdue(self, deadline: Option<Timestamp>, now: Timestamp) -> bool {
        self.is_open() && deadline.is_some_and(|deadline| now >= deadline)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
