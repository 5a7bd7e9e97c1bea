//! Lists and exports the keys in force.

use std::{collections::BTreeMap, fmt};

use handseal_core::{AgentId, Digest, Timestamp};
use handseal_identity::{Fact, PublicKey, Statement};
use handseal_ledger::KeysInForce;
use serde::Serialize;

use super::statements::without_superseded;
use crate::{Error, Home, LedgerError, home::layout::read_key};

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
    /// Whether this home has its private half, or the reference to that.
    pub local: bool,
    /// That reference, without a PIN, or `host`. [`Home::signers`] asks whether it answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signer: Option<String>,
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

impl Home {
    /// Every key that is or was registered, and local ones that are not, by agent.
    pub fn keys(&self) -> Result<Vec<KeyInfo>, Error> {
        let in_force = self.checker.ledger().read_keys_in_force()?;
        let (registry, mut statements) = (in_force.registered()?, in_force.all_statements());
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
        let mut local = BTreeMap::new();
        for agent in self.local_agents()? {
            let key = read_key(&self.files.layout.agent_key(&agent))?;
            local.extend(
                key.map(|key| ((agent, key.public()), key.outside().map(ToString::to_string))),
            );
        }
        let registered = registry.iter().flat_map(|(registry, _)| registry.keys());
        // In rising order of weight: the last word on a key stands.
        let mut states = BTreeMap::from_iter(
            local.keys().map(|key| (key.clone(), (KeyState::Unregistered, None))),
        );
        states.extend(
            stated(KeyState::Retired)
                .chain(registered.map(|key| (key, (KeyState::Active, None))))
                .chain(stated(KeyState::Revoked)),
        );

        let info = |(key, (state, since)): ((AgentId, PublicKey), _)| KeyInfo {
            local: local.contains_key(&key),
            signer: local.get(&key).cloned().flatten(),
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
        if let Some(local) = read_key(&self.files.layout.agent_key(agent))? {
            return Ok(local.public());
        }
        let registered = self.checker.ledger().read_keys_in_force()?.registered()?;
        registered
            .and_then(|(_, keyring)| keyring.current(agent))
            .ok_or_else(|| Error::NoKey(agent.clone()))
    }

    /// The registry and the owner's statements, for [`import_keys`](Self::import_keys). It holds no
    /// secret, but names the partners.
    pub fn export_keys(&self) -> Result<String, Error> {
        let in_force = self.checker.ledger().read_keys_in_force()?;
        let partners = in_force.partners.all().map(|it| Ok(it?.statement().clone()));
        export(&in_force, &partners.collect::<Result<Vec<_>, LedgerError>>()?)
    }

    /// The same for a gateway, with which partners are exchanged one by one.
    pub(in crate::home) fn export_own_keys(&self) -> Result<String, Error> {
        export(&*self.checker.ledger().read_keys_in_force()?, &[])
    }

    /// The agents that have a key file here.
    pub(in crate::home) fn local_agents(&self) -> Result<Vec<AgentId>, Error> {
        let files = handseal_fs::list(&self.files.layout.agent_keys(), "json")?;
        Ok(files
            .iter()
            .filter_map(|file| AgentId::exact(file.file_stem()?.to_str()?).ok())
            .collect())
    }
}

fn export(keys: &KeysInForce, partners: &[Statement]) -> Result<String, Error> {
    Ok(keys
        .registry
        .clone()?
        .to_json_with_partners(&without_superseded(&keys.all_statements()), partners))
}
