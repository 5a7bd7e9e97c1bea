//! What an adapter provides.

use std::sync::Arc;

use handseal::{Checker, Error, Home, flow::Fetch};

use crate::backlog::Backlog;

/// Why [`Host::keep`] failed.
pub type KeepError = Box<dyn std::error::Error + Send + Sync>;

/// The home that an adapter signs in. It is asked for at each step, so it may be closed in between.
pub trait Host: Send + Sync {
    /// The open home.
    fn home(&self) -> Result<Home, Error>;

    /// The same, if neither that nor [`keep`](Self::keep) would wait.
    fn home_at_once(&self) -> Option<Home> {
        None
    }

    /// Where a client's streams wait for the log. A host that closes its home must flush that first.
    /// By default each client has its own, which is flushed when it and its calls are dropped.
    fn backlog(&self) -> Arc<Backlog> {
        Arc::default()
    }

    /// Its [checker](Home::checker).
    fn checker(&self) -> Result<Checker, Error> {
        self.home()?.checker()
    }

    /// What fetches a partner's bundle, if a client starts without one that is in date.
    fn fetcher(&self) -> Result<Option<Box<dyn Fetch>>, Error> {
        Ok(None)
    }

    /// Is given all that is hashed. If it fails, the step is not taken.
    fn keep(&self, _: Hashed<'_>) -> Result<(), KeepError> {
        Ok(())
    }
}

impl Host for Home {
    fn home(&self) -> Result<Home, Error> {
        Ok(self.clone())
    }

    fn home_at_once(&self) -> Option<Home> {
        Some(self.clone())
    }
}

/// Bytes of which the log has only the hash.
#[derive(Clone, Copy, Debug)]
pub struct Hashed<'a> {
    /// The handoff that they belong to. It is empty for a call that is about no task.
    pub interaction_id: &'a str,
    /// `task`, `result`, `message`, `seal` or `envelope`.
    pub kind: &'static str,
    /// Exactly what was hashed.
    pub content: &'a [u8],
}
