//! A home that can be closed, and opens again when it is next used.

use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use anyhow::Result;
use handseal::{Checker, Home, Location, flow::Polling};
use handseal_core::lock;
use handseal_server::WebSocket;

static ALL: Mutex<Vec<Weak<Slot>>> = Mutex::new(Vec::new());

pub(crate) struct Slot {
    location: Location,
    home: Mutex<Option<Home>>,
    checker: Mutex<Option<Checker>>,
    /// Once the open home has been looked at: what keeps it in step with a gateway that it has joined.
    polling: Mutex<Option<Option<Arc<Polling>>>>,
}

impl Slot {
    pub(crate) fn new(location: Location, home: Home) -> Arc<Self> {
        let slot = Arc::new(Self {
            location,
            home: Some(home).into(),
            checker: None.into(),
            polling: None.into(),
        });
        // If polling cannot start, the first call says why.
        let _ = slot.home();
        let mut all = lock(&ALL);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&slot));
        slot
    }

    pub(crate) fn home(&self) -> Result<Home> {
        let home = kept(&self.home, || Ok(self.location.open()?))?;
        kept(&self.polling, || {
            let Some(gateway) = home.gateway()? else { return Ok(None) };
            Ok(home.poll(WebSocket::with_ca(&gateway.url, gateway.ca.as_deref())?)?.map(Arc::new))
        })?;
        Ok(home)
    }

    pub(crate) fn checker(&self) -> Result<Checker> {
        kept(&self.checker, || Ok(self.home()?.checker()?))
    }

    /// The last handle to be dropped signs the checkpoint that the home owes.
    pub(crate) fn close(&self) {
        let mut checker = lock(&self.checker);
        // A poll holds the home, and perhaps its locks, which a fork must not inherit.
        if let Some(polling) = lock(&self.polling).take().flatten() {
            polling.stop(Duration::MAX);
        }
        (*checker, *lock(&self.home)) = (None, None);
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
