//! The newest seal of each stream, until the log has it.
//!
//! A seal covers all before it in its call, so one record stands for any number of events. No SDK
//! tells an interceptor that a stream broke off or was abandoned, so a timer logs the newest.

use std::{
    collections::HashMap,
    mem,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use handseal::{
    Checker, Home, Reason,
    flow::{Error, Polling},
};
use handseal_core::lock;

use crate::carrier::Carrier;

/// The longest that a seal waits for its record, while the log can be written.
const INTERVAL: Duration = Duration::from_secs(10);

/// The seals of one home's streams that have passed, and are not yet in its log.
///
/// They are logged every ten seconds, by [`flush`](Self::flush), and when this is dropped.
pub struct Backlog {
    interval: Duration,
    waiting: Arc<Streams>,
    next_stream: AtomicU64,
    timer: Mutex<Option<Polling>>,
}

type Streams = Mutex<HashMap<u64, Waiting>>;

struct Waiting {
    checker: Checker,
    carrier: Carrier,
    may_defer: Arc<AtomicBool>,
}

impl Backlog {
    /// One that logs at this interval.
    pub fn every(interval: Duration) -> Self {
        let (waiting, next_stream, timer) = Default::default();
        Self { interval, waiting, next_stream, timer }
    }

    /// Logs all that waits, and ends the timer's thread until it is needed again.
    pub fn flush(&self) {
        let timer = lock(&self.timer).take();
        timer.inspect(|timer| timer.stop(Duration::MAX));
        // What is left would keep the home open.
        let left = log(&self.waiting).len();
        if left > 0 {
            tracing::warn!("the log lacks the newest event of {left} A2A streams");
        }
    }

    fn start_timer(&self) -> Result<(), Error> {
        let timer = &mut *lock(&self.timer);
        if timer.is_none() {
            let waiting = self.waiting.clone();
            *timer = Some(Polling::every(self.interval, move |round| {
                for (stream, left) in if round > 0 { log(&waiting) } else { Vec::new() } {
                    lock(&waiting).entry(stream).or_insert(left);
                }
            })?);
        }
        Ok(())
    }
}

impl Default for Backlog {
    fn default() -> Self {
        Self::every(INTERVAL)
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.flush();
    }
}

/// Returns those that are left because the log is unavailable.
fn log(waiting: &Streams) -> Vec<(u64, Waiting)> {
    let (taken, mut left) = (mem::take(&mut *lock(waiting)), Vec::new());
    for (stream, it) in taken {
        // Each try may last as long as the wait for a stuck lock.
        if left.is_empty() {
            let verdict = it.carrier.check(&it.checker);
            let Some(reason) = verdict.reasons().last() else { continue };
            tracing::warn!("the newest event of an A2A stream was not logged as valid: {reason}");
            if !matches!(reason, Reason::Unavailable(_)) {
                it.may_defer.store(false, SeqCst);
                continue;
            }
        }
        it.may_defer.store(false, SeqCst);
        left.push((stream, it));
    }
    left
}

/// One stream's place in a [`Backlog`]. Its seal goes on waiting when this is dropped.
pub(crate) struct Place {
    backlog: Arc<Backlog>,
    stream: u64,
    /// False until a first event is logged, and again once the timer has failed to log one.
    may_defer: Arc<AtomicBool>,
    /// The log's length before this stream last had it read.
    read_to: Option<u64>,
}

impl Place {
    pub(crate) fn new(backlog: &Arc<Backlog>) -> Self {
        let stream = backlog.next_stream.fetch_add(1, SeqCst);
        Self { backlog: backlog.clone(), stream, may_defer: Arc::default(), read_to: None }
    }

    /// How long a seal must stay fresh, with time to spare for a slow log.
    pub(crate) fn delay(&self) -> Duration {
        self.backlog.interval.saturating_mul(2)
    }

    /// Whether a seal may wait, once the log has been read: only that may have a revocation.
    pub(crate) fn catch_up(&mut self, checker: &Checker) -> bool {
        let length = checker.store().length();
        let may_defer = self.may_defer.load(SeqCst) && checker.sync_keys().is_ok();
        self.read_to = length.filter(|_| may_defer);
        may_defer
    }

    /// The same, if there is nothing to read.
    pub(crate) fn is_caught_up(&self, home: &Home) -> bool {
        self.may_defer.load(SeqCst)
            && self.read_to.is_some_and(|length| home.store().length() == Some(length))
    }

    /// Has this seal wait in place of the one before.
    pub(crate) fn defer(&self, checker: Checker, carrier: Carrier) -> Result<(), Error> {
        let waiting = Waiting { checker, carrier, may_defer: self.may_defer.clone() };
        lock(&self.backlog.waiting).insert(self.stream, waiting);
        self.backlog.start_timer()
    }

    /// Notes that the stream's newest seal is in the log.
    pub(crate) fn logged(&self) {
        lock(&self.backlog.waiting).remove(&self.stream);
        self.may_defer.store(true, SeqCst);
    }
}
