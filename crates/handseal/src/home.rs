mod agent;
mod doctor;
mod evidence;
mod files;
mod import;
mod init;
mod key_change;
mod key_list;
mod keys;
mod layout;
mod moving;
mod owners;
mod watched;

use std::{path::PathBuf, sync::Arc};

pub use agent::Agent;
pub use doctor::Diagnosis;
use files::Files;
use handseal_core::{Clock, SystemClock};
use handseal_gateway::{Request, Verdict};
pub use import::Recovered;
pub use key_list::{KeyInfo, KeyState};
pub use keys::Added;
use layout::Layout;

use crate::{
    Checker, Config, Error, Filter, Report, Tail, Verifier,
    ledger::Ledger,
    source::Source,
    store::{FileStore, Store},
};

/// The finding, and the start-up warning, for a mode that is not set to enforce.
const WEAK_MODE: &str = "secure-defaults.agent-message-signing";

/// A folder of config, keys and log. Any number of threads and processes may use it at once.
///
/// A changed config, registry or owners file takes effect with the next message. A config that
/// has become invalid is reported, and the last valid one stays in force.
#[derive(Clone)]
pub struct Home {
    files: Arc<Files>,
    pub(crate) ledger: Arc<Ledger>,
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

    /// Keeps the private keys in this folder. The default is `HANDSEAL_SECRETS`, else `secrets/`.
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
        let ledger = Arc::new(Ledger::new(store, files.clone()));
        Home { files, checker: Checker::on(ledger.clone()), ledger }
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
        &*self.ledger.store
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
        if let Some(Err(error)) = self.store().is_shared().then(|| self.store().lock().map(drop))
            && error.is_permanent()
        {
            return Err(error.into());
        }
        // A store that is out of reach is reported with each verdict, and may come back.
        if let Ok(log) = self.store().snapshot() {
            log.read(0).next().map(|_| self.files.chain_key(false)).transpose()?;
            self.files.log_key(log.checkpoint().is_some())?;
        }
        Ok(self.checker.clone())
    }

    /// Verifies the log against the chain key and the pinned owners. Changes nothing.
    pub fn verify(&self) -> Result<Report, Error> {
        self.verifier()?.verify(self.store())
    }

    /// A verifier with this home's chain key and pinned owners.
    pub fn verifier<'a>(&self) -> Result<Verifier<'a>, Error> {
        let verifier =
            Verifier::new(self.files.layout.read_anchors()?).at(self.files.clock().now());
        Ok(verifier
            .pinned(!self.files.layout.read_owners()?.pinned().is_empty())
            .chain_key(self.ledger.snapshot()?.1)
            .foresee(self.files.trust().statements.clone()))
    }

    /// A reader of the newest records.
    pub fn tail(&self, filter: Filter) -> Tail {
        Tail::new(self.ledger.clone(), filter)
    }
}
