use std::collections::BTreeMap;

use handseal_core::{AgentId, Digest};
use handseal_fs::Lock;
use handseal_identity::{PublicKey, Registry, RegistryFault, SigningKey};
use serde::Serialize;

use super::{
    Home,
    layout::{ensure_key, read_key},
};
use crate::{Error, ledger::Writer, source::Source};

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
    /// Whether its private half is in this home.
    pub local: bool,
}

/// What a key is good for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum KeyState {
    /// The registry lists it.
    Active,
    /// It is here, and the owner has yet to register it.
    Unregistered,
}

impl std::fmt::Display for KeyState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// What became of a key given to [`Home::add_key`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Added {
    /// It is in the registry.
    Registered(PublicKey),
    /// It is in this home, and an owner elsewhere has to register it.
    AwaitsOwner(PublicKey),
}

/// The sole right to change a home's keys, with the log caught up so that nothing is rolled back.
pub(super) struct KeyChange<'a> {
    pub(super) home: &'a Home,
    pub(super) writer: Writer<'a>,
    _lock: Lock,
}

impl KeyChange<'_> {
    /// The registry to build on. `None` only if there has never been one.
    pub(super) fn registry(&self) -> Result<Option<Registry>, Error> {
        match (self.home.registry()?, self.writer.key_log().registry()) {
            (None, None) => Ok(None),
            (registry, _) => Ok(self.writer.keys_in_force().map(|_| registry)?),
        }
    }

    /// The local owner key, if it may sign. A home with no owner at all gets one.
    pub(super) fn owner_key(&self) -> Result<Option<SigningKey>, Error> {
        let layout = &self.home.files.layout;
        let mut owners = layout.read_anchors()?;
        if !owners.pinned().is_empty() {
            return Ok(read_key(&layout.owner_key())?.filter(|key| owners.is_pinned(key.public())));
        }
        let key = ensure_key(&layout.owner_key(), self.writer.now())?;
        owners.pin(key.public(), None, self.writer.now());
        handseal_fs::replace(&layout.owners(), owners.to_json().as_bytes())?;
        Ok(Some(key))
    }

    pub(super) fn save(&self, registry: &Registry) -> Result<(), Error> {
        Ok(handseal_fs::replace(&self.home.files.layout.registry(), registry.to_json().as_bytes())?)
    }

    /// Logs the files as they now are. They are written first, so that none is behind the log.
    pub(super) fn commit(mut self) -> Result<(), Error> {
        self.writer.reload_trust()?;
        self.writer.commit()
    }
}

impl Home {
    /// The registered keys, and local ones that are not, by agent.
    pub fn keys(&self) -> Result<Vec<KeyInfo>, Error> {
        let local = self.local_agents()?.into_iter().map(|agent| {
            let key = read_key(&self.files.layout.agent_key(&agent))?;
            Ok(key.map(|key| (agent, key.public())))
        });
        let mut local: BTreeMap<_, _> =
            local.filter_map(Result::transpose).collect::<Result<_, Error>>()?;
        let info = |agent_id, public_key: PublicKey, state, local| KeyInfo {
            agent_id,
            key_id: public_key.id(),
            public_key,
            state,
            local,
        };

        let mut keys = Vec::new();
        for (agent, key) in self
            .registry()?
            .iter()
            .flat_map(|registry| registry.entries())
            .filter_map(|entry| entry.key())
        {
            let is_local = local.get(&agent) == Some(&key) && local.remove(&agent).is_some();
            keys.push(info(agent, key, KeyState::Active, is_local));
        }
        keys.extend(
            local.into_iter().map(|(agent, key)| info(agent, key, KeyState::Unregistered, true)),
        );
        keys.sort_by(|a, b| a.agent_id.cmp(&b.agent_id));
        Ok(keys)
    }

    /// An agent's local key, registered or not; else its registered one.
    pub fn public_key(&self, agent: &AgentId) -> Result<PublicKey, Error> {
        match read_key(&self.files.layout.agent_key(agent))? {
            Some(local) => Ok(local.public()),
            None => self
                .registry()?
                .and_then(|registry| registry.key_of(agent))
                .ok_or_else(|| Error::NoKey(agent.clone())),
        }
    }

