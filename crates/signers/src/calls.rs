//! Runs a call that may hang on a thread of its own, and bounds how many such threads there are.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

/// Calls to one signer at a time. A call that hangs keeps its place, so more get no thread.
const MAX_CALLS: u64 = 16;
const PLACE_POLL: Duration = Duration::from_millis(2);

/// Why a signer gave no answer.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    TimedOut,
    Other(String),
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self::Other(cause)
    }
}

impl From<&str> for Failure {
    fn from(cause: &str) -> Self {
        Self::Other(cause.into())
    }
}

/// The process id in the high half, and its calls in flight in the low half. A forked child has
/// none of those threads, and could find a lock held for good.
#[derive(Default)]
pub(crate) struct Calls(AtomicU64);

impl Calls {
    /// Waits until `deadline`, and for `grace` more if the call has begun.
    pub(crate) fn run<T: Send + 'static>(
        self: &Arc<Self>,
        deadline: Instant,
        grace: Duration,
        call: impl FnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (place, (answer, answered)) = (self.enter(deadline)?, mpsc::channel());
        let work = move || {
            let result = call();
            drop(place);
            let _ = answer.send(result);
        };
        let started = thread::Builder::new().name("handseal-signer".into()).spawn(work);
        started.map_err(|error| format!("no thread could be started for it: {error}"))?;
        match answered.recv_timeout((deadline + grace).saturating_duration_since(Instant::now())) {
            Ok(result) => result,
            Err(RecvTimeoutError::Timeout) => Err(Failure::TimedOut),
            Err(RecvTimeoutError::Disconnected) => Err("it panicked".into()),
        }
    }

    fn enter(self: &Arc<Self>, deadline: Instant) -> Result<Place, Failure> {
        let process = u64::from(std::process::id());
        let one_more = |state: u64| {
            let calls = if state >> 32 == process { state & u64::from(u32::MAX) } else { 0 };
            (calls < MAX_CALLS).then_some(process << 32 | (calls + 1))
        };
        while self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).is_err() {
            thread::sleep(PLACE_POLL.min(time_left(deadline)?));
        }
        Ok(Place(self.clone()))
    }
}

/// Never zero, which a socket takes for no limit.
pub(crate) fn time_left(deadline: Instant) -> Result<Duration, Failure> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left.is_zero() { Err(Failure::TimedOut) } else { Ok(left) }
}

struct Place(Arc<Calls>);

impl Drop for Place {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;

    use super::*;

    #[test]
    fn hung_calls_get_a_bounded_number_of_threads_and_give_their_places_back() {
        let (calls, gate) = (Arc::new(Calls::default()), Arc::new(RwLock::new(())));
        let closed = gate.write().unwrap();
        let call = |wait| {
            let gate = gate.clone();
            calls.run(Instant::now() + wait, Duration::ZERO, move || Ok(gate.read().is_ok()))
        };
        for _ in 0..3 * MAX_CALLS {
            assert_eq!(call(Duration::from_millis(1)), Err(Failure::TimedOut));
        }
        assert_eq!(Arc::strong_count(&gate) as u64, 1 + MAX_CALLS);
        drop(closed);
        assert_eq!(call(Duration::from_secs(60)), Ok(true));
    }
}
