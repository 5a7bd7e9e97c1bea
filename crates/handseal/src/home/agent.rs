//! An agent that signs with a home's key file, and the credentials of a client.

use std::{path::PathBuf, sync::Arc};

use handseal_core::{AgentId, SessionKey, Timestamp, text};
use handseal_flow::{AgentCredentials, Client, Credentials, Error as FlowError, Follower};
use handseal_gateway::{Draft, Mode, Reason, Request, Settings, Unsendable, flow::Note};
use handseal_handoff::{Handoff, HandoffId, Payload, Record};
use handseal_identity::{Envelope, PartnerUpdate, PublicKey, RegistryFault, Signer};
use handseal_ledger::{KeySource, KeysInForce};
use handseal_policy::Party;

use super::{
    Home,
    key::Key,
    layout::{check_given, read_key},
    watched::Watched,
};
use crate::Error;

pub(super) type KeyFile = Arc<Watched<Option<Arc<Key>>>>;

/// An agent of a [`Home`], speaking in one of its sessions.
#[derive(Clone)]
pub struct Agent {
    pub(crate) home: Home,
    session: SessionKey,
    pub(super) key: KeyFile,
    pub(super) texts: Vec<Payload>,
    /// The gateway whose log has its handoffs, in place of the home's.
    pub(super) gateway: Option<Client>,
}

impl Home {
    /// The agent with this name, or in this session: `writer` or `agent:writer:review`.
    ///
    /// Fails if the home does not know the agent, unless the mode is off and nothing is signed.
    pub fn agent(&self, name: &str) -> Result<Agent, Error> {
        let session = self.session(name)?;
        session.agent().own()?;
        if self.settings().mode != Mode::Off && !self.knows(session.agent()) {
            return Err(self.unlisted(session.agent()));
        }
        let key = Arc::new(Watched::new(vec![self.files.layout.agent_key(session.agent()).into()]));
        Ok(self.agent_with(session, key))
    }

    pub(super) fn agent_with(&self, session: SessionKey, key: KeyFile) -> Agent {
        Agent { home: self.clone(), session, key, texts: Vec::new(), gateway: None }
    }

    /// Whether this home has a key of `agent`'s, or the reference to one.
    pub fn has_key(&self, agent: &AgentId) -> bool {
        agent.org().is_none() && self.files.layout.agent_key(agent).exists()
    }

    /// Whether the config, a key file or the registry has `agent`.
    pub(super) fn knows(&self, agent: &AgentId) -> bool {
        let is_in = |keys: &KeysInForce| match &keys.keyring {
            Ok(keyring) => keyring.current(agent).is_some() || keyring.is_barred(agent),
            // A registry that fails its check is reported when the agent signs.
            Err(fault) => *fault != RegistryFault::Missing,
        };
        self.config().lists(agent)
            || self.has_key(agent)
            || is_in(&self.checker.keys_in_force())
            // Another process may have logged its key just now.
            || self.checker.ledger().read_keys_in_force().is_ok_and(|keys| is_in(&keys))
    }

    fn near_miss(&self, agent: &AgentId) -> Option<AgentId> {
        let (config, keys) = (self.config(), self.checker.keys_in_force());
        let registered = Vec::from_iter(keys.keyring.iter().flat_map(|keyring| keyring.agents()));
        text::near_miss(agent.as_str(), config.named.iter().chain(&registered)).cloned()
    }

    pub(super) fn no_key(&self, agent: &AgentId) -> Error {
        match self.near_miss(agent).filter(|near| near != agent) {
            Some(near) => Error::Unlisted { agent: agent.clone(), near: Some(near) },
            None => Error::NoKey(agent.clone()),
        }
    }

    pub(super) fn unlisted(&self, agent: &AgentId) -> Error {
        Error::Unlisted { agent: agent.clone(), near: self.near_miss(agent) }
    }
}

impl Agent {
    /// The agent's name.
    pub fn id(&self) -> &AgentId {
        self.session.agent()
    }

    /// The session that it speaks in.
    pub fn session(&self) -> &SessionKey {
        &self.session
    }

    /// Signs a message for an agent or a session. What the receiver would reject is refused, and that
    /// is logged.
    ///
    /// An agent that the config lists gets its key, and its place in the registry, on first use.
    pub fn sign(&self, to: &str, message: impl Into<String>) -> Result<Request, Error> {
        self.sign_draft(Draft::new(self.recipient(to)?, message))
    }

    /// The same for a message with a context, or for peer chat.
    pub fn sign_draft(&self, draft: Draft) -> Result<Request, Error> {
        let to = draft.recipient(&self.home.settings());
        let signed = <dyn Credentials>::sign(self, self.session.clone(), draft);
        // Without the chain key, this home has no log to write to.
        if let Err(FlowError::Unsendable(Unsendable::Rejected(reasons))) = &signed
            && self.home.files.layout.chain_key().exists()
        {
            let codes = Vec::from_iter(reasons.iter().map(Reason::code));
            self.home.checker.check_batch(Vec::new(), &[Note::refused(self.id(), &to, &codes)]);
        }
        Ok(signed?)
    }

