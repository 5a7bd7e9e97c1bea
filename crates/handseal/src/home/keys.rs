//! The life of an agent's key and of a log key: made, registered, replaced, revoked.

pub(super) mod change;
pub(crate) mod import;
pub(crate) mod list;
pub(super) mod org;
mod owners;
mod partners;
mod signatures;
mod statements;

use std::time::Duration;

use change::{KeyChange, sound};
use handseal_core::{AgentId, Timestamp};
use handseal_identity::{Fact, Keyring, PublicKey, Registry, Signer, Statement};
use handseal_ledger::{KeySource, KeysInForce};

use super::{
    key::Key,
    layout::{ensure_key, read_key, read_wanted_key, successor_of},
};
use crate::{Error, Home};

/// Fewer digits of a key id could name another key by a slip of the hand.
const MIN_KEY_ID_DIGITS: usize = 8;

/// What became of a new key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Added {
    /// The owner has vouched for it.
    Registered(PublicKey),
    /// It is in this home, and an owner elsewhere has to vouch for it.
    AwaitsOwner(PublicKey),
}

impl Home {
    /// Registers a key made on another machine or, with `None`, a local one, made if need be.
    ///
    /// It never replaces a key that is in force.
    pub fn add_key(&self, agent: &AgentId, public: Option<PublicKey>) -> Result<Added, Error> {
        if public.is_none() {
            self.files.layout.agent_key(agent).test_new_signer()?;
        }
        self.change_signed_keys(|change| self.add_in(change, agent, public))
    }

    /// Replaces an agent's key with one made elsewhere or, with `None`, a new local one.
    ///
    /// What the old key has signed stays valid. Where the owner is elsewhere, the old key stays
    /// in use until a registry with the new one is imported.
    pub fn rotate_key(&self, agent: &AgentId, public: Option<PublicKey>) -> Result<Added, Error> {
        if public.is_none() {
            self.files.layout.agent_key(agent).test_new_signer()?;
        }
        self.change_signed_keys(|change| {
            let keyring = change.keyring()?;
            match keyring.current(agent.own()?) {
                None if !keyring.is_barred(agent) => Err(self.no_key(agent)),
                Some(current) if public == Some(current) => Ok(Added::Registered(current)),
                _ => self.replace_in(change, agent, public),
            }
        })
    }

    /// Refuses an agent's key from now on: its current one, or the one whose id starts so.
    ///
    /// The verifier fails what that key signed that was logged after `since`. Without one, it
    /// fails no record that this log already has, whatever the clock says.
    pub fn revoke_key(
        &self,
        agent: &AgentId,
        key_id: Option<&str>,
        since: Option<Timestamp>,
    ) -> Result<PublicKey, Error> {
        self.change_signed_keys(|change| self.revoke_in(change, agent.own()?, key_id, since))
    }

    fn revoke_in(
        &self,
        mut change: KeyChange<'_>,
        agent: &AgentId,
        key_id: Option<&str>,
        since: Option<Timestamp>,
    ) -> Result<PublicKey, Error> {
        let (registry, now) =
            (change.registry()?.ok_or_else(|| self.no_key(agent))?, change.signing_time());
        if let Some(since) = since.filter(|since| *since > now) {
            return Err(Error::FutureRevocation(since));
        }
        let earlier = change.statements().iter().rev().filter(
            |said| matches!(said.fact(), Fact::Retired(of) | Fact::Revoked(of) if of == agent),
        );
        let mut known = registry.key_of(agent).into_iter().chain(earlier.map(Statement::key));
        let key = match key_id.map(|id| id.trim().to_ascii_lowercase()) {
            None => known.next().ok_or_else(|| self.no_key(agent))?,
            Some(id) => {
                let mut named = known.filter(|key| {
                    id.len() >= MIN_KEY_ID_DIGITS && key.id().to_string().starts_with(&id)
                });
                named
                    .next()
                    .filter(|first| named.all(|other| other == *first))
                    .ok_or_else(|| Error::UnknownKeyId(agent.clone()))?
            }
        };
        let owner = change.owner_key()?.ok_or_else(|| self.not_owner())?;
        // For Kurahi, which reads no statements.
        let is_listed = registry.key_of(agent) == Some(key);
        let without = is_listed.then(|| registry.without(agent, &owner, now)).transpose()?;
        if since.is_some() || !change.keyring()?.is_revoked(key) {
            // By a clock that is behind the log, "now" would fail records that came before.
            let statement = match change.writer.first_leaf() {
                Some(log) if since.is_none() && now < change.writer.latest() => {
                    Statement::revoked_in(log, agent.clone(), key, now, &owner)
                }
                _ => Statement::revoked(agent.clone(), key, since.unwrap_or(now), &owner),
            };
            change.state([statement?])?;
        }
        if let Some(without) = without {
            change.save_registry(&without)?;
        }
        change.commit().map(|()| key)
    }

