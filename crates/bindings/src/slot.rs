//! A home that can be closed, and opens again when it is next used.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use anyhow::Result;
use handseal::{
    AgentId, Checker, Error, Home, HomeOptions, Location, OutsideSigner, PublicKey,
    flow::{Credentials, Polling},
};
use handseal_a2a::Backlog;
use handseal_core::lock;
use handseal_server::{Fetcher, WebSocket, WitnessHttp};

use crate::agent_id;

/// A new home's agents, the key of an owner elsewhere, and its organisation's name.
pub type Init = (Vec<String>, Option<String>, Option<String>);

/// Where a new key goes: to a signer or, with `true`, on disk even if the last was at a signer.
pub type Place = (Option<OutsideSigner>, bool);

static ALL: Mutex<Vec<Weak<Slot>>> = Mutex::new(Vec::new());

/// A home with its signers and its background polls.
pub struct Slot {
    location: Location,
    signers: Mutex<Signers>,
    home: Mutex<Option<Home>>,
    checker: Mutex<Option<Checker>>,
    /// Once the open home has been looked at: what keeps it in step with a gateway that it has joined.
    polling: Mutex<Option<Option<Arc<Polling>>>>,
    /// Once the home has a name: what fetches its partners' bundles.
    fetching: Mutex<Option<Polling>>,
    pub(crate) backlog: Arc<Backlog>,
}

impl Slot {
    /// Opens a home or, given `init`, makes one.
    pub fn open(location: Location, init: Option<Init>, signers: Signers) -> Result<Arc<Self>> {
        let options = signers.give(location.options()?);
        let home = match init {
            Some((agents, owner, org)) => {
                let owner = owner.as_deref().map(PublicKey::from_pasted).transpose()?;
                let org = org.map(|org| org.parse()).transpose()?;
                let home = options.init(agents, owner)?;
                org.map(|org| home.name_org(&org)).transpose()?;
                home
            }
            None => options.open()?,
        };
        let slot = Arc::new(Self {
            location,
            signers: signers.into(),
            home: Some(witnessed(home)).into(),
            checker: None.into(),
            polling: None.into(),
            fetching: None.into(),
            backlog: Arc::default(),
        });
        // If polling cannot start, the first call says why.
        let _ = slot.home();
        let mut all = lock(&ALL);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&slot));
        Ok(slot)
    }

    /// The home, open and polling.
    pub fn home(&self) -> Result<Home> {
        let home = kept(&self.home, || {
            Ok(witnessed(lock(&self.signers).give(self.location.options()?).open()?))
        })?;
        kept(&self.polling, || {
            let Some(gateway) = home.gateway()? else { return Ok(None) };
            Ok(home.poll(WebSocket::with_ca(&gateway.url, gateway.ca.as_deref())?)?.map(Arc::new))
        })?;
        let fetching = &mut *lock(&self.fetching);
        if fetching.is_none() && Credentials::keys(&home).org().is_some() {
            *fetching = Some(home.poll_partners(fetcher(None)?)?);
        }
        Ok(home)
    }

    /// The home, unless it would have to be opened.
    pub(crate) fn home_if_open(&self) -> Option<Home> {
        self.home.try_lock().ok()?.clone()
    }

    /// Makes a `change` that gives `agent`, or with `None` the owner, a key in this place. If it
    /// is made, the home keeps the signer.
    pub fn with_new_key<T>(
        &self,
        agent: Option<&AgentId>,
        (signer, on_disk): Place,
        change: impl FnOnce(&Home) -> Result<T>,
    ) -> Result<T> {
        if signer.is_none() && !on_disk {
            return change(&self.home()?);
        }
        let mut signers = lock(&self.signers).clone();
        signers.replace(agent, signer.as_ref());
        let options = signers.give(self.location.options()?);
        let changed =
            change(&if on_disk { options.allow_return_to_disk() } else { options }.open()?);
        let holds_here = |error: &anyhow::Error| {
            matches!(error.downcast_ref(), Some(Error::NotPublished(_) | Error::NotRestated(_)))
        };
        if changed.as_ref().err().is_none_or(holds_here) {
            // Not the copy, which lacks what another thread has changed meanwhile.
            lock(&self.signers).replace(agent, signer.as_ref());
            self.close();
        }
        changed
    }

    /// The home's checker, which warns of a weak mode once.
    pub fn checker(&self) -> Result<Checker> {
        kept(&self.checker, || Ok(self.home()?.checker()?))
    }

    /// Logs what an open home owes and signs its checkpoint. It waits for no poll or call in flight.
    pub fn flush(&self) {
        self.backlog.flush();
        let home = lock(&self.home).clone();
        home.inspect(Home::flush);
    }

    /// The last handle to be dropped signs the checkpoint that the home owes.
    pub fn close(&self) {
        self.backlog.flush();
        let mut checker = lock(&self.checker);
        // A poll holds the home, and perhaps its locks, which a fork must not inherit.
        if let Some(polling) = lock(&self.polling).take().flatten() {
            polling.stop(Duration::MAX);
        }
        lock(&self.fetching).take().inspect(|polling| polling.stop(Duration::MAX));
        (*checker, *lock(&self.home)) = (None, None);
    }
}

