//! A home, and how it is opened.

pub(crate) mod access;
pub(crate) mod agent;
pub(crate) mod approve;
pub(crate) mod at_once;
mod confirmed;
pub(crate) mod doctor;
mod evidence;
mod files;
pub(crate) mod handoffs;
mod init;
pub(crate) mod join;
pub(crate) mod joined;
mod key;
mod key_cache;
pub(crate) mod keys;
mod layout;
pub(crate) mod partners;
pub(crate) mod publish;
pub(crate) mod signers;
mod versioned;
mod watched;
mod witnesses;

use std::{path::PathBuf, sync::Arc};

use files::Files;
use handseal_audit::records::event::LoggedEvent;
use handseal_core::{AgentId, Clock, SessionKey, SystemClock};
use handseal_gateway::{Request, Verdict};
use handseal_ledger::KeySource;
use handseal_payload::{Enclosure, Provenance, Trust};
use handseal_store::{FileStore, Store};
use layout::Layout;
use serde::Serialize;

use crate::{AppEvent, Checker, Config, Error, EventSession, Events, Filter, Mode, Tail};

/// The finding, and the start-up warning, for a mode that is not set to enforce.
const WEAK_MODE: &str = "secure-defaults.agent-message-signing";

/// A folder of config, keys and log. Any number of threads and processes may use it at once.
///
/// A changed config, registry or owners file takes effect with the next message. A config that
/// has become invalid is reported, and the last valid one stays in force.
#[derive(Clone)]
pub struct Home {
    files: Arc<Files>,
    checker: Checker,
}

/// Where the parts of a [`Home`] are, when they are not all in its folder.
#[derive(Clone)]
#[must_use]
pub struct HomeOptions {
    layout: Layout,
    store: Option<Arc<dyn Store>>,
    clock: Arc<dyn Clock>,
}

impl HomeOptions {
    /// Reads this config file, which must exist, in place of `handseal.json`.
    pub fn config(mut self, file: impl Into<PathBuf>) -> Self {
        self.layout.chosen_config = Some(file.into());
        self
    }

    /// Keeps the private keys in this folder. The default is `secrets/` in the home.
    pub fn secrets(mut self, folder: impl Into<PathBuf>) -> Self {
        self.layout.chosen_secrets = Some(folder.into());
        self
    }

    /// Keeps all that is written at run time in `store`, so that the home can be read-only.
    pub fn store(self, store: impl Store + 'static) -> Self {
        Self { store: Some(Arc::new(store)), ..self }
    }

    /// Takes the time from `clock`.
    pub fn clock(self, clock: Arc<dyn Clock>) -> Self {
        Self { clock, ..self }
    }

    /// Opens the home. Fails if the folder does not exist or its config is invalid.
    pub fn open(self) -> Result<Home, Error> {
        let config = self.layout.read_config()?;
        Ok(self.open_with(config))
    }

    fn open_with(self, config: Config) -> Home {
        let store = self.store.unwrap_or_else(|| Arc::new(FileStore::new(&self.layout.home)));
        let files = Arc::new(Files::new(self.layout, config, self.clock));
        Home { checker: Checker::with_source(files.clone(), store), files }
    }
}

impl Home {
    /// Opens the home in `folder`.
    pub fn open(folder: impl Into<PathBuf>) -> Result<Self, Error> {
        Self::at(folder).open()
    }

