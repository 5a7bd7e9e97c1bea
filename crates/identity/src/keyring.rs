use std::collections::HashMap;

use handseal_core::{AgentId, Digest};

use crate::{Fault, PublicKey, Registry};

/// The keys in force: whose key is which, on the word of a trusted owner.
#[derive(Clone, Debug, Default)]
pub struct Keyring {
    current: HashMap<AgentId, (Digest, PublicKey)>,
}

impl Keyring {
    /// The keys that `registry` lists.
    pub fn new(registry: &Registry) -> Self {
        let keys = registry.entries().iter().filter_map(|entry| entry.key());
        Self { current: keys.map(|(agent, key)| (agent, (key.id(), key))).collect() }
    }

    /// The key that `agent` signs with now.
    pub fn current(&self, agent: &AgentId) -> Option<PublicKey> {
        self.current.get(agent).map(|(_, key)| *key)
    }

    /// `agent`'s key with this id.
    pub fn key(&self, agent: &AgentId, key_id: Digest) -> Result<PublicKey, Fault> {
        match self.current.get(agent) {
            Some(&(id, key)) if id == key_id => Ok(key),
            Some(_) => Err(Fault::UnknownKey { agent: agent.clone(), key_id }),
            None => Err(Fault::UnknownSender(agent.clone())),
        }
    }
}