    /// Registers a key made on another machine or, with `None`, a local one, made if need be.
    ///
    /// It never replaces a registered key.
    pub fn add_key(&self, agent: &AgentId, public: Option<PublicKey>) -> Result<Added, Error> {
        let change = self.change_keys()?;
        let (registry, now) = (change.registry()?, change.writer.now());
        let registered = registry.as_ref().and_then(|registry| registry.key_of(agent));
        let path = self.files.layout.agent_key(agent);
        let key = match (public, registered) {
            (Some(public), _) => public,
            (None, None) => ensure_key(&path, now)?.public(),
            (None, Some(_)) => {
                read_key(&path)?.ok_or(Error::KeyMissing { agent: agent.clone(), path })?.public()
            }
        };
        match registered {
            Some(registered) if registered == key => return Ok(Added::Registered(key)),
            Some(_) => return Err(Error::OtherKeyRegistered(agent.clone())),
            None => {}
        }
        let mut holders =
            registry.iter().flat_map(|registry| registry.entries()).filter_map(|entry| entry.key());
        if let Some((holder, _)) = holders.find(|(_, held)| *held == key) {
            return Err(Error::KeyInUse(holder));
        }
        let Some(owner) = change.owner_key()? else {
            return if public.is_some() {
                Err(self.not_owner())
            } else {
                Ok(Added::AwaitsOwner(key))
            };
        };
        change.save(&match registry {
            Some(registry) => registry.with([(agent, key)], &owner, now),
            None => Registry::sign([(agent, key)], &owner, now),
        })?;
        change.commit().map(|()| Added::Registered(key))
    }

    /// The owner's word on the keys, for [`import_keys`](Self::import_keys). It holds no secret.
    pub fn export_keys(&self) -> Result<String, Error> {
        Ok(self.registry()?.ok_or(RegistryFault::Missing)?.to_json())
    }

    /// Takes in what another home exported. A pinned owner must have signed it, and it must be no
    /// older than what this home has seen.
    pub fn import_keys(&self, exported: &str) -> Result<(), Error> {
        let (change, layout) = (self.change_keys()?, &self.files.layout);
        let incoming = Registry::from_json(exported, &layout.read_anchors()?)?;
        change.writer.key_log().registry_changes(&incoming)?;
        if self.registry().is_err() {
            // It failed its check, so the log has no copy of it.
            let aside = layout
                .registry()
                .with_added_extension(format!("{}.replaced", change.writer.now().0));
            handseal_fs::copy(&layout.registry(), &aside)?;
        }
        change.save(&incoming)?;
        change.commit()
    }

    /// The key of an agent that is about to sign, made and registered if this is its first send.
    pub(super) fn enrol(&self, agent: &AgentId) -> Result<SigningKey, Error> {
        // A key file is written before its entry, so in this order a first send elsewhere cannot
        // look like a lost key.
        let registered = self.registry()?.and_then(|registry| registry.key_of(agent));
        let path = self.files.layout.agent_key(agent);
        let local = read_key(&path)?;
        let unregistered = |key| Error::Unregistered { agent: agent.clone(), key };
        // A home with no owner at all is about to get one, perhaps from a first send elsewhere.
        let layout = &self.files.layout;
        let owner_is_elsewhere =
            !layout.read_owners()?.pinned().is_empty() && !layout.owner_key().exists();
        let expected = match (registered, &local) {
            (Some(registered), _) => registered,
            (None, Some(local)) if owner_is_elsewhere => {
                return Err(unregistered(local.public()));
            }
            (None, _) if !self.config().lists(agent) => return Err(Error::Unlisted(agent.clone())),
            (None, _) => match self.add_key(agent, None)? {
                Added::Registered(key) => key,
                Added::AwaitsOwner(key) => return Err(unregistered(key)),
            },
        };
        let key = read_key(&path)?.ok_or(Error::KeyMissing { agent: agent.clone(), path })?;
        if key.public() == expected {
            Ok(key)
        } else {
            Err(Error::OtherKeyRegistered(agent.clone()))
        }
    }

    pub(super) fn change_keys(&self) -> Result<KeyChange<'_>, Error> {
        let lock = self.files.layout.lock()?;
        Ok(KeyChange { home: self, writer: self.ledger.begin()?, _lock: lock })
    }

    /// The registry file, if there is one. One that fails its check is an error.
    pub(super) fn registry(&self) -> Result<Option<Registry>, Error> {
        match &self.files.trust().registry {
            Err(RegistryFault::Missing) => Ok(None),
            registry => Ok(Some(registry.clone()?)),
        }
    }

    /// The agents that have a key file here.
    pub(super) fn local_agents(&self) -> Result<Vec<AgentId>, Error> {
        let files = handseal_fs::list(&self.files.layout.agent_keys(), "json")?;
        Ok(files
            .iter()
            .filter_map(|file| AgentId::exact(file.file_stem()?.to_str()?).ok())
            .collect())
    }

    pub(super) fn not_owner(&self) -> Error {
        Error::NotOwner(self.files.layout.owner_key())
    }
}