    /// Makes a home in enforce mode, in which these agents have keys and may message each other.
    /// Fails if `folder` is a home already.
    pub fn init(
        folder: impl Into<PathBuf>,
        agents: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, Error> {
        Self::at(folder).init(agents, None)
    }

    /// Starts to describe a home whose parts are not all in `folder`.
    pub fn at(folder: impl Into<PathBuf>) -> HomeOptions {
        HomeOptions {
            layout: Layout::new(folder.into()),
            store: None,
            clock: Arc::new(SystemClock),
        }
    }

    /// The config in force.
    pub fn config(&self) -> Arc<Config> {
        self.files.config()
    }

    /// The store that holds the log.
    pub fn store(&self) -> &dyn Store {
        self.checker.store()
    }

    /// Checks a request from anybody but the operator, and logs the decision.
    pub fn check(&self, request: Request) -> Verdict {
        self.checker.check(request)
    }

    /// The home's checker, for a service that is starting.
    ///
    /// This warns if the mode is not set to enforce, and fails if one of the log's keys is gone.
    pub fn checker(&self) -> Result<Checker, Error> {
        if let Some(weakness) = self.config().weak_mode() {
            tracing::warn!("{WEAK_MODE}: {weakness}");
        }
        if self.store().is_remote()
            && let Err(error) = self.store().lock()
            && error.is_permanent()
        {
            return Err(error.into());
        }
        // A store that is out of reach is reported with each verdict, and may come back.
        if let Ok(log) = self.store().snapshot() {
            if log.read(0).next().is_some() {
                self.files.chain_key(false)?;
            }
            self.files.log_key(log.checkpoint().is_some())?;
        }
        Ok(self.checker.clone())
    }

    /// A reader of the newest records.
    pub fn tail(&self, filter: Filter) -> Tail {
        self.checker.tail(filter)
    }

    /// The session that a name or a session key means under this home's config.
    pub fn session(&self, name: &str) -> Result<SessionKey, Error> {
        let org = if name.contains('@') { self.org()? } else { None };
        Ok(self.files.settings().sessions.typed_in(name, org.as_ref())?)
    }

    /// Applies the text rules and the boundary to a text that `signer` is known to have signed in
    /// some other way than as a message, such as a handoff's task.
    pub fn enclose(&self, signer: &str, text: &str) -> Result<String, Error> {
        Ok(self.enclosure(signer)?.finish(text)?)
    }

    /// [`enclose`](Self::enclose) for a text that arrives in chunks.
    pub fn enclosure(&self, signer: &str) -> Result<Enclosure, Error> {
        self.files.check_expiry()?;
        let signer = signer.parse::<AgentId>()?;
        let origin = Provenance {
            sender: Some(signer.as_str()),
            session: None,
            trust: Trust::Verified,
            flags: &[],
        };
        Ok(Enclosure::new(&origin, self.files.settings().max_payload_bytes))
    }

    /// Logs an event, with `detail` as it is given. Returns its position in the log.
    ///
    /// If it names an agent whose key this home has, that agent signs it.
    pub fn append_event(&self, event: AppEvent<'_>, detail: &impl Serialize) -> Result<u64, Error> {
        Ok(self.events().append(event, detail)?)
    }

    /// Settles who came first to `action`, among all the processes that share the log, and returns
    /// that holder. See [`Events::claim`](crate::Events::claim).
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let home = handseal::Home::init(folder.path(), ["writer"])?;
    /// assert_eq!(home.claim("job.42", "replica-1")?, "replica-1");
    /// assert_eq!(home.claim("job.42", "replica-2")?, "replica-1");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn claim(&self, action: &str, contender: &str) -> Result<String, Error> {
        Ok(self.checker.events().claim(action, contender)?)
    }

    /// The same, but a [prune](Self::prune) forgets it.
    pub fn claim_until_pruned(&self, action: &str, contender: &str) -> Result<String, Error> {
        Ok(self.checker.events().claim_until_pruned(action, contender)?)
    }

    /// Who won the [`claim`](Self::claim) to `action`, if anybody has yet.
    pub fn holder(&self, action: &str) -> Result<Option<String>, Error> {
        Ok(self.checker.events().holder(action)?)
    }

    /// Logs the start of a session, and returns the handle that numbers its events.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let home = handseal::Home::init(folder.path(), ["writer"])?;
    /// let session = home.start_session("nightly-42", Some("writer".parse()?))?;
    /// session.event("tool.call", &serde_json::json!({ "tool": "search" }))?;
    /// session.end()?;
    /// assert_eq!(home.verify()?.completeness.sessions_complete, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn start_session(&self, id: &str, agent: Option<AgentId>) -> Result<EventSession, Error> {
        Ok(self.events().start_session(id, agent)?)
    }

    /// Whether this line of the log is an event that its agent has signed, with a key that still counts.
    pub fn is_signed_event(&self, line: &[u8]) -> bool {
        let event = handseal_audit::Record::parse(line).ok().and_then(|it| LoggedEvent::read(&it));
        event.is_some_and(|it| {
            self.checker.keys_in_force().keyring.as_ref().is_ok_and(|keys| it.is_valid(keys))
        })
    }

    fn events(&self) -> Events {
        let home = self.clone();
        self.checker.events().signed_by(move |agent| {
            let is_signing = agent.org().is_none() && home.files.settings().mode != Mode::Off;
            let key = is_signing.then(|| layout::read_key(&home.files.layout.agent_key(agent)))?;
            let key =
                key.inspect_err(|error| tracing::warn!("an event is logged unsigned: {error}"));
            Some(Arc::new(key.ok()??))
        })
    }

    /// Moves the log in `files`, with its live nonces and its gateway's state, into this home's
    /// store, which must be empty. Returns the number of records.
    ///
    /// The log arrives whole or not at all. The files stay, and can still be verified, but are
    /// never written to again. If this is interrupted, call it again.
    pub fn import_store(&self, files: &FileStore) -> Result<u64, Error> {
        Ok(self.checker.ledger().import(files, files.folder() == Some(&self.files.layout.home))?)
    }
}

impl handseal_flow::Host for Home {
    fn checker(&self) -> Result<Checker, handseal_flow::Error> {
        Ok(self.checker()?)
    }

    fn key_files(&self) -> Option<Box<dyn handseal_flow::KeyFiles>> {
        Some(Box::new(self.clone()))
    }
}
