//! A home that can be closed, and opens again when it is next used.

use std::sync::{Arc, Mutex, Weak};

use anyhow::Result;
use handseal::{AgentId, Checker, Home, HomeOptions, Location, OutsideSigner};
use handseal_core::lock;

static ALL: Mutex<Vec<Weak<Slot>>> = Mutex::new(Vec::new());

pub(crate) struct Slot {
    location: Location,
    signers: Signers,
    home: Mutex<Option<Home>>,
    checker: Mutex<Option<Checker>>,
}

impl Slot {
    pub(crate) fn new(location: Location, signers: Signers, home: Home) -> Arc<Self> {
        let slot =
            Arc::new(Self { location, signers, home: Some(home).into(), checker: None.into() });
        let mut all = lock(&ALL);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&slot));
        slot
    }

    pub(crate) fn home(&self) -> Result<Home> {
        kept(&self.home, || Ok(self.signers.give(self.location.options()?).open()?))
    }

    pub(crate) fn checker(&self) -> Result<Checker> {
        kept(&self.checker, || Ok(self.home()?.checker()?))
    }

    /// The last handle to be dropped signs the checkpoint that the home owes.
    pub(crate) fn close(&self) {
        let mut checker = lock(&self.checker);
        (*checker, *lock(&self.home)) = (None, None);
    }
}

/// The signers that a home is opened with each time, each an agent's or the owner's.
pub(crate) struct Signers(pub(crate) Vec<(Option<AgentId>, OutsideSigner)>);

impl Signers {
    pub(crate) fn give(&self, options: HomeOptions) -> HomeOptions {
        self.0.iter().cloned().fold(options, |options, (agent, signer)| match agent {
            Some(agent) => options.agent_signer(agent, signer),
            None => options.owner_signer(signer),
        })
    }
}

pub(crate) fn close_all() {
    lock(&ALL).iter().filter_map(Weak::upgrade).for_each(|slot| slot.close());
}

fn kept<T: Clone>(cell: &Mutex<Option<T>>, make: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut cell = lock(cell);
    let value = cell.take().map_or_else(make, Ok)?;
    Ok(cell.insert(value).clone())
}
