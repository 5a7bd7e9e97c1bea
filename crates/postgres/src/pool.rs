//! Connections to the database, kept for reuse.

use std::{
    ops::{Deref, DerefMut},
    sync::Mutex,
    time::{Duration, Instant},
};

use handseal_core::lock;
use handseal_store::StoreError;
use tokio_postgres::Client;

use crate::{
    address::Address,
    failure::Failure,
    session::{PATIENCE, Session},
};

const MAX_IDLE: usize = 4;
/// After a wait in vain, calls fail at once for this long, so that those queued behind it do not
/// each wait as well.
const RESPITE: Duration = Duration::from_secs(1);

pub(crate) struct Pool {
    pub(crate) address: Address,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    idle: Vec<Session>,
    process: u32,
    silent_at: Option<Instant>,
}

/// A session that goes back to its pool, unless it is broken.
pub(crate) struct Pooled<'a>(&'a Pool, Option<Session>);

impl Pool {
    pub(crate) fn new(address: Address) -> Self {
        Self { address, state: Mutex::default() }
    }

    /// Runs an exchange that may safely be repeated, and returns the session for those that follow.
    pub(crate) fn first<T: Send>(
        &self,
        exchange: impl AsyncFn(&Client) -> Result<T, tokio_postgres::Error> + Sync,
    ) -> Result<(Pooled<'_>, T), StoreError> {
        Ok(self.try_first(exchange)?)
    }

    pub(crate) fn try_first<T: Send>(
        &self,
        exchange: impl AsyncFn(&Client) -> Result<T, tokio_postgres::Error> + Sync,
    ) -> Result<(Pooled<'_>, T), Failure> {
        loop {
            let idle = self.idle()?;
            let was_idle = idle.is_some();
            let outcome =
                idle.map_or_else(|| Session::connect(&self.address), Ok).and_then(|mut session| {
                    session
                        .run(PATIENCE, &exchange)
                        .map(|result| (Pooled(self, Some(session)), result))
                });
            match outcome {
                Err(failure) if failure.is_silence() => {
                    let mut state = self.own_state();
                    state.silent_at = Some(Instant::now());
                    // Each would cost another wait, before the next host had its turn.
                    state.idle.clear();
                    return Err(failure);
                }
                // The server may have restarted while the session was idle.
                Err(failure)
                    if was_idle
                        && failure.code().is_none_or(|code| code.code().starts_with("57P")) => {}
                outcome => return outcome,
            }
        }
    }

    fn idle(&self) -> Result<Option<Session>, Failure> {
        let mut state = self.own_state();
        if state.silent_at.is_some_and(|at| at.elapsed() < RESPITE) {
            Err(Failure::Silent)
        } else {
            Ok(state.idle.pop())
        }
    }

    fn own_state(&self) -> std::sync::MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        if std::mem::replace(&mut state.process, std::process::id()) != std::process::id() {
            // After a fork they are the parent's, and even closing them would speak for it.
            std::mem::forget(std::mem::take(&mut state.idle));
        }
        state
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.own_state().idle.clear();
    }
}

impl Pooled<'_> {
    /// Keeps the session out of the pool, for state that must end with it.
    pub(crate) fn detach(mut self) -> Session {
        self.1.take().expect("a session is there until it is detached or dropped")
    }
}

impl Deref for Pooled<'_> {
    type Target = Session;

    fn deref(&self) -> &Session {
        self.1.as_ref().expect("a session is there until it is detached or dropped")
    }
}

impl DerefMut for Pooled<'_> {
    fn deref_mut(&mut self) -> &mut Session {
        self.1.as_mut().expect("a session is there until it is detached or dropped")
    }
}

impl Drop for Pooled<'_> {
    fn drop(&mut self) {
        let mut state = self.0.own_state();
        let has_room = state.idle.len() < MAX_IDLE;
        state.idle.extend(self.1.take_if(|session| has_room && !session.is_broken));
    }
}
