//! Work that goes on while a test causes faults.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use crate::command::until;

/// Work in other threads, which goes on until the faults are over.
#[derive(Default)]
pub(crate) struct Load {
    pub(crate) successes: AtomicUsize,
    has_ended: AtomicBool,
}

impl Load {
    pub(crate) fn goes_on(&self) -> bool {
        !self.has_ended.load(SeqCst)
    }

    #[track_caller]
    pub(crate) fn makes_progress(&self, successes: usize) {
        let goal = self.successes.load(SeqCst) + successes;
        until(|| self.successes.load(SeqCst) >= goal);
    }

    /// Runs `faults`, and then ends the work even if they fail.
    pub(crate) fn during(&self, faults: impl FnOnce(&Self)) {
        let ran = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| faults(self)));
        self.has_ended.store(true, SeqCst);
        ran.unwrap();
    }
}
