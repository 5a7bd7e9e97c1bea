//! A store with outages on demand.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use handseal::store::{Change, FileStore, GatewayState, Log, Store, StoreError, Transaction};

/// What cannot be written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    Log,
    State,
}

/// The store in a folder, which fails when told to.
#[derive(Clone)]
pub(crate) struct Flaky(Arc<FileStore>, Arc<Mutex<Option<Fault>>>);

impl Flaky {
    pub(super) fn new(folder: &Path) -> Self {
        Self(Arc::new(FileStore::new(folder)), Arc::default())
    }

    pub(crate) fn set(&self, fault: Option<Fault>) {
        *self.1.lock().unwrap() = fault;
    }

    fn pass(&self, fault: Fault) -> Result<(), StoreError> {
        let is_sound = *self.1.lock().unwrap() != Some(fault);
        is_sound.then_some(()).ok_or_else(|| StoreError::new("disk full"))
    }
}

impl Store for Flaky {
    fn snapshot(&self) -> Result<Box<dyn Log + '_>, StoreError> {
        self.0.snapshot()
    }

    fn lock(&self) -> Result<Box<dyn Transaction + '_>, StoreError> {
        self.pass(Fault::Log)?;
        self.0.lock()
    }

    fn claim_gateway_state(&self) -> Result<Option<Box<dyn GatewayState>>, StoreError> {
        self.pass(Fault::State)?;
        Ok(self
            .0
            .claim_gateway_state()?
            .map(|state| Box::new(FlakyState(state, self.clone())) as _))
    }

    fn cache_folder(&self) -> Option<&Path> {
        self.0.cache_folder()
    }
}

struct FlakyState(Box<dyn GatewayState>, Flaky);

impl GatewayState for FlakyState {
    fn load(&mut self) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.0.load()
    }

    fn write(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        self.1.pass(Fault::State)?;
        self.0.write(changes)
    }
}
