//! An agent's credentials, which borrow the home for each use.
//!
//! A client lives long, on threads of its own. If it held the home, no fork could close that, and
//! the client would miss a key that has moved to another signer.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use handseal::{
    Home, SessionKey, Settings, Signer,
    flow::{AgentCredentials, Credentials, Error, Follower, Transport},
    handoff::{Handoff, HandoffId, Record},
};
use handseal_core::{Clock, Digest, SystemClock, Timestamp, lock};
use handseal_identity::{PartnerUpdate, RegistryFault};
use handseal_ledger::KeysInForce;

use super::closable::closed;
use crate::{code, gate, slot::Slot};

#[derive(Clone)]
pub(super) struct Lent(Arc<Loan>);

struct Loan {
    /// `None` once the client is closed, so that its last threads do not open the home again.
    slot: Mutex<Option<Arc<Slot>>>,
    session: SessionKey,
    is_joined: bool,
    record_folder: Option<PathBuf>,
    /// As last read. They stand in while the home does not open, when nothing can be signed either.
    keys: Mutex<Arc<KeysInForce>>,
    settings: Mutex<Arc<Settings>>,
}

impl Lent {
    pub(super) fn new(slot: &Arc<Slot>, session: &str) -> Result<Self> {
        let agent = slot.home()?.agent(session)?;
        Ok(Self(Arc::new(Loan {
            slot: Some(slot.clone()).into(),
            session: agent.session().clone(),
            is_joined: agent.follower().is_some(),
            record_folder: agent.record_folder(),
            keys: agent.keys().into(),
            settings: agent.settings().into(),
        })))
    }

    pub(super) fn give_back(&self) {
        lock(&self.0.slot).take();
    }

    fn with<T>(&self, work: impl FnOnce(&Home) -> Result<T, Error>) -> Result<T, Error> {
        let _entered = gate::enter();
        let slot = lock(&self.0.slot).clone().ok_or_else(|| closed("the client is closed"))?;
        work(&slot.home().map_err(|cause| Error::Host(code(&cause), format!("{cause:#}").into()))?)
    }

    fn latest<T: Clone>(&self, last: &Mutex<T>, read: impl FnOnce(&Home) -> T) -> T {
        match self.with(|home| Ok(read(home))) {
            Ok(now) => {
                lock(last).clone_from(&now);
                now
            }
            Err(_) => lock(last).clone(),
        }
    }

    fn with_agent<T>(
        &self,
        work: impl FnOnce(handseal::Agent) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.with(|home| work(home.agent(self.0.session.agent().as_str())?))
    }
}

impl AgentCredentials for Lent {
    fn session(&self) -> &SessionKey {
        &self.0.session
    }
}

#[warn(clippy::missing_trait_methods, reason = "a default would do less than the home does")]
impl Credentials for Lent {
    fn signer(&self) -> Result<Arc<dyn Signer>, Error> {
        self.with_agent(|agent| agent.signer())
    }

    fn keys(&self) -> Arc<KeysInForce> {
        self.latest(&self.0.keys, Credentials::keys)
    }

    fn keep_keys(&self, exported: &str) -> Result<(), Error> {
        self.with(|home| home.keep_keys(exported))
    }

    fn keep_partners(&self, updates: Vec<PartnerUpdate>) -> Result<(), Error> {
        self.with(|home| home.keep_partners(updates))
    }

    fn keep_steps(&self, steps: &[Record]) -> Result<(), Error> {
        self.with_agent(|agent| agent.keep_steps(steps))
    }

    fn kept_handoff(&self, id: &HandoffId) -> Option<Handoff> {
        self.with_agent(|agent| Ok(agent.kept_handoff(id))).ok()?
    }

    fn record_folder(&self) -> Option<PathBuf> {
        self.0.record_folder.clone()
    }

    fn follower(&self) -> Option<Arc<dyn Follower>> {
        self.0.is_joined.then(|| Arc::new(self.clone()) as _)
    }

    fn settings(&self) -> Arc<Settings> {
        self.latest(&self.0.settings, Credentials::settings)
    }

    fn now(&self) -> Timestamp {
        SystemClock.now()
    }
}

impl Follower for Lent {
    fn sync(&self, gateway: &dyn Transport) -> Result<(), Error> {
        self.with(|home| Follower::sync(home, gateway))
    }

    fn follows(&self, gateway: &dyn Transport) -> bool {
        self.with(|home| Ok(home.follows(gateway))).unwrap_or(false)
    }

    fn is_due(&self) -> bool {
        self.with(|home| Ok(home.is_due())).unwrap_or(false)
    }

    fn needs_sync(&self) -> bool {
        self.with(|home| Ok(home.needs_sync())).unwrap_or(false)
    }

    fn check_expiry(&self) -> Result<(), RegistryFault> {
        let checked = self.with(|home| Ok(home.check_expiry()));
        checked.map_err(|cause| RegistryFault::Unreadable(cause.to_string()))?
    }

    fn keep_access(&self, id: Digest, json: &str) -> Result<(), Error> {
        self.with(|home| home.keep_access(id, json))
    }
}
