//! The agent at our end of a call, and what a refusal does there.

use std::sync::Arc;

use handseal::{
    Agent, AppEvent, Home,
    handoff::{Handoff, Record},
};
use serde_json::json;

use crate::{
    body::{Wire, plain_texts},
    error::{Error, Result, logging, unless_refused},
    host::{Hashed, Host},
};

const MAX_LOGGED_CHARS: usize = 1000;
/// A longer event would hold up an event loop for more than a millisecond or so.
const MAX_BYTES_AT_ONCE: usize = 64 << 10;

/// What happens to a call or a reply that fails a check, or cannot be signed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// It goes no further, whatever the config's mode.
    #[default]
    Enforce,
    /// That is logged, and it goes on as it would without handseal.
    Warn,
}

pub(crate) struct Party {
    pub(crate) host: Arc<dyn Host>,
    pub(crate) name: String,
    session: String,
    pub(crate) warns: bool,
    /// Whom a warning names: the server, at either end.
    subject: String,
}

impl Party {
    /// `agent` is a name or a session key. Nothing is checked, as warn mode goes on without it.
    pub(crate) fn new(host: Arc<dyn Host>, agent: &str, server: Option<&str>, mode: Mode) -> Self {
        let session = host.home().and_then(|home| home.session(agent));
        let name = session.map_or_else(|_| agent.into(), |session| session.agent().to_string());
        let subject = server.unwrap_or(&name).into();
        Self { host, name, session: agent.into(), warns: mode == Mode::Warn, subject }
    }

    pub(crate) fn home(&self) -> Result<Home> {
        Ok(self.host.home()?)
    }

    /// The home, if `event` can be handled without waiting. In warn mode any step may write to the log.
    pub(crate) fn home_at_once(&self, event: &Wire) -> Option<Home> {
        (!self.warns && event.json.len() <= MAX_BYTES_AT_ONCE).then(|| self.host.home_at_once())?
    }

    pub(crate) fn agent(&self) -> Result<Agent> {
        Ok(self.home()?.agent(&self.session)?)
    }

    /// The agent, set to sign the plain texts in a task or a result too if `other` is a partner's.
    pub(crate) fn quoting(&self, other: &str, hashed: &str) -> Result<Agent> {
        let texts = org_of(other).map(|_| plain_texts(hashed));
        Ok(self.agent()?.quoting(texts.unwrap_or_default()))
    }

    /// The name by which the agent `other` knows ours.
    pub(crate) fn as_known_to(&self, other: &str) -> Result<String> {
        let org = if org_of(other).is_some() { self.home()?.org()? } else { None };
        Ok(org.map_or_else(|| self.name.clone(), |org| format!("{}@{org}", self.name)))
    }

    pub(crate) fn keep(&self, handoff: &str, kind: &'static str, content: &str) -> Result<()> {
        let hashed = Hashed { interaction_id: handoff, kind, content: content.as_bytes() };
        self.host.keep(hashed).map_err(Error::Keep)
    }

    pub(crate) fn handoff(&self, id: &str) -> Result<Handoff> {
        Ok(self.home()?.handoff(&id.parse()?)?)
    }

    pub(crate) fn look_up(&self, id: &str) -> Result<Option<Handoff>> {
        unless_refused(self.handoff(id))
    }

    pub(crate) fn record(&self, token: &str) -> Result<()> {
        self.home()?.record(&Record::from_token(token)?)?;
        Ok(())
    }

    /// Does some checks or signatures. In warn mode a failure is logged, and gives `None`.
    pub(crate) fn step<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let error = match work() {
            Err(Error::Handseal(error)) if self.warns => error,
            done => return done.map(Some),
        };
        let subject = &self.subject;
        tracing::warn!("\"{subject}\" goes on unguarded, in warn mode: {error}");
        let cut = |text: &str| String::from_iter(text.chars().take(MAX_LOGGED_CHARS));
        let detail = json!({
            "adapter": "a2a",
            "subject": cut(subject),
            "code": error.code().as_str(),
            "message": cut(&format!("{subject} went on unguarded: {error}")),
        });
        let mut event = AppEvent::new("adapter.warning");
        event.flagged = true;
        logging("that warning is not in the log", || {
            Ok(self.home()?.append_event(event, &detail)?)
        });
        Ok(None)
    }
}

/// A partner's name, if the agent is a partner's.
pub(crate) fn org_of(agent: &str) -> Option<&str> {
    agent.split_once('@').map(|(_, org)| org)
}

/// A task's handoff, as its server knows that. It has the task's id, and a partner's its name too.
pub(crate) fn handoff_of(task: &str, caller: &str) -> String {
    match org_of(caller) {
        Some(org) if !task.is_empty() => format!("{task}@{org}"),
        _ => task.into(),
    }
}
