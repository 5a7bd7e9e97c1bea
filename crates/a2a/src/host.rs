//! What an adapter provides.

use handseal::{Checker, Error, Home, flow::Fetch};

/// Why [`Host::keep`] failed.
pub type KeepError = Box<dyn std::error::Error + Send + Sync>;

/// The home that an adapter signs in. It is asked for at each step, so it may be closed in between.
pub trait Host: Send + Sync {
    /// The open home.
    fn home(&self) -> Result<Home, Error>;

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
}

/// Bytes of which the log has only the hash.
#[derive(Clone, Copy, Debug)]
pub struct Hashed<'a> {
    /// The handoff that they belong to. It is empty for a call that is about no task.
    pub interaction_id: &'a str,
    /// `task`, `result`, `message` or `seal`.
    pub kind: &'static str,
    /// Exactly what was hashed.
    pub content: &'a [u8],
}
