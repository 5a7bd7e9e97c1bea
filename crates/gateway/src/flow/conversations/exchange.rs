//! What is remembered of two sessions' exchange, from its request to its announce step.

use handseal_core::SessionKey;
use handseal_identity::Envelope;
use serde::{Deserialize, Serialize};

use super::{entry::session, keys::KeyIds};
use crate::{Request, passed::Passed};

/// A quote travels whole, so that its signature can be checked.
const MAX_QUOTED_BYTES: usize = 32 << 10;

#[derive(Serialize, Deserialize)]
pub(super) struct Exchange {
    #[serde(with = "session")]
    pub(super) requester: SessionKey,
    #[serde(with = "session")]
    pub(super) target: SessionKey,
    /// The keys behind all that either side has said.
    pub(super) keys: KeyIds,
    /// Whether it ends with the first reply.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) once: bool,
    /// The turns of the ping-pong so far.
    pub(super) turn: u8,
    /// The envelopes of the request, once that has been answered, and of each reply.
    #[serde(default)]
    pub(super) thread: Vec<Envelope>,
    /// The request, the first reply and the latest, for the announce step. `None` once a message
    /// was flagged, since it would be quoted under another's verified name.
    pub(super) quotes: Option<Vec<Option<Request>>>,
}

impl Exchange {
    pub(super) fn new(
        requester: SessionKey,
        target: SessionKey,
        keys: KeyIds,
        once: bool,
    ) -> Box<Self> {
        Box::new(Self {
            requester,
            target,
            keys,
            once,
            turn: 0,
            thread: Vec::new(),
            quotes: Some(Vec::new()),
        })
    }

    pub(super) fn other_than(&self, session: &SessionKey) -> &SessionKey {
        if *session == self.target { &self.requester } else { &self.target }
    }

    pub(super) fn quote(&mut self, Passed { request, flags, .. }: &Passed) {
        self.thread.extend(request.envelope().ok().cloned());
        self.quotes.take_if(|_| !flags.is_empty());
        if let Some(quotes) = &mut self.quotes {
            quotes.truncate(2);
            quotes.push((request.bytes() <= MAX_QUOTED_BYTES).then(|| request.clone()));
        }
    }
}
