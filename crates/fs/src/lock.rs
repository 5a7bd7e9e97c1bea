//! File locks, by which writers take turns.
//!
//! A holder shows that it is at work by renewing the file's modification time. Whoever waits does so
//! for as long as that time keeps changing, so only a holder that is stuck makes others fail.

mod holder;
mod wait;

use std::{
    cell::RefCell,
    fs::File,
    io,
    path::Path,
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use crate::{Context, Error, write::open_to_append};

/// Longer than any sync on a working disk, and short enough for an answer within 10 seconds.
const PATIENCE: Duration = Duration::from_secs(6);
const BRIEF_PATIENCE: Duration = Duration::from_secs(1);
/// A file's time is renewed no more often, so that a busy writer does not pay for it.
const RENEWAL: Duration = Duration::from_millis(250);

thread_local! {
    /// The locks that this thread has waited for, and may still hold.
    static HELD: RefCell<Vec<Weak<File>>> = const { RefCell::new(Vec::new()) };
}

/// A lock between processes and threads. It ends when dropped, or when its process dies.
///
/// Lock a file that is never replaced.
#[derive(Debug)]
pub struct Lock(Arc<File>);

impl Lock {
    /// Waits until nobody else holds the lock. Makes the file if need be.
    ///
    /// Fails with [`TimedOut`](io::ErrorKind::TimedOut), naming the holder, once that has shown no
    /// [progress](Self::show_progress) for 6 seconds. Further calls then fail at once, until it does.
    pub fn exclusive(path: &Path) -> Result<Self, Error> {
        Self::within(path, PATIENCE)
    }

    /// The same, but gives up after a second. For a write that can be left out, made under another
    /// lock: those who wait for that one must not take this thread for stuck.
    pub fn exclusive_briefly(path: &Path) -> Result<Self, Error> {
        Self::within(path, BRIEF_PATIENCE)
    }

    /// Takes the lock if nobody holds it. Makes the file if need be.
    pub fn try_exclusive(path: &Path) -> Result<Option<Self>, Error> {
        let file = open_to_append(path, "lock")?;
        let is_free = was_free(fs2::FileExt::try_lock_exclusive(&file)).cannot("lock", path)?;
        Ok(is_free.then(|| Self(file.into())))
    }

    /// Whether a writer holds the lock at this moment. Waits for nothing, and makes nothing.
    pub fn is_held(path: &Path) -> Result<bool, Error> {
        let Some(file) = crate::open(path)? else { return Ok(false) };
        let probe = Self(file.into());
        Ok(!was_free(fs2::FileExt::try_lock_shared(&*probe.0)).cannot("lock", path)?)
    }

    /// Tells whoever waits for one of this thread's locks to go on waiting. Call it during long work.
    pub fn show_progress() {
        let _ = HELD.try_with(|held| {
            held.borrow().iter().filter_map(Weak::upgrade).for_each(|file| renew(&file));
        });
    }

    fn within(path: &Path, patience: Duration) -> Result<Self, Error> {
        let file = open_to_append(path, "lock")?;
        let lock = if was_free(fs2::FileExt::try_lock_exclusive(&file)).cannot("lock", path)? {
            Self(file.into())
        } else {
            let file = Arc::new(file);
            let take = |file: Arc<File>| fs2::FileExt::lock_exclusive(&*file).map(|()| Self(file));
            wait::while_holder_works(&file, patience, take, Self::show_progress)
                .cannot("lock", path)?
        };
        renew(&lock.0);
        let _ = HELD.try_with(|held| {
            let mut held = held.borrow_mut();
            held.retain(|file| file.strong_count() > 0);
            held.push(Arc::downgrade(&lock.0));
        });
        Ok(lock)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child forked meanwhile shares the open file.
        let _ = fs2::FileExt::unlock(&*self.0);
    }
}

fn was_free(tried: io::Result<()>) -> io::Result<bool> {
    match tried {
        Err(error) if error.kind() == fs2::lock_contended_error().kind() => Ok(false),
        tried => tried.map(|()| true),
    }
}

fn renew(file: &File) {
    let age = file.metadata().and_then(|file| file.modified()).map(|time| time.elapsed());
    if !matches!(age, Ok(Ok(age)) if age < RENEWAL) {
        let _ = file.set_modified(SystemTime::now());
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn a_stuck_holder_is_named_and_not_waited_for_again() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("lock");
        let held = Lock::exclusive(&path).unwrap();
        assert!(Lock::is_held(&path).unwrap());
        for patience in [RENEWAL, Duration::MAX] {
            let error = Lock::within(&path, patience).unwrap_err();
            assert_eq!(error.cause.kind(), io::ErrorKind::TimedOut);
            let is_named = error.to_string().contains(&format!("process {} (", std::process::id()));
            assert!(is_named || !cfg!(target_os = "linux"), "{error}");
        }
        drop(held);
        while Lock::exclusive(&path).is_err() {
            thread::yield_now();
        }
    }

    #[test]
    fn a_holder_at_work_is_waited_for_and_so_is_one_that_waits_for_it() {
        let folder = tempfile::tempdir().unwrap();
        let [outer, inner] = ["outer", "inner"].map(|name| folder.path().join(name));
        let held = Lock::exclusive(&inner).unwrap();
        thread::scope(|scope| {
            let both = || Lock::exclusive(&outer).and_then(|_outer| Lock::exclusive(&inner));
            let waiters = [(); 2].map(|()| scope.spawn(move || both().map(drop)));
            for _ in 0..PATIENCE.div_duration_f32(RENEWAL) as u32 + 6 {
                thread::sleep(RENEWAL);
                Lock::show_progress();
            }
            drop(held);
            waiters.into_iter().for_each(|waiter| waiter.join().unwrap().unwrap());
        });
    }
}
