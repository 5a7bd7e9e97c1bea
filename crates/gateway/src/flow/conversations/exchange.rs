//! What is remembered of two sessions' exchange, from its request to its announce step.

use handseal_core::{SessionKey, text};

use super::keys::KeyIds;
use crate::Verdict;

pub(super) const MAX_QUOTE_CHARS: usize = 2000;

pub(super) struct Exchange {
    pub(super) requester: SessionKey,
    pub(super) target: SessionKey,
    /// The keys behind all that either side has said.
    pub(super) keys: KeyIds,
    /// The turns of the ping-pong so far.
    pub(super) turn: u8,
    /// The request, the first reply and the latest, for the announce step. `None` once a message
    /// was flagged, since it would be quoted under another's verified name.
    quotes: Option<Vec<String>>,
}

impl Exchange {
    pub(super) fn new(
        requester: SessionKey,
        target: SessionKey,
        request: &str,
        keys: KeyIds,
    ) -> Box<Self> {
        Box::new(Self {
            requester,
            target,
            keys,
            turn: 0,
            quotes: Some(vec![text::clip(request, MAX_QUOTE_CHARS)]),
        })
    }

    pub(super) fn other_than(&self, session: &SessionKey) -> &SessionKey {
        if *session == self.target { &self.requester } else { &self.target }
    }

    pub(super) fn keep_quotes_if(&mut self, verdict: &Verdict) {
        self.quotes.take_if(|_| !verdict.reasons().is_empty());
    }

    pub(super) fn quote(&mut self, reply: &str) {
        if let Some(quotes) = &mut self.quotes {
            quotes.truncate(2);
            quotes.push(reply.into());
        }
    }

    pub(super) fn quoted(&self) -> Option<String> {
        let labelled = ["The request", "The first reply", "The latest reply"]
            .into_iter()
            .zip(self.quotes.as_ref()?);
        Some(
            labelled
                .map(|(label, text)| format!("{label}, quoted by the gateway:\n{text}"))
                .collect::<Vec<_>>()
                .join("\n\n"),
        )
    }
}
