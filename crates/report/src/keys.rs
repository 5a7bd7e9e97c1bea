//! The history of keys, as trusted owners have signed it.

use std::collections::{BTreeMap, VecDeque};

use handseal_core::{AgentId, Timestamp};
use handseal_identity::{Entry, Fact, PublicKey, SignedRegistry, Statement};

use crate::text::{MAX_ROWS, Time};

#[derive(Default)]
pub(crate) struct KeyHistory {
    pub(crate) changes: VecDeque<Change>,
    pub(crate) left_out: u64,
    registry: Option<SignedRegistry>,
}

pub(crate) struct Change {
    pub(crate) time: Timestamp,
    pub(crate) agent: Option<AgentId>,
    pub(crate) what: String,
    pub(crate) key: PublicKey,
    pub(crate) owner: PublicKey,
    pub(crate) is_revocation: bool,
}

impl Change {
    /// The key as the commands and the findings name it: an agent's by its id, and any other, which
    /// an auditor may have been given, by the public key.
    pub(crate) fn key_name(&self) -> String {
        if self.agent.is_some() { self.key.id().to_string() } else { self.key.to_string() }
    }
}

impl KeyHistory {
    pub(crate) fn registry(&mut self, time: Timestamp, registry: &SignedRegistry) {
        let keys = |entries: Vec<Entry>| BTreeMap::from_iter(entries.iter().filter_map(Entry::key));
        let (added, removed) = registry.changes_since(self.registry.as_ref());
        let (now, mut before) = (keys(added), keys(removed));
        let change = |agent: &AgentId, what: &str, key| Change {
            time,
            agent: Some(agent.clone()),
            what: what.into(),
            key,
            owner: registry.signer(),
            is_revocation: false,
        };
        for (agent, &key) in &now {
            match before.remove(agent) {
                None => self.push(change(agent, "Key registered", key)),
                Some(old) if old != key => self.push(change(agent, "New key registered", key)),
                Some(_) => {}
            }
        }
        before.iter().for_each(|(agent, &key)| self.push(change(agent, "Key removed", key)));
        self.registry = Some(registry.clone());
    }

    pub(crate) fn statement(&mut self, time: Timestamp, statement: &Statement) {
        let since = Time::of(&statement.at());
        let (agent, what) = match statement.fact() {
            Fact::Retired(agent) => (Some(agent), format!("Key retired as of {since}")),
            Fact::Revoked(agent) => (Some(agent), format!("Key revoked as of {since}")),
            Fact::LogKey => (None, "Key approved to sign checkpoints".into()),
            Fact::Successor => (None, "Owner key replaced by this one".into()),
            Fact::Org(name, _) => {
                (None, format!("Keys signed for the partners of {name}, which this key may renew"))
            }
            _ => (None, "Something else was stated about this key".into()),
        };
        self.push(Change {
            time,
            agent: agent.cloned(),
            what,
            key: statement.key(),
            owner: statement.owner(),
            is_revocation: matches!(statement.fact(), Fact::Revoked(_)),
        });
    }

    /// Makes room by letting the oldest change go, revocations last.
    fn push(&mut self, change: Change) {
        self.changes.push_back(change);
        if self.changes.len() > MAX_ROWS {
            let routine = self.changes.iter().position(|change| !change.is_revocation);
            self.changes.remove(routine.unwrap_or(0));
            self.left_out += 1;
        }
    }
}
