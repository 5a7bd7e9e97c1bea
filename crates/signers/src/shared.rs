//! What all signers of a process have in common, since key files are read again at each use.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use handseal_core::lock;

/// One value for each name. The map's own lock is never held while a signer is called.
pub(crate) struct Shared<T>(Mutex<BTreeMap<(u32, String), Arc<T>>>);

impl<T: Default> Shared<T> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// A forked child starts afresh.
    pub(crate) fn get(&self, name: String) -> Arc<T> {
        lock(&self.0).entry((std::process::id(), name)).or_default().clone()
    }
}
