//! Answers whether a key was an agent's at a given time.

use std::collections::HashMap;

use handseal_core::{AgentId, Digest, Timestamp};

use crate::{Fact, Fault, PublicKey, Registry, Statement};

/// The keys in force: whose key is which, on the word of a trusted owner.
#[derive(Clone, Debug, Default)]
pub struct Keyring {
    current: HashMap<AgentId, (Digest, PublicKey)>,
    retired: HashMap<Digest, (AgentId, PublicKey, Timestamp)>,
    revoked: HashMap<Digest, (AgentId, Timestamp)>,
}

impl Keyring {
    /// The keys that `registry` lists.
    pub fn new(registry: &Registry) -> Self {
        Self::with(registry, &[])
    }

    /// The same, with statements of trusted owners.
    pub fn with(registry: &Registry, statements: &[Statement]) -> Self {
        let mut keyring = Self::default();
        keyring.set_registry(registry);
        statements.iter().for_each(|statement| keyring.state(statement));
        keyring
    }

    /// Moves to another version of the registry. What has been stated stays.
    pub fn set_registry(&mut self, registry: &Registry) {
        self.current = registry.keys().map(|(agent, key)| (agent, (key.id(), key))).collect();
    }

    /// Takes in a statement. The caller has established that its owner is trusted.
    pub fn state(&mut self, statement: &Statement) {
        let (key, at) = (statement.key(), statement.at());
        match statement.fact() {
            Fact::Retired(agent) => {
                // A rotation that was interrupted and repeated leaves two; the key served until the later.
                let (.., until) = self.retired.entry(key.id()).or_insert((agent.clone(), key, at));
                *until = at.max(*until);
            }
            Fact::Revoked(agent) => {
                let (_, since) = self.revoked.entry(key.id()).or_insert((agent.clone(), at));
                *since = at.min(*since);
            }
            Fact::LogKey | Fact::Successor => {}
        }
    }

    /// The key that `agent` signs with now.
    pub fn current(&self, agent: &AgentId) -> Option<PublicKey> {
        self.current
            .get(agent)
            .filter(|(id, _)| !self.revoked.contains_key(id))
            .map(|(_, key)| *key)
    }

    /// `agent`'s key with this id, for something that is `dated` so.
    pub fn key(
        &self,
        agent: &AgentId,
        key_id: Digest,
        dated: Timestamp,
    ) -> Result<PublicKey, Fault> {
        let agent = agent.clone();
        let retired = self.retired.get(&key_id).filter(|(holder, ..)| *holder == agent);
        match (self.revoked.get(&key_id), self.current.get(&agent), retired) {
            (Some(&(_, since)), ..) => Err(Fault::Revoked { agent, key_id, since }),
            (_, Some(&(id, key)), _) if id == key_id => Ok(key),
            (.., Some(&(_, key, at))) if dated <= at => Ok(key),
            (.., Some(&(.., at))) => Err(Fault::Retired { agent, key_id, at }),
            (_, Some(_), _) => Err(Fault::UnknownKey { agent, key_id }),
            (_, None, _) => Err(Fault::UnknownSender(agent)),
        }
    }

    /// When `agent`'s key with this id was replaced, if it was.
    pub fn retired_at(&self, agent: &AgentId, key_id: Digest) -> Option<Timestamp> {
        let (.., at) = self.retired.get(&key_id)?;
        // An interrupted rotation leaves a statement about a key that is still in use.
        self.current.get(agent).is_none_or(|(current, _)| *current != key_id).then_some(*at)
    }

    /// The agents that have a registered key or had one revoked, in no order.
    pub fn agents(&self) -> impl Iterator<Item = &AgentId> {
        self.current.keys().chain(self.revoked.values().map(|(holder, _)| holder))
    }

    /// Whether any key is revoked.
    pub fn has_revocations(&self) -> bool {
        !self.revoked.is_empty()
    }

    /// Whether this key is revoked.
    pub fn is_revoked(&self, key: PublicKey) -> bool {
        self.revoked.contains_key(&key.id())
    }

    /// Whether this key was retired or revoked, and so must never be registered again.
    pub fn is_spent(&self, key: PublicKey) -> bool {
        self.is_revoked(key) || self.retired.contains_key(&key.id())
    }

    /// Whether `agent` had a key revoked, and has had no other since.
    pub fn is_barred(&self, agent: &AgentId) -> bool {
        self.current(agent).is_none() && self.revoked.values().any(|(holder, _)| holder == agent)
    }
}