    /// The key that signs this home's checkpoints, made if it never had one.
    pub fn log_key(&self) -> Result<PublicKey, Error> {
        Ok(match self.files.log_key(self.store().snapshot()?.checkpoint().is_some())? {
            Some(key) => key.public(),
            None => ensure_key(&self.files.layout.log_key(), self.checker.now())?.public(),
        })
    }

    /// Endorses another home's log key or, with `None`, this home's, made if need be.
    pub fn add_log_key(&self, public: Option<PublicKey>) -> Result<Added, Error> {
        let key = match public {
            Some(key) => sound(key)?,
            None => ensure_key(&self.files.layout.log_key(), self.checker.now())?.public(),
        };
        self.change_signed_keys(|mut change| {
            if !change.writer.keys_in_force().log_keys.contains(&key) {
                match change.owner_key()? {
                    Some(owner) => {
                        change.state([Statement::log_key(key, change.signing_time(), &owner)?])?
                    }
                    None if public.is_none() => return Ok(Added::AwaitsOwner(key)),
                    None => return Err(self.not_owner()),
                }
            }
            change.commit().map(|()| Added::Registered(key))
        })
    }

    fn add_in(
        &self,
        change: KeyChange<'_>,
        agent: &AgentId,
        public: Option<PublicKey>,
    ) -> Result<Added, Error> {
        change.check_room_for(agent)?;
        let (keyring, path) = (change.keyring()?, self.files.layout.agent_key(agent));
        let key = match (public, keyring.current(agent)) {
            (Some(public), _) => public,
            (None, None) if keyring.is_barred(agent) => {
                return self.replace_in(change, agent, None);
            }
            (None, Some(_)) if path.given.is_empty() => {
                let missing = Error::KeyMissing { agent: agent.clone(), path: path.to_path_buf() };
                read_key(&path)?.ok_or(missing)?.public()
            }
            (None, _) => change.plan_key(&path)?.public(),
        };
        match keyring.current(agent) {
            Some(current) if current == key => {
                change.save_planned_keys().map(|()| Added::Registered(key))
            }
            Some(_) => Err(Error::OtherKeyRegistered(agent.clone())),
            None => self.register(change, agent, key, public.is_none()),
        }
    }

    fn replace_in(
        &self,
        change: KeyChange<'_>,
        agent: &AgentId,
        public: Option<PublicKey>,
    ) -> Result<Added, Error> {
        change.check_room_for(agent)?;
        if let Some(public) = public {
            return self.register(change, agent, public, false);
        }
        let (keyring, path) = (change.keyring()?, self.files.layout.agent_key(agent));
        // A successor that an earlier rotation left waiting may have had its turn already.
        if read_key(&successor_of(&path))?.is_some_and(|next| {
            keyring.is_spent(next.public()) || keyring.current(agent) == Some(next.public())
        }) {
            handseal_fs::move_file(&successor_of(&path), &path)?;
        }
        let key = change.plan_key(&successor_of(&path))?.public();
        if keyring.current(agent) == Some(key) {
            return Err(Error::SameKey);
        }
        let added = self.register(change, agent, key, true)?;
        if added == Added::Registered(key) {
            read_wanted_key(&path, |local| local.public() == key)?;
        }
        Ok(added)
    }