/// The poller would otherwise be the last to hold the home, and sign its checkpoint some time later.
impl Drop for Slot {
    fn drop(&mut self) {
        lock(&self.fetching).iter().for_each(|polling| polling.stop(Duration::from_secs(1)));
    }
}

/// The signers that a home is opened with each time.
#[derive(Clone)]
pub struct Signers {
    /// Each is an agent's or the owner's.
    current: Vec<(Option<AgentId>, OutsideSigner)>,
    former: Vec<OutsideSigner>,
}

impl Signers {
    /// Takes each signer with its agent's name or, for the owner's, none.
    pub fn new(given: impl IntoIterator<Item = (Option<String>, OutsideSigner)>) -> Result<Self> {
        let read = |(name, signer): (Option<String>, _)| Ok((agent_id(name.as_deref())?, signer));
        Ok(Self {
            current: given.into_iter().map(read).collect::<Result<_>>()?,
            former: Vec::new(),
        })
    }

    /// Makes `signer`, or with `None` the disk, the place for new keys of `agent`.
    fn replace(&mut self, agent: Option<&AgentId>, signer: Option<&OutsideSigner>) {
        let replaced = self.current.extract_if(.., |(of, _)| of.as_ref() == agent);
        self.former.extend(replaced.map(|(_, signer)| signer));
        self.current.extend(signer.map(|signer| (agent.cloned(), signer.clone())));
    }

    pub(crate) fn give(&self, options: HomeOptions) -> HomeOptions {
        let options = self.former.iter().cloned().fold(options, HomeOptions::former_signer);
        self.current.iter().cloned().fold(options, |options, (agent, signer)| match agent {
            Some(agent) => options.agent_signer(agent, signer),
            None => options.owner_signer(signer),
        })
    }
}

/// Closes every home of the process.
pub fn close_all() {
    lock(&ALL).iter().filter_map(Weak::upgrade).for_each(|slot| slot.close());
}

fn kept<T: Clone>(cell: &Mutex<Option<T>>, make: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut cell = lock(cell);
    let value = cell.take().map_or_else(make, Ok)?;
    Ok(cell.insert(value).clone())
}

/// With no file given, the one that the command would take.
pub(crate) fn fetcher(ca: Option<PathBuf>) -> Result<Fetcher> {
    Ok(Fetcher::with_ca(ca.or_else(default_ca).as_deref())?)
}

fn witnessed(home: Home) -> Home {
    home.reach_witnesses(WitnessHttp::with_ca(default_ca()));
    home
}

fn default_ca() -> Option<PathBuf> {
    std::env::var_os("HANDSEAL_CA").filter(|it| !it.is_empty()).map(PathBuf::from)
}
