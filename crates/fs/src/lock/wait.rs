//! Waiting for a lock for as long as its holder is at work.

use std::{
    fs::{File, Metadata},
    io,
    os::unix::fs::MetadataExt,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, mpsc},
    thread,
    time::Duration,
};

use super::holder;

/// How often a waiter looks for progress.
const TICK: Duration = Duration::from_millis(250);

/// The waits that this process has given up. Threads that queued behind one would otherwise each
/// wait as long again.
static GIVEN_UP: Mutex<Vec<GivenUp>> = Mutex::new(Vec::new());

struct GivenUp {
    stamp: Stamp,
    /// Alive until the holder lets go.
    taker: Weak<()>,
    cause: String,
}

/// A file, and when its holder last showed progress.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    file: (u64, u64),
    modified: (i64, i64),
}

/// Runs `take`, which blocks until it has the lock, and calls `on_progress` whenever the holder
/// shows some.
///
/// The system's wait has no time-out, so it gets a thread. Polling instead would seldom find the
/// gap between two turns of a busy writer. If nobody waits any more, the thread drops what it took.
pub(super) fn while_holder_works<T: Send + 'static>(
    file: &Arc<File>,
    patience: Duration,
    take: fn(Arc<File>) -> io::Result<T>,
    on_progress: fn(),
) -> io::Result<T> {
    let stuck = |cause| io::Error::new(io::ErrorKind::TimedOut, cause);
    let mut stamp = Stamp::of(&file.metadata()?);
    if let Some(earlier) = given_up().iter().find(|earlier| earlier.stamp == stamp) {
        return Err(stuck(earlier.cause.clone()));
    }
    let ((done, taken), own, alive) = (mpsc::channel(), file.clone(), Arc::new(()));
    let taker = Arc::downgrade(&alive);
    thread::Builder::new().name("handseal-lock".into()).spawn(move || {
        let lock = loop {
            match take(own.clone()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                lock => break lock,
            }
        };
        drop((alive, own));
        let _ = done.send(lock);
    })?;
    // Counted in ticks, so that time for which this process was itself suspended does not count.
    let mut quiet = Duration::ZERO;
    while quiet < patience {
        if let Ok(lock) = taken.recv_timeout(TICK) {
            return lock;
        }
        let now = Stamp::of(&file.metadata()?);
        if now == stamp {
            quiet += TICK;
        } else {
            (stamp, quiet) = (now, Duration::ZERO);
            on_progress();
        }
    }
    let holder = holder::describe(&file.metadata()?);
    let cause = format!("it is unavailable while {holder} holds it and makes no progress");
    given_up().push(GivenUp { stamp, taker, cause: cause.clone() });
    Err(stuck(cause))
}

fn given_up() -> MutexGuard<'static, Vec<GivenUp>> {
    let mut all = GIVEN_UP.lock().unwrap_or_else(PoisonError::into_inner);
    all.retain(|wait| wait.taker.strong_count() > 0);
    all
}

impl Stamp {
    fn of(file: &Metadata) -> Self {
        Self { file: (file.dev(), file.ino()), modified: (file.mtime(), file.mtime_nsec()) }
    }
}
