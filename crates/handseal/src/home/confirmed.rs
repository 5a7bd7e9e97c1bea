//! What an owner's home remembers of the keys that a gateway last had.

use std::{collections::BTreeSet, path::PathBuf};

use handseal_core::Digest;
use serde::{Deserialize, Serialize};

use super::{Home, versioned};
use crate::Error;

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Confirmed {
    /// That of all the keys in force.
    pub(super) fingerprint: Digest,
    /// The ids of those in the registry. Only these can still be in use at the gateway.
    pub(super) keys: BTreeSet<Digest>,
}

impl Home {
    /// `None` if no gateway has confirmed any.
    pub(super) fn confirmed(&self) -> Result<Option<Confirmed>, Error> {
        match versioned::read(&self.confirmed_path()) {
            Err(Error::NotFound(_)) => Ok(None),
            read => read.map(Some),
        }
    }

    /// Notes that a gateway has the keys that are in force here.
    pub(super) fn confirm(&self) -> Result<(), Error> {
        let keys = self.checker.keys_in_force();
        let ids =
            keys.registry.iter().flat_map(|registry| registry.keys()).map(|(_, key)| key.id());
        let now = Confirmed { fingerprint: keys.fingerprint(), keys: ids.collect() };
        if self.confirmed()?.as_ref() != Some(&now) {
            handseal_fs::replace(&self.confirmed_path(), &versioned::to_json(now))?;
        }
        Ok(())
    }

    fn confirmed_path(&self) -> PathBuf {
        self.files.layout.home.join("identity/confirmed.json")
    }
}
