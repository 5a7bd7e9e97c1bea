//! What the state machine waits for: verdicts, signatures and timers.

use std::time::Duration;

use handseal_core::{AgentId, Digest, SessionKey};

use super::{exchange::Exchange, keys::KeyIds, limits::CallChain, runs::Run};
use crate::{Request, Step};

/// A message whose verdict is awaited.
pub(super) enum Pending {
    Send(Box<Opening>),
    /// With the run that it ends.
    Reply(Box<(Run, Request)>),
    /// The last step of an exchange.
    AnnounceStep(Box<Exchange>, CallChain),
    Announce {
        items: Vec<u64>,
        steer: bool,
    },
    /// The gateway's own message, which waits only for its record.
    Notice(u64, String),
    /// An answer to an announce, for the operator.
    Announcement(SessionKey),
}

/// A send, a spawn or peer chat, while it is being checked.
pub(super) struct Opening {
    /// The key of its idempotency record.
    pub(super) key: Digest,
    pub(super) run_id: String,
    pub(super) step: Step,
    pub(super) handoff_request: Option<String>,
    /// `None` is the operator.
    pub(super) sender: Option<AgentId>,
    pub(super) keys: KeyIds,
    pub(super) from: Option<SessionKey>,
    pub(super) to: SessionKey,
    pub(super) chain: CallChain,
    pub(super) exchange: Option<Box<Exchange>>,
    pub(super) time_limit: Option<Duration>,
}

/// A message whose signature is awaited.
pub(super) enum Signing {
    AnnounceStep(Box<Exchange>, CallChain),
    Announce(Vec<u64>),
}

/// A frame that waits for the end of its round.
pub(super) enum Unsent {
    /// The run or the steered announce with this id.
    Assignment(u64),
    /// The answer in this idempotency record, to the request with this id.
    Answer(Digest, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Waiter(u64),
    Run(u64),
    Signing(u64),
    Queues,
    Replies,
}
