//! An agent's side of joining: the home, its codes, and keeping up with the gateway.

use std::{
    collections::{BTreeSet, HashSet},
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use handseal_core::{AgentId, Digest};
use handseal_flow::{Backoff, Credentials, Error as FlowError, Follower, Polling, Transport};
use handseal_gateway::flow::protocol::sync::Synced;
use handseal_identity::{
    Fact, JoinCode, PublicKey, RegistryFault, SignedRegistry, Signer, Statement, sha256,
};
use handseal_ledger::KeySource;

use super::{
    Home, HomeOptions,
    approve::heir_of,
    joined::{GatewayAddress, Heard, Joined},
    key::Key,
    keys::change::sound,
    layout::{ensure_key, read_key, read_wanted_key, successor_of},
};
use crate::{Config, Error};

/// The longest time between polls. A home whose keys expire sooner polls four times in that time.
const POLL_INTERVAL: Duration = Duration::from_secs(60);
/// The same while the keys have expired, or a new key waits for the owner.
const EAGER_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// A home that has asked to join, and has yet to be admitted.
#[must_use = "the home gets its keys and rules only by waiting"]
pub struct Joining {
    home: Home,
    code: JoinCode,
    address: GatewayAddress,
}

impl HomeOptions {
    /// Makes a home that trusts `owner` and follows a gateway, with a key for `agent`.
    ///
    /// Called again, it gives the same code. In a home that has joined under that owner, it adds
    /// another agent, or moves to another address. Any other home is refused.
    pub fn join(
        self,
        address: GatewayAddress,
        owner: PublicKey,
        agent: &AgentId,
    ) -> Result<Joining, Error> {
        let (layout, owner, agent) = (self.layout.clone(), sound(owner)?, agent.own()?);
        let is_home = layout.is_home();
        if is_home && Joined::of(&layout.home).is_none() {
            return Err(Error::NotJoinable(layout.home));
        }
        let home = if is_home {
            self.open()?
        } else {
            // First, so that what an interruption leaves is known to be a joined home.
            handseal_fs::create_own_folder(&layout.home)?;
            Joined::save_address(&layout.home, &address)?;
            if !layout.config().exists() {
                handseal_fs::create(&layout.config(), Config::JOINED.as_bytes())?;
            }
            self.init([agent.as_str()], Some(owner))?
        };
        if !home.owners()?.is_pinned(heir_of(owner, &home.checker.keys_in_force())) {
            return Err(Error::JoinedUnderAnother(layout.home));
        }
        let key = ensure_key(&layout.agent_key(agent), home.checker.now())?;
        let code = JoinCode::sign(agent.clone(), &key, owner, None)?;
        Ok(Joining { home, code, address })
    }
}

impl Joining {
    /// What the owner gives to [`Home::approve`].
    pub fn code(&self) -> &JoinCode {
        &self.code
    }

    /// Asks the gateway once. `None` while the owner has yet to approve the code.
    pub fn poll(&self, gateway: &dyn Transport) -> Result<Option<Home>, Error> {
        match self.home.sync_as(gateway, [self.code.agent().clone()].into()) {
            Err(Error::Flow(FlowError::NotRegistered(_))) => return Ok(None),
            synced => synced?,
        };
        // It is the owner who admits, and the gateway's word is not enough.
        let (agent, keys) = (self.code.agent(), self.home.checker.keys_in_force());
        let own = read_key(&self.home.files.layout.agent_key(agent))?.map(|key| key.public());
        if own.is_none() || keys.keyring.clone()?.current(agent) != own {
            return Ok(None);
        }
        // Only now, so that a wrong address does not replace one that works.
        Joined::save_address(&self.home.files.layout.home, &self.address)?;
        Ok(Some(self.home.clone()))
    }

    /// Polls until it is admitted, also while the gateway is down. A bad certificate is an error.
    ///
    /// `None` if that has not happened `within` this time.
    pub fn wait(&self, gateway: &dyn Transport, within: Duration) -> Result<Option<Home>, Error> {
        let (began, mut backoff, mut last_said) = (Instant::now(), Backoff::default(), None);
        loop {
            match self.poll(gateway) {
                Ok(Some(home)) => return Ok(Some(home)),
                Ok(None) => {}
                Err(Error::Flow(FlowError::Unreachable(cause)))
                    if cause.kind() != ErrorKind::InvalidData =>
                {
                    if last_said.replace(cause.kind()) != Some(cause.kind()) {
                        tracing::warn!("waiting for the gateway: {cause}");
                    }
                }
                Err(error) => return Err(error),
            }
            let Some(left) = within.checked_sub(began.elapsed()) else { return Ok(None) };
            thread::sleep(backoff.pause().min(left));
        }
    }
}

impl Home {
    /// The gateway that this home has joined, if any.
    pub fn gateway(&self) -> Result<Option<GatewayAddress>, Error> {
        self.files.joined.as_ref().map(Joined::address).transpose()
    }

    /// Keeps a joined home in step with its gateway, in the background. `None` for any other home.
    ///
    /// It waits for the gateway only if the keys have expired, or a new key waits for the owner.
    /// A [`Client`](crate::flow::Client) needs none of this.
    pub fn poll(&self, gateway: impl Transport + 'static) -> Result<Option<Polling>, Error> {
        let start = |home| Polling::start(home, Arc::new(gateway));
        Ok(self.follower().map(start).transpose()?)
    }

    /// The gateway at `url` or, with none, the one that this home has joined. `ca` is the file of
    /// certificates to trust, if not the one that the home keeps.
    pub fn gateway_or(
        &self,
        url: Option<String>,
        ca: Option<PathBuf>,
    ) -> Result<GatewayAddress, Error> {
        let (joined, kept) = self.gateway()?.map(|joined| (joined.url, joined.ca)).unzip();
        let advice =
            "name the gateway with --gateway or HANDSEAL_GATEWAY: this home has joined none";
        let url = url.or(joined).ok_or_else(|| Error::Location(advice.into()))?;
        Ok(GatewayAddress { url, ca: ca.or(kept.flatten()) })
    }

    /// Whether it has joined a gateway and holds no owner key, so that its agents get new keys by
    /// [`request_rotation`](Self::request_rotation).
    pub fn rotates_by_code(&self) -> Result<bool, Error> {
        Ok(self.files.joined.is_some() && self.local_owner()?.is_none())
    }

    /// Makes an agent's next key, or finds the one that waits, and returns its code for the owner.
    ///
    /// The agent goes on under its old key until the home hears that the new one is approved.
    pub fn request_rotation(
        &self,
        agent: &AgentId,
        gateway: &dyn Transport,
    ) -> Result<JoinCode, Error> {
        if self.local_owner()?.is_some() {
            return Err(Error::OwnerIsHere);
        }
        // An earlier code may have been approved. A code can be made without knowing.
        let _ = self.sync_keys(gateway);
        self.rotate_key(agent, None)?;
        let registry = self.checker.keys_in_force().registry.clone()?;
        let path = self.files.layout.agent_key(agent);
        let next = read_key(&successor_of(&path))?.ok_or_else(|| Error::NoKey(agent.clone()))?;
        let old = read_key(&path)?.filter(|old| registry.key_of(agent) == Some(old.public()));
        let old = old.as_ref().map(|old| old as &dyn Signer);
        Ok(JoinCode::sign(agent.clone(), &next, registry.signer(), old)?)
    }

    /// Takes the gateway's keys, and in a joined home its rules, by proving the key of one of `agents`.
    fn sync_as(&self, gateway: &dyn Transport, agents: BTreeSet<AgentId>) -> Result<(), Error> {
        let began = self.checker.now();
        let taken = self.ask_as(gateway, agents).and_then(|(synced, agent, key)| {
            self.take_in(&synced)?;
            let ask = |own| {
                handseal_flow::sync(gateway, (Some(agent.clone()), &key), &[], None, Some(own))
            };
            self.exchange_partners(synced.partners, false, ask)
        });
        let Some(joined) = &self.files.joined else { return taken };
        match (taken, joined.heard()) {
            (Ok(()), _) => joined.save_heard(Heard { heard: began, tried: began }),
            (Err(error), None) => Err(error),
            (Err(error), Some(Heard { heard, tried })) => {
                let _ = joined.save_heard(Heard { heard, tried: tried.max(self.checker.now()) });
                Err(error)
            }
        }
    }

    /// Tries each key until the gateway answers, so that one which cannot sign holds up no other.
    fn ask_as(
        &self,
        gateway: &dyn Transport,
        agents: BTreeSet<AgentId>,
    ) -> Result<(Synced, AgentId, Key), Error> {
        let (mut keys, mut refusal) = (Vec::new(), Error::NothingToProve);
        for agent in agents {
            let path = self.files.layout.agent_key(&agent);
            // The successor first, since another process may be moving it.
            let (next, current) = (read_key(&successor_of(&path)), read_key(&path));
            for read in [current, next] {
                match read {
                    Ok(key) => keys.extend(key.map(|key| (agent.clone(), key))),
                    Err(error) => refusal = error.into(),
                }
            }
        }
        // A signer outside the process may hang, or ask for a touch.
        keys.sort_by_key(|(_, key)| key.outside().is_some());
        for (agent, key) in keys {
            let ask =
                |offer| handseal_flow::sync(gateway, (Some(agent.clone()), &key), &[], offer, None);
            match ask(None) {
                // It was restored from a back-up, and would trust keys that the owner has ended.
                Ok(synced) if self.is_ahead_of(&synced) => {
                    return Ok((ask(self.export_own_keys().ok()).unwrap_or(synced), agent, key));
                }
                Err(
                    error @ (FlowError::Denied(_)
                    | FlowError::NotRegistered(_)
                    | FlowError::Signer(_)),
                ) => refusal = error.into(),
                answered => return Ok((answered?, agent, key)),
            }
        }
        Err(refusal)
    }

    /// Whether this home has a later registry than the gateway, or a revocation that it lacks.
    fn is_ahead_of(&self, synced: &Synced) -> bool {
        let (own, exported) =
            (self.checker.keys_in_force(), synced.keys.as_ref().map_or("", |it| it.get()));
        let (Ok(mine), Ok(theirs), Ok(stated)) = (
            &own.registry,
            SignedRegistry::from_json(exported),
            Statement::list_from_json(exported),
        ) else {
            return false;
        };
        let revoked = |all: &[Statement]| {
            let revocations = all.iter().filter(|said| matches!(said.fact(), Fact::Revoked(_)));
            HashSet::<_>::from_iter(revocations.map(Statement::key))
        };
        mine.signed_at() > theirs.signed_at()
            || !revoked(&own.statements).is_subset(&revoked(&stated))
    }

    fn agents_with_next_keys(&self) -> Vec<AgentId> {
        let files = handseal_fs::list(&self.files.layout.agent_keys(), "next").unwrap_or_default();
        let name = |file: &Path| AgentId::exact(file.file_prefix()?.to_str()?).ok();
        files.iter().filter_map(|file| name(file)).collect()
    }

    fn take_in(&self, synced: &Synced) -> Result<(), Error> {
        let exported = synced.keys.as_ref().ok_or(RegistryFault::Missing)?.get();
        let own = self.checker.keys_in_force();
        let merged = own.with_export(exported, self.checker.now()).map_err(Error::KeysRefused)?;
        let (offered, kept) = (SignedRegistry::from_json(exported)?, merged.registry.clone()?);
        // Or a home would count as fresh while it misses every change.
        if offered.signed_at() > kept.signed_at()
            || !merged.owners.is_pinned(heir_of(offered.signer(), &merged))
        {
            return Err(Error::KeysRefused(RegistryFault::Untrusted(offered.signer())));
        }
        let known = HashSet::<_>::from_iter(own.all_statements());
        if own.registry != merged.registry
            || merged.all_statements().iter().any(|said| !known.contains(said))
        {
            self.import_keys(&merged.export()?)?;
        }
        for agent in self.agents_with_next_keys() {
            let path = self.files.layout.agent_key(&agent);
            read_wanted_key(&path, |key| Some(key.public()) == kept.key_of(&agent))?;
        }
        let rules = synced.access.get();
        let keep = |joined: &Joined| joined.save_rules(sha256(rules.as_bytes()), rules);
        self.files.joined.iter().try_for_each(keep)
    }
}

impl Follower for Home {
    fn sync(&self, gateway: &dyn Transport) -> Result<(), FlowError> {
        // An agent that has lost its key has only the next one.
        let agents = self.local_agents()?.into_iter().chain(self.agents_with_next_keys());
        Ok(self.sync_as(gateway, BTreeSet::from_iter(agents))?)
    }

    fn follows(&self, gateway: &dyn Transport) -> bool {
        let bare = |url: &str| url.trim().trim_end_matches('/').to_ascii_lowercase();
        let is_joined = |url| {
            self.gateway().is_ok_and(|joined| joined.is_some_and(|it| bare(&it.url) == bare(url)))
        };
        self.checker.keys_in_force().org().is_none() || gateway.url().is_none_or(is_joined)
    }

    fn needs_sync(&self) -> bool {
        self.check_expiry().is_err() || !self.agents_with_next_keys().is_empty()
    }

    fn is_due(&self) -> bool {
        let longest = if self.needs_sync() { EAGER_POLL_INTERVAL } else { POLL_INTERVAL };
        let interval = longest.min(self.config().keys_expire / 4);
        let heard = self.files.joined.as_ref().and_then(Joined::heard);
        heard.is_none_or(|last| last.tried.distance(self.checker.now()) >= interval)
    }

    fn check_expiry(&self) -> Result<(), RegistryFault> {
        self.files.check_expiry()
    }

    fn keep_access(&self, id: Digest, json: &str) -> Result<(), FlowError> {
        Ok(self.files.joined.iter().try_for_each(|joined| joined.save_rules(id, json))?)
    }
}
