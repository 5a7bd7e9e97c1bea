//! The keys that one organisation's agents have, and have had.

use std::collections::HashMap;

use handseal_core::{AgentId, Digest, Timestamp};

use crate::{Fault, PublicKey};

/// Those that have ended are found by their ids.
#[derive(Clone, Debug, Default)]
pub(crate) struct AgentKeys {
    current: HashMap<AgentId, (Digest, PublicKey)>,
    pub(crate) retired: HashMap<Digest, (AgentId, PublicKey, Timestamp)>,
    pub(crate) revoked: HashMap<Digest, (AgentId, PublicKey, Timestamp)>,
}

impl AgentKeys {
    pub(crate) fn set_current(&mut self, keys: impl Iterator<Item = (AgentId, PublicKey)>) {
        self.current = keys.map(|(agent, key)| (agent, (key.id(), key))).collect();
    }

    pub(crate) fn retire(&mut self, agent: AgentId, key: PublicKey, at: Timestamp) {
        // A rotation that was interrupted and repeated leaves two; the key served until the later.
        let (.., until) = self.retired.entry(key.id()).or_insert((agent, key, at));
        *until = at.max(*until);
    }

    pub(crate) fn revoke(&mut self, agent: AgentId, key: PublicKey, at: Timestamp) {
        let (.., since) = self.revoked.entry(key.id()).or_insert((agent, key, at));
        *since = at.min(*since);
    }

    pub(crate) fn listed(&self) -> impl Iterator<Item = (&AgentId, PublicKey)> {
        self.current.iter().map(|(agent, (_, key))| (agent, *key))
    }

    pub(crate) fn current(&self, agent: &AgentId) -> Option<PublicKey> {
        self.current
            .get(agent)
            .filter(|(id, _)| !self.revoked.contains_key(id))
            .map(|(_, key)| *key)
    }

    pub(crate) fn key(
        &self,
        agent: &AgentId,
        key_id: Digest,
        dated: Timestamp,
    ) -> Result<PublicKey, Fault> {
        let agent = agent.clone();
        let retired = self.retired.get(&key_id).filter(|(holder, ..)| *holder == agent);
        match (self.revoked.get(&key_id), self.current.get(&agent), retired) {
            (Some(&(.., since)), ..) => Err(Fault::Revoked { agent, key_id, since }),
            (_, Some(&(id, key)), _) if id == key_id => Ok(key),
            (.., Some(&(_, key, at))) if dated <= at => Ok(key),
            (.., Some(&(.., at))) => Err(Fault::Retired { agent, key_id, at }),
            (_, Some(_), _) => Err(Fault::UnknownKey { agent, key_id }),
            (_, None, _) => Err(Fault::UnknownSender(agent)),
        }
    }

    pub(crate) fn retired_at(&self, agent: &AgentId, key_id: Digest) -> Option<Timestamp> {
        let (.., at) = self.retired.get(&key_id)?;
        // An interrupted rotation leaves a statement about a key that is still in use.
        self.current.get(agent).is_none_or(|(current, _)| *current != key_id).then_some(*at)
    }
}
