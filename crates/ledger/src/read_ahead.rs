//! Catching up with the log before its lock is taken. Whoever is far behind would otherwise keep
//! every writer waiting while it reads.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use handseal_core::lock;
use handseal_store::Store;

use crate::Error;

/// What others log in this time is read in a millisecond or two.
const RECENT: Duration = Duration::from_millis(10);
/// There a look at the log costs round trips.
const RECENT_IF_REMOTE: Duration = Duration::from_secs(1);
/// Reading is faster than writing, so each pass is shorter than the last.
const MAX_PASSES: usize = 8;

/// When something last began to follow the log.
#[derive(Default)]
pub(crate) struct ReadAhead(Mutex<Option<Instant>>);

impl ReadAhead {
    /// Calls `follow` until it has read recently. Whatever is wrong is found again, and reported,
    /// under the lock.
    pub(crate) fn run(&self, store: &dyn Store, mut follow: impl FnMut() -> Result<(), Error>) {
        let recent = if store.is_remote() { RECENT_IF_REMOTE } else { RECENT };
        for _ in 0..MAX_PASSES {
            if self.renew().is_some_and(|last| last.elapsed() < recent) || follow().is_err() {
                return;
            }
        }
    }

    /// Says that it is reading now. Returns when it last did.
    pub(crate) fn renew(&self) -> Option<Instant> {
        lock(&self.0).replace(Instant::now())
    }
}
