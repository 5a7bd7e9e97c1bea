//! Idempotency keys whose answers are no longer kept. The log names every key that was accepted, so
//! these need no storing, and hold whatever becomes of the gateway's state.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::Duration,
};

use handseal_audit::{
    Record,
    records::action::{GATEWAY_DROP, RECOVER, RESTORE, reserved_prefix},
};
use handseal_core::{AgentId, Digest, Timestamp};
use serde::Deserialize;

pub(super) const RETENTION: Duration = Duration::from_secs(24 * 3600);
/// Some 250 MiB.
const MAX_KEYS_OF_SENDER: usize = 4_000_000;

/// The first halves of the hashes of an idempotency key and of its message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Ticket {
    pub(super) key: Half,
    pub(super) content: Half,
}

pub(super) type Half = [u8; 16];

pub(super) fn half(digest: Digest) -> Half {
    std::array::from_fn(|at| digest.0[at])
}

impl Ticket {
    pub(super) fn new(key: Digest, content: Digest) -> Self {
        Self { key: half(key), content: half(content) }
    }
}

impl From<Ticket> for Digest {
    fn from(Ticket { key, content }: Ticket) -> Self {
        Self(std::array::from_fn(|at| [key, content][at / 16][at % 16]))
    }
}

/// What a record of the log tells a gateway that is starting.
pub struct Logged {
    pub(super) time: Timestamp,
    pub(super) sender: Option<AgentId>,
    pub(super) session: String,
    pub(super) round: Option<u64>,
    pub(super) ticket: Option<Ticket>,
    /// Its message was dropped unstarted, so its key is free again.
    pub(super) is_release: bool,
    /// The store, with the state in it, may have been put back.
    pub(super) is_recovery: bool,
}

impl Logged {
    /// Reads any record.
    pub fn read(record: &Record<'_>) -> Self {
        #[derive(Default, Deserialize)]
        struct Detail {
            round: Option<u64>,
            ticket: Option<Digest>,
        }
        // An application's event may have members of these names.
        let is_own = reserved_prefix(&record.action).is_some();
        let Detail { round, ticket } =
            is_own.then(|| record.detail().ok()).flatten().unwrap_or_default();
        let halves =
            |it: Digest| Ticket { key: half(it), content: std::array::from_fn(|at| it.0[16 + at]) };
        Self {
            time: record.time,
            sender: record.identity.as_deref().and_then(|id| AgentId::exact_in_any_org(id).ok()),
            session: record.scope.clone().unwrap_or_default(),
            round,
            ticket: ticket.map(halves),
            is_release: record.action == GATEWAY_DROP,
            is_recovery: [RECOVER, RESTORE].contains(&&*record.action),
        }
    }
}

#[derive(Default)]
pub(super) struct Spent(HashMap<Option<AgentId>, Keys>);

/// Trees, since a hash table that doubles would stop the gateway for a moment.
#[derive(Default)]
struct Keys {
    contents: BTreeMap<Half, Half>,
    oldest_first: VecDeque<(Timestamp, Half)>,
}

/// Whom a sender's use of the gateway is charged to. `None` is the operator.
pub(super) fn account(sender: &Option<AgentId>) -> Option<AgentId> {
    sender.as_ref().map(AgentId::account)
}

impl Spent {
    /// What was sent with this key.
    pub(super) fn content(&self, sender: &Option<AgentId>, key: Digest) -> Option<Half> {
        self.0.get(&account(sender))?.contents.get(&half(key)).copied()
    }

    pub(super) fn is_full(&self, sender: &Option<AgentId>) -> bool {
        self.0.get(&account(sender)).is_some_and(|keys| keys.contents.len() >= MAX_KEYS_OF_SENDER)
    }

    /// Give each sender's keys oldest first.
    pub(super) fn add(&mut self, sender: &Option<AgentId>, ticket: Ticket, used: Timestamp) {
        let keys = self.0.entry(account(sender)).or_default();
        keys.contents.insert(ticket.key, ticket.content);
        keys.oldest_first.push_back((used, ticket.key));
    }

    pub(super) fn expire(&mut self, now: Timestamp) {
        self.0.retain(|_, Keys { contents, oldest_first }| {
            while let Some((_, key)) =
                oldest_first.pop_front_if(|(used, _)| used.after(RETENTION) < now)
            {
                contents.remove(&key);
            }
            !oldest_first.is_empty()
        });
    }
}
