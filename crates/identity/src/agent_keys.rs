//! The keys that one organisation's agents have, and have had.

use std::{collections::HashMap, sync::Arc};

use handseal_core::{AgentId, Digest, Timestamp};

use crate::{Fact, Fault, PublicKey, RetiredKeys, entries::Entries};

/// Whose key it was, the key, and when it ended.
pub(crate) type Ended = (AgentId, PublicKey, Timestamp);

/// Those that have ended are found by their ids.
#[derive(Clone, Debug, Default)]
pub(crate) struct AgentKeys {
    pub(crate) current: Listed,
    retired: HashMap<Digest, Ended>,
    /// Where to look for further retirements.
    pub(crate) also_retired: Option<Arc<RetiredKeys>>,
    pub(crate) revoked: HashMap<Digest, Ended>,
}

#[derive(Clone, Debug)]
pub(crate) enum Listed {
    Registry(Arc<Entries>),
    Bundle(HashMap<AgentId, (Digest, PublicKey)>),
}

impl Default for Listed {
    fn default() -> Self {
        Self::Bundle(HashMap::new())
    }
}

impl AgentKeys {
    pub(crate) fn set_current(&mut self, keys: impl Iterator<Item = (AgentId, PublicKey)>) {
        self.current = Listed::Bundle(keys.map(|(agent, key)| (agent, (key.id(), key))).collect());
    }

    pub(crate) fn retire(&mut self, agent: AgentId, key: PublicKey, at: Timestamp) {
        let (.., until) = self.retired.entry(key.id()).or_insert((agent, key, at));
        *until = at.max(*until);
    }

    pub(crate) fn revoke(&mut self, agent: AgentId, key: PublicKey, at: Timestamp) {
        let (.., since) = self.revoked.entry(key.id()).or_insert((agent, key, at));
        *since = at.min(*since);
    }

    pub(crate) fn listed(&self) -> Vec<(AgentId, PublicKey)> {
        match &self.current {
            Listed::Registry(entries) => entries.iter().filter_map(|entry| entry.key()).collect(),
            Listed::Bundle(keys) => keys.iter().map(|(id, (_, key))| (id.clone(), *key)).collect(),
        }
    }

    pub(crate) fn current(&self, agent: &AgentId) -> Option<PublicKey> {
        self.listed_for(agent).filter(|(id, _)| !self.revoked.contains_key(id)).map(|(_, key)| key)
    }

    pub(crate) fn key(
        &self,
        agent: &AgentId,
        key_id: Digest,
        dated: Timestamp,
    ) -> Result<PublicKey, Fault> {
        let (listed, agent) = (self.listed_for(agent), agent.clone());
        match (self.revoked.get(&key_id), listed) {
            (Some(&(.., since)), _) => return Err(Fault::Revoked { agent, key_id, since }),
            (_, Some((id, key))) if id == key_id => return Ok(key),
            _ => {}
        }
        match self.retired(key_id).filter(|(holder, ..)| *holder == agent) {
            Some((_, key, at)) if dated <= at => Ok(key),
            Some((.., at)) => Err(Fault::Retired { agent, key_id, at }),
            None if listed.is_some() => Err(Fault::UnknownKey { agent, key_id }),
            None => Err(Fault::UnknownSender(agent)),
        }
    }

    pub(crate) fn retired_at(&self, agent: &AgentId, key_id: Digest) -> Option<Timestamp> {
        // An interrupted rotation leaves a statement about a key that is still in use.
        if self.listed_for(agent).is_some_and(|(current, _)| current == key_id) {
            return None;
        }
        self.retired(key_id).map(|(.., at)| at)
    }

    pub(crate) fn retired(&self, key_id: Digest) -> Option<Ended> {
        let further = self.also_retired.iter().flat_map(|keys| keys.of(key_id));
        let further = further.filter_map(|said| match said.fact() {
            Fact::Retired(agent) => Some((agent.clone(), said.key(), said.at())),
            _ => None,
        });
        // A rotation that was interrupted and repeated leaves two; the key served until the later.
        let all = self.retired.get(&key_id).cloned().into_iter().chain(further);
        all.reduce(|(agent, key, at), (.., other)| (agent, key, at.max(other)))
    }

    pub(crate) fn all_retired(&self) -> HashMap<Digest, Ended> {
        let further = self.also_retired.iter().flat_map(|keys| keys.claimed()).map(|key| key.id());
        let ids = self.retired.keys().copied().chain(further);
        ids.filter_map(|id| Some((id, self.retired(id)?))).collect()
    }

    fn listed_for(&self, agent: &AgentId) -> Option<(Digest, PublicKey)> {
        match &self.current {
            Listed::Registry(entries) => entries.key(agent),
            Listed::Bundle(keys) => keys.get(agent).copied(),
        }
    }
}
