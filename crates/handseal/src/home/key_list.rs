use std::{collections::BTreeMap, fmt, sync::Arc};

use handseal_core::{AgentId, Digest, Timestamp};
use handseal_identity::{Fact, PublicKey, Registry, RegistryFault, Statement};
use serde::Serialize;

use super::{Home, layout::read_key};
use crate::{Error, source::Source};

/// One key that a home knows of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct KeyInfo {
    /// Whose it is.
    pub agent_id: AgentId,
    /// Its id, as envelopes and the log give it.
    pub key_id: Digest,
    /// The key.
    pub public_key: PublicKey,
    /// What it is good for.
    pub state: KeyState,
    /// When it was retired, or from when it is revoked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// Whether its private half is in this home.
    pub local: bool,
}

/// What a key is good for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum KeyState {
    /// The registry lists it.
    Active,
    /// It is here, and the owner has yet to register it.
    Unregistered,
    /// It was replaced, and still verifies what it signed until then.
    Retired,
    /// It is refused.
    Revoked,
}

impl fmt::Display for KeyState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The owner's word on the keys.
pub(super) struct Word {
    pub(super) registry: Option<Arc<Registry>>,
    pub(super) statements: Vec<Statement>,
}

impl Home {
    /// Every key that is or was registered, and local ones that are not, by agent.
    pub fn keys(&self) -> Result<Vec<KeyInfo>, Error> {
        let Word { registry, mut statements } = self.whole_word()?;
        // A key served until its last retirement, and is revoked from its earliest revocation.
        statements.sort_by_key(|said| match said.fact() {
            Fact::Revoked(_) => Err(std::cmp::Reverse(said.at())),
            _ => Ok(said.at()),
        });
        let stated = |wanted: KeyState| {
            statements.iter().filter_map(move |said| match (said.fact(), wanted) {
                (Fact::Retired(agent), KeyState::Retired)
                | (Fact::Revoked(agent), KeyState::Revoked) => {
                    Some(((agent.clone(), said.key()), (wanted, Some(said.at()))))
                }
                _ => None,
            })
        };
        let mut local = Vec::new();
        for agent in self.local_agents()? {
            local.extend(
                read_key(&self.files.layout.agent_key(&agent))?.map(|key| (agent, key.public())),
            );
        }
        let registered =
            registry.iter().flat_map(|registry| registry.entries()).filter_map(|entry| entry.key());
        // In rising order of weight: the last word on a key stands.
        let mut states = BTreeMap::from_iter(
            local.iter().map(|key| (key.clone(), (KeyState::Unregistered, None))),
        );
        states.extend(
            stated(KeyState::Retired)
                .chain(registered.map(|key| (key, (KeyState::Active, None))))
                .chain(stated(KeyState::Revoked)),
        );

        local.sort();
        let info = |(key, (state, since)): ((AgentId, PublicKey), _)| KeyInfo {
            local: local.binary_search(&key).is_ok(),
            key_id: key.1.id(),
            agent_id: key.0,
            public_key: key.1,
            state,
            since,
        };
        let mut keys: Vec<_> = states.into_iter().map(info).collect();
        keys.sort_by(|a, b| (&a.agent_id, a.state, b.since).cmp(&(&b.agent_id, b.state, a.since)));
        Ok(keys)
    }

    /// An agent's local key, registered or not; else its registered one.
    pub fn public_key(&self, agent: &AgentId) -> Result<PublicKey, Error> {
        let local = read_key(&self.files.layout.agent_key(agent))?.map(|key| key.public());
        let registered =
            || Ok::<_, Error>(self.word()?.registry.and_then(|registry| registry.key_of(agent)));
        local
            .map_or_else(registered, |local| Ok(Some(local)))?
            .ok_or_else(|| Error::NoKey(agent.clone()))
    }

    /// The registry and the owner's statements, for [`import_keys`](Self::import_keys). It holds no secret.
    pub fn export_keys(&self) -> Result<String, Error> {
        let Word { registry, statements } = self.whole_word()?;
        Ok(registry.ok_or(RegistryFault::Missing)?.to_json_with(&statements))
    }

    /// With the statements that the files have lost and the log has not, if it can be read.
    fn whole_word(&self) -> Result<Word, Error> {
        let mut word = self.word()?;
        // On a shared store, it came from the log already.
        if !self.store().is_shared()
            && let Ok(in_force) = self.ledger.in_force()
        {
            word.statements = in_force.statements.to_vec();
        }
        Ok(word)
    }

    /// From the files or, where other machines change keys too, from the log. A registry that
    /// fails its check is an error.
    pub(super) fn word(&self) -> Result<Word, Error> {
        let (registry, statements) = if self.store().is_shared() {
            let writer = self.ledger.begin()?;
            (writer.in_force().registry.clone(), writer.in_force().statements.to_vec())
        } else {
            let trust = self.files.trust();
            (trust.registry.clone(), trust.statements.clone())
        };
        let registry = if registry == Err(RegistryFault::Missing) { None } else { Some(registry?) };
        Ok(Word { registry, statements })
    }

    /// The agents that have a key file here.
    pub(super) fn local_agents(&self) -> Result<Vec<AgentId>, Error> {
        let files = handseal_fs::list(&self.files.layout.agent_keys(), "json")?;
        Ok(files
            .iter()
            .filter_map(|file| AgentId::exact(file.file_stem()?.to_str()?).ok())
            .collect())
    }
}