    /// Signs a response to `question`, which this agent has been sent. Its sender then needs no rule
    /// in this direction, if it checks that with [`check_response`](crate::Checker::check_response).
    pub fn sign_response(&self, question: &Envelope, draft: Draft) -> Result<Request, Error> {
        Ok(<dyn Credentials>::sign_response(self, self.session.clone(), draft, question)?)
    }

    /// The session that a typed recipient means. Fails if the name looks like a slip, and the
    /// rules would refuse it anyway.
    pub fn recipient(&self, to: &str) -> Result<SessionKey, Error> {
        let (to, settings) = (self.home.session(to)?, self.home.settings());
        if settings.mode == Mode::Enforce
            && settings.policy.check(Party::session(&self.session), Party::session(&to)).is_err()
            && to.agent().org().is_none()
            && !self.home.knows(to.agent())
            && let Some(near) = self.home.near_miss(to.agent())
        {
            return Err(Error::UnknownRecipient { agent: to.agent().clone(), near });
        }
        Ok(to)
    }

    /// The public half of the key that it signs with. Fails if it cannot sign in this home.
    pub fn public_key(&self) -> Result<PublicKey, Error> {
        Ok(self.key()?.public())
    }

    /// The agent's key, which is the registered one.
    pub(crate) fn key(&self) -> Result<Arc<Key>, Error> {
        let (key, layout) = (self.registered_key()?, &self.home.files.layout);
        if layout.signers.agents.contains_key(self.id()) {
            check_given(&layout.agent_key(self.id()), &key)?;
        }
        Ok(key)
    }

    /// What its key file has now, registered or not.
    pub(super) fn local_key(&self) -> Option<Arc<Key>> {
        let path = || self.home.files.layout.agent_key(self.id());
        self.key.get(Option::is_some, |_| read_key(&path()).ok().flatten().map(Arc::new))
    }

    fn registered_key(&self) -> Result<Arc<Key>, Error> {
        match (self.local_key(), &self.home.checker.keys_in_force().keyring) {
            (Some(key), Ok(keyring)) if keyring.current(self.id()) == Some(key.public()) => Ok(key),
            // A client may have no way to the log, and needs none to know this.
            (_, Ok(keyring)) if keyring.is_barred(self.id()) => self
                .home
                .enrol(self.id())
                .map(Arc::new)
                .map_err(|_| Error::Revoked(self.id().clone())),
            _ => self.home.enrol(self.id()).map(Arc::new),
        }
    }
}

impl AgentCredentials for Agent {
    fn session(&self) -> &SessionKey {
        &self.session
    }
}

impl Credentials for Agent {
    fn signer(&self) -> Result<Arc<dyn Signer>, FlowError> {
        let key = self.key()?;
        // A home that only signs never commits.
        self.home.files.save_caches();
        Ok(key)
    }

    fn keys(&self) -> Arc<KeysInForce> {
        Credentials::keys(&self.home)
    }

    fn keep_keys(&self, exported: &str) -> Result<(), FlowError> {
        self.home.keep_keys(exported)
    }

    fn keep_partners(&self, updates: Vec<PartnerUpdate>) -> Result<(), FlowError> {
        self.home.keep_partners(updates)
    }

    fn keep_steps(&self, steps: &[Record]) -> Result<(), FlowError> {
        steps.iter().try_for_each(|step| Ok(self.home.handoff_id(step).map(drop)?))
    }

    fn kept_handoff(&self, id: &HandoffId) -> Option<Handoff> {
        self.home.handoff(id).ok()
    }

    fn record_folder(&self) -> Option<PathBuf> {
        self.home.record_folder()
    }

    fn follower(&self) -> Option<Arc<dyn Follower>> {
        self.home.follower()
    }

    fn settings(&self) -> Arc<Settings> {
        self.home.settings()
    }

    fn now(&self) -> Timestamp {
        self.home.now()
    }
}

/// The operator's.
impl Credentials for Home {
    fn signer(&self) -> Result<Arc<dyn Signer>, FlowError> {
        let path = self.files.layout.owner_key();
        let key = read_key(&path)?.ok_or_else(|| self.not_owner())?;
        check_given(&path, &key)?;
        Ok(Arc::new(key))
    }

    fn keys(&self) -> Arc<KeysInForce> {
        self.checker.keys_in_force()
    }

    fn keep_keys(&self, exported: &str) -> Result<(), FlowError> {
        if handseal_fs::is_read_only(&self.files.layout.home) {
            return Ok(());
        }
        Ok(self.import_keys(exported)?)
    }

    fn keep_partners(&self, updates: Vec<PartnerUpdate>) -> Result<(), FlowError> {
        // A home that cannot write can still read what others have logged.
        let kept = self.checker.partners().take(updates).map(drop);
        Ok(kept.or_else(|error| self.checker.ledger().read_keys_in_force().and(Err(error)))?)
    }

    fn record_folder(&self) -> Option<PathBuf> {
        let home = &self.files.layout.home;
        (!handseal_fs::is_read_only(home)).then(|| home.join("taken"))
    }

    fn follower(&self) -> Option<Arc<dyn Follower>> {
        self.files.joined.as_ref().map(|_| Arc::new(self.clone()) as _)
    }

    fn settings(&self) -> Arc<Settings> {
        self.checker.settings()
    }

    fn now(&self) -> Timestamp {
        self.checker.now()
    }
}
