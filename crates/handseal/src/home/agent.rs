use std::sync::Arc;

use handseal_core::{AgentId, SessionKey};
use handseal_gateway::{Draft, Mode, Reasons, Request, Reviewed};
use handseal_identity::SigningKey;

use super::{Home, layout::read_key, watched::Watched};
use crate::{Error, source::Source};

/// An agent of a [`Home`], speaking in one of its sessions.
#[derive(Clone)]
pub struct Agent {
    pub(crate) home: Home,
    session: SessionKey,
    key: Arc<Watched<Option<Arc<SigningKey>>>>,
}

impl Home {
    /// The agent with this name, or in this session: `writer` or `agent:writer:review`.
    pub fn agent(&self, name: &str) -> Result<Agent, Error> {
        let session = self.session(name)?;
        let key = Arc::new(Watched::new(vec![self.files.layout.agent_key(session.agent())]));
        Ok(Agent { home: self.clone(), session, key })
    }

    /// The session that a name or a session key means under this home's config.
    pub fn session(&self, name: &str) -> Result<SessionKey, Error> {
        Ok(self.files.settings().sessions.typed(name)?)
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

    /// Signs a message for an agent or a session. Refuses what the receiver would reject.
    ///
    /// An agent that the config lists gets its key, and its place in the registry, on first use.
    pub fn sign(&self, to: &str, message: impl Into<String>) -> Result<Request, Error> {
        self.sign_draft(Draft::new(self.home.session(to)?, message))
    }

    /// The same for a message with a context, or for peer chat.
    pub fn sign_draft(&self, draft: Draft) -> Result<Request, Error> {
        let settings = self.home.files.settings();
        let reviewed = draft.review(self.session.clone(), &settings)?;
        if !reviewed.warnings().is_empty() {
            tracing::warn!("the receiver will flag this message: {}", Reasons(reviewed.warnings()));
        }
        self.seal(reviewed, settings.mode)
    }

    /// Signs what goes back along an exchange, of which the gateway is the judge.
    pub(crate) fn sign_reply(&self, to: SessionKey, text: String) -> Result<Request, Error> {
        let settings = self.home.files.settings();
        self.seal(Draft::new(to, text).into_reply(self.session.clone(), &settings), settings.mode)
    }

    fn seal(&self, reviewed: Reviewed, mode: Mode) -> Result<Request, Error> {
        match mode {
            Mode::Off => Ok(reviewed.unsigned()),
            _ => Ok(reviewed.sign(&*self.key()?, self.home.files.clock().now())?),
        }
    }

    /// The same agent in another of its sessions. Another agent's session changes nothing.
    pub(crate) fn in_session(&self, session: SessionKey) -> Self {
        if session.agent() == self.id() { Self { session, ..self.clone() } } else { self.clone() }
    }

    /// The agent's key, which is the registered one.
    pub(crate) fn key(&self) -> Result<Arc<SigningKey>, Error> {
        let path = || self.home.files.layout.agent_key(self.id());
        let local =
            self.key.get(Option::is_some, |_| read_key(&path()).ok().flatten().map(Arc::new));
        let keyring = self.home.files.trust().keyring.clone();
        match (local, keyring) {
            (Some(key), Ok(keyring)) if keyring.current(self.id()) == Some(key.public()) => Ok(key),
            _ => self.home.enrol(self.id()).map(Arc::new),
        }
    }
}
