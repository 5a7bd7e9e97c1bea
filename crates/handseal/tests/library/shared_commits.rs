//! Handoff steps from many threads share a commit, and are judged as if each had its own.

use std::{
    sync::{
        Arc, Barrier,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use handseal::{
    Home,
    store::{Lines, Log, MemoryStore, Store, StoreError, Transaction},
};

use crate::support::*;

const THREADS: usize = 8;

/// A store that is slow to lock, so that callers gather, and that counts what is done under its lock.
#[derive(Clone, Default)]
struct Slow {
    inner: MemoryStore,
    commits: Arc<AtomicUsize>,
    lines_read: Arc<AtomicUsize>,
    fails: Arc<AtomicBool>,
}

struct Counted<'a>(Box<dyn Transaction + 'a>, &'a Slow);

impl Store for Slow {
    fn snapshot(&self) -> Result<Box<dyn Log + '_>, StoreError> {
        self.inner.snapshot()
    }

    fn lock(&self) -> Result<Box<dyn Transaction + '_>, StoreError> {
        thread::sleep(Duration::from_millis(100));
        Ok(Box::new(Counted(self.inner.lock()?, self)))
    }
}

impl Log for Counted<'_> {
    fn read(&self, cursor: u64) -> Lines<'_> {
        Box::new(self.0.read(cursor).inspect(|_| _ = self.1.lines_read.fetch_add(1, Relaxed)))
    }

    fn read_back(&self) -> Lines<'_> {
        self.0.read_back()
    }

    fn checkpoint(&self) -> Option<&[u8]> {
        self.0.checkpoint()
    }
}

impl Transaction for Counted<'_> {
    fn commit(&mut self, lines: &[Vec<u8>], checkpoint: Option<&[u8]>) -> Result<u64, StoreError> {
        if self.1.fails.load(Relaxed) {
            return Err(StoreError::new("the disk is full"));
        }
        self.1.commits.fetch_add(1, Relaxed);
        self.0.commit(lines, checkpoint)
    }
}

fn open() -> (Site, Slow, Home) {
    let store = Slow::default();
    let (site, open) = Site::on(&store);
    let home = open(&site);
    home.checkpoint().unwrap();
    (site, store, home)
}

/// What each thread got. They start while another holds the lock, and so all wait for one commit.
fn together<T: Send>(home: &Home, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&Barrier::new(THREADS + 1), &work);
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..THREADS).map(|number| {
            scope.spawn(move || {
                start.wait();
                thread::sleep(Duration::from_millis(20));
                work(number)
            })
        }));
        start.wait();
        let _ = home.agent("qa").unwrap().request("ops", TASK);
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn steps_in_one_commit_see_each_other() {
    let (_site, store, home) = open();
    let ([main, ops, _], before) = (agents(&home), store.commits.load(Relaxed));
    let requests = together(&home, |_| main.request_with(&opening("job", "ops")).unwrap().hash());
    assert!(requests.iter().all(|hash| *hash == requests[0]));
    assert!(store.commits.load(Relaxed) - before < THREADS / 2);

    ops.ack("job", TASK).map(drop).unwrap();
    let work = Vec::from_iter((0..THREADS).map(|_| std::sync::Mutex::new(ops.resume("job").ok())));
    let results =
        together(&home, |n| work[n].lock().unwrap().take().unwrap().result(n.to_string()));
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1);
    let is_result = |record: &serde_json::Value| record["action"] == "handoff.result";
    assert_eq!(records(&store).into_iter().filter(is_result).count(), 1);
}

#[test]
fn a_commit_that_fails_is_an_error_for_every_step_in_it() {
    let (_site, store, home) = open();
    let [main, ..] = agents(&home);
    store.fails.store(true, Relaxed);
    for step in together(&home, |_| main.request_with(&opening("job", "ops"))) {
        let error = step.unwrap_err();
        assert!(error.code().as_str() == "unavailable" && error.to_string().contains("is full"));
    }
    store.fails.store(false, Relaxed);
    finish(&home, "job");
    assert_verifies(&home);
}

#[test]
fn a_process_that_has_fallen_behind_catches_up_before_it_takes_the_lock() {
    let (site, store, home) = open();
    let other = site.options().store(store.inner.clone()).open().unwrap();
    let works: [fn(&Home); 3] = [
        |home| _ = home.agent("main").unwrap().request("ops", TASK).unwrap(),
        |home| assert_delivered(&home.check(hello(home))),
        |home| pad(home, 1),
    ];
    for work in works {
        work(&home);
        pad(&other, 300);
        other.flush();
        store.lines_read.store(0, Relaxed);
        work(&home);
        assert!(store.lines_read.load(Relaxed) < 30);
    }
}
