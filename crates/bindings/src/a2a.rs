//! A home as the A2A adapters' host.

use std::sync::Arc;

use handseal::{
    Checker, Error, Home,
    flow::{self, Fetch},
};
use handseal_a2a::{Backlog, Hashed, Host, KeepError, Mode};

use crate::slot::{Slot, fetcher};

/// The user's function for the bytes that are hashed.
pub type Keep = Box<dyn Fn(Hashed<'_>) -> Result<(), KeepError> + Send + Sync>;

/// A host that holds no open home, so that it lives through a fork or a `close`.
pub fn host(slot: &Arc<Slot>, keep: Option<Keep>) -> Arc<dyn Host> {
    Arc::new(Slotted(slot.clone(), keep))
}

/// Reads the option `mode`.
pub fn mode(name: &str) -> Result<Mode, String> {
    match name {
        "enforce" => Ok(Mode::Enforce),
        "warn" => Ok(Mode::Warn),
        _ => Err(format!("the mode is \"enforce\" or \"warn\", not {name:?}")),
    }
}

struct Slotted(Arc<Slot>, Option<Keep>);

impl Host for Slotted {
    fn home(&self) -> Result<Home, Error> {
        typed(self.0.home())
    }

    fn home_at_once(&self) -> Option<Home> {
        // The user's function may do anything.
        self.0.home_if_open().filter(|_| self.1.is_none())
    }

    fn backlog(&self) -> Arc<Backlog> {
        self.0.backlog.clone()
    }

    fn checker(&self) -> Result<Checker, Error> {
        typed(self.0.checker())
    }

    fn fetcher(&self) -> Result<Option<Box<dyn Fetch>>, Error> {
        Ok(Some(Box::new(typed(fetcher(None))?)))
    }

    fn keep(&self, hashed: Hashed<'_>) -> Result<(), KeepError> {
        self.1.as_ref().map_or(Ok(()), |keep| keep(hashed))
    }
}

fn typed<T>(done: anyhow::Result<T>) -> Result<T, Error> {
    done.map_err(|error| flow::Error::Host(crate::code(&error), format!("{error:#}").into()).into())
}