    /// Registers a key made elsewhere if `judge` lets it, under the very keys that it then changes.
    /// `judge` also says how long the key in force goes on signing.
    pub(super) fn register_if<T>(
        &self,
        agent: &AgentId,
        key: PublicKey,
        judge: impl Fn(&KeysInForce) -> Result<(T, Duration), Error>,
    ) -> Result<T, Error> {
        self.change_signed_keys(|mut change| {
            let judged;
            (judged, change.handover) = judge(change.writer.keys_in_force())?;
            if change.keyring()?.current(agent) != Some(key) {
                change.check_room_for(agent)?;
                self.register(change, agent, key, false)?;
            }
            Ok(judged)
        })
    }

    /// Has the local owner put `key` in the registry. The key in force is retired.
    fn register(
        &self,
        mut change: KeyChange<'_>,
        agent: &AgentId,
        key: PublicKey,
        is_local: bool,
    ) -> Result<Added, Error> {
        let (registry, keyring, now) =
            (change.registry()?, change.keyring()?, change.signing_time());
        if keyring.is_spent(sound(key)?) {
            return Err(Error::KeySpent);
        } else if is_local && change.writer.keys_in_force().owners.is_pinned(key) {
            return Err(Error::KeyIsOwners);
        }
        change.check_unused(key)?;
        let Some(owner) = change.owner_key()? else {
            change.save_planned_keys()?;
            return if is_local { Ok(Added::AwaitsOwner(key)) } else { Err(self.not_owner()) };
        };
        let next = match registry {
            Some(registry) => registry.with([(agent, key)], &owner, now)?,
            None => Registry::try_sign([(agent, key)], &owner, now)?,
        };
        if let Some(old) = keyring.current(agent) {
            let at = change.retirement_time(&owner, self.files.settings().window());
            change.state([Statement::retired(agent.clone(), old, at, &owner)?])?;
        }
        change.save_registry(&next)?;
        change.commit().map(|()| Added::Registered(key))
    }

    /// The key of an agent that is about to sign, made and registered if this is its first send.
    pub(super) fn enrol(&self, agent: &AgentId) -> Result<Key, Error> {
        // A key file is written before its entry, so in this order a first send elsewhere cannot
        // look like a lost key.
        let registered = self.checker.ledger().read_keys_in_force()?.registered()?;
        let keyring = registered.map(|(_, keyring)| keyring).unwrap_or_default();
        let expected =
            keyring.current(agent).map_or_else(|| self.first_key(agent, &keyring), Ok)?;
        let path = self.files.layout.agent_key(agent);
        let key = read_wanted_key(&path, |key| key.public() == expected)?
            .ok_or(Error::KeyMissing { agent: agent.clone(), path: path.into() })?;
        match key.public() {
            public if public == expected => Ok(key),
            public if keyring.is_revoked(public) => Err(Error::Revoked(agent.clone())),
            _ => Err(Error::OtherKeyRegistered(agent.clone())),
        }
    }

    fn first_key(&self, agent: &AgentId, keyring: &Keyring) -> Result<PublicKey, Error> {
        let layout = &self.files.layout;
        let unregistered = |key| Err(Error::Unregistered { agent: agent.clone(), key });
        // A home with no owner at all is about to get one, perhaps from a first send elsewhere.
        let owner_is_elsewhere =
            !layout.read_owners()?.pinned().is_empty() && !layout.owner_key().exists();
        match read_key(&layout.agent_key(agent))? {
            _ if keyring.is_barred(agent) => return Err(Error::Revoked(agent.clone())),
            Some(local) if owner_is_elsewhere => return unregistered(local.public()),
            _ if !self.config().lists(agent) => return Err(self.unlisted(agent)),
            _ => {}
        }
        layout.agent_key(agent).test_new_signer()?;
        let added = self.change_signed_keys(|change| {
            // The log may know of a revocation that the files have lost.
            if change.keyring()?.is_barred(agent) {
                return Err(Error::Revoked(agent.clone()));
            }
            self.add_in(change, agent, None)
        })?;
        match added {
            Added::Registered(key) => Ok(key),
            Added::AwaitsOwner(key) => unregistered(key),
        }
    }
}
