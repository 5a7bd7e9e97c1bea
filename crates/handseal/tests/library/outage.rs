//! What happens to messages while the store fails.

use std::sync::{Arc, Mutex};

use handseal::{
    Home,
    store::{Lines, Log, MemoryStore, Store, StoreError, Transaction},
};
use serde_json::json;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Lock,
    Commit,
    /// The lines are kept, and the writer is told that they were not.
    Answer,
}

#[derive(Clone, Default)]
struct Flaky(MemoryStore, Arc<Mutex<Option<Fault>>>);

impl Flaky {
    fn set(&self, fault: Option<Fault>) {
        *self.1.lock().unwrap() = fault;
    }

    fn pass(&self, step: Fault) -> Result<(), StoreError> {
        if *self.1.lock().unwrap() == Some(step) {
            Err(StoreError::new("disk full"))
        } else {
            Ok(())
        }
    }
}

impl Store for Flaky {
    fn snapshot(&self) -> Result<Box<dyn Log + '_>, StoreError> {
        self.0.snapshot()
    }

    fn lock(&self) -> Result<Box<dyn Transaction + '_>, StoreError> {
        self.pass(Fault::Lock)?;
        Ok(Box::new(Open(self.0.lock()?, self)))
    }
}

struct Open<'a>(Box<dyn Transaction + 'a>, &'a Flaky);

impl Log for Open<'_> {
    fn checkpoint(&self) -> Option<&[u8]> {
        self.0.checkpoint()
    }

    fn read(&self, cursor: u64) -> Lines<'_> {
        self.0.read(cursor)
    }

    fn read_back(&self) -> Lines<'_> {
        self.0.read_back()
    }
}

impl Transaction for Open<'_> {
    fn commit(&mut self, lines: &[Vec<u8>], checkpoint: Option<&[u8]>) -> Result<u64, StoreError> {
        self.1.pass(Fault::Commit)?;
        let cursor = self.0.commit(lines, checkpoint)?;
        self.1.pass(Fault::Answer).map(|()| cursor)
    }
}

fn failing(mode: &str, fault: Fault) -> (Site, Home, Flaky) {
    let ((site, _), store) = (Site::new(), Flaky::default());
    site.configure(json!({ "mode": mode }));
    let home = site.options().store(store.clone()).open().unwrap();
    store.set(Some(fault));
    (site, home, store)
}

#[test]
fn enforce_rejects_and_spends_no_nonce() {
    for fault in [Fault::Lock, Fault::Commit] {
        let (_site, home, store) = failing("enforce", fault);
        let request = hello(&home);
        let verdict = home.check(request.clone());
        assert_rejected(&verdict, "unavailable");
        assert_eq!((verdict.audit(), verdict.is_verified()), (None, false));
        assert!(verdict.reasons()[0].to_string().contains("disk full"));

        store.set(None);
        assert_delivered(&home.check(request));
        assert_eq!(assert_verifies(&home), 1, "{fault:?}");
    }
}

#[test]
fn warn_delivers_flagged_and_still_notices_the_replay() {
    for fault in [Fault::Lock, Fault::Commit] {
        let (_site, home, store) = failing("warn", fault);
        let request = hello(&home);
        let verdict = home.check(request.clone());
        assert_eq!((codes(&verdict), verdict.audit()), (vec!["unavailable"], None));
        assert!(verdict.delivery().unwrap().message().contains("flagged (unavailable)"));

        assert_eq!(codes(&home.check(request.clone())), ["replay", "unavailable"]);
        store.set(None);
        assert_eq!(codes(&home.check(request)), ["replay"], "{fault:?}");
        assert_verifies(&home);
    }
}

#[test]
fn a_commit_whose_answer_is_lost_does_not_fork_the_log() {
    let (_site, home, store) = failing("enforce", Fault::Answer);
    let request = hello(&home);
    assert_rejected(&home.check(request.clone()), "unavailable");
    store.set(None);
    assert_rejected(&home.check(request), "replay");
    assert_delivered(&home.check(hello(&home)));
    assert_verifies(&home);
}
