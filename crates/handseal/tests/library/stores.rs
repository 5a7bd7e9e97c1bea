//! What every store must do. The command's `postgres` tests include this file.

use std::{sync::Barrier, thread};

use handseal::{
    Checker, Keys,
    store::{FileStore, Lines, LogLine, MemoryStore, Store},
};

use crate::support::*;

fn all(lines: Lines<'_>) -> Vec<LogLine> {
    lines.map(Result::unwrap).collect()
}

pub(crate) fn lines_come_back_in_order_from_any_cursor(store: &impl Store) {
    let log = store.snapshot().unwrap();
    assert_eq!((all(log.read(0)), all(log.read_back()), log.bytes_from(None)), (vec![], vec![], 0));
    let written = [b"a".to_vec(), vec![b'b'; 100_000], "é\r".into(), b"d".to_vec()];
    let cursors: Vec<_> =
        written.chunks(2).map(|batch| store.lock().unwrap().commit(batch, None).unwrap()).collect();

    let log = store.lock().unwrap();
    let lines = all(log.read(0));
    assert!(lines.iter().map(|line| &line.bytes).eq(&written));
    assert!(lines.is_sorted_by(|a, b| a.cursor < b.cursor));
    assert_eq!(cursors, [lines[1].cursor, lines[3].cursor]);
    assert!(all(log.read_back()).iter().rev().eq(&lines));
    (0..4).for_each(|at| assert_eq!(all(log.read(lines[at].cursor)), lines[at..]));
}

pub(crate) fn a_snapshot_stands_still_and_holds_up_no_writer(store: &impl Store) {
    store.lock().unwrap().commit(&[b"a".to_vec()], None).unwrap();
    let snapshot = store.snapshot().unwrap();
    drop(store.lock().unwrap());
    store.lock().unwrap().commit(&[b"b".to_vec()], None).unwrap();
    assert_eq!(all(snapshot.read(0)).len(), 1);
    assert_eq!(all(store.snapshot().unwrap().read(0)).len(), 2);
}

pub(crate) fn one_writer_is_in_at_a_time(store: &impl Store) {
    together(|_| {
        for _ in 0..10 {
            let mut log = store.lock().unwrap();
            let count = log.read(0).count();
            thread::yield_now();
            log.commit(&[count.to_string().into()], None).unwrap();
        }
    });
    let lines = all(store.snapshot().unwrap().read(0));
    assert!(
        lines.into_iter().map(|line| line.bytes).eq((0..80).map(|n| n.to_string().into_bytes()))
    );
}

pub(crate) fn threads_and_checkers_deliver_each_message_once(
    store: &(impl Store + Clone + 'static),
) {
    let (site, home) = Site::new();
    let keys = Keys::new(&[key("owner").public().0], &site.read(REGISTRY), &seed("chain")).unwrap();
    let start = || {
        let settings = (*home.config().settings).clone();
        Checker::with_clock(settings, keys.clone(), store.clone(), site.clock.clone()).unwrap()
    };
    let (checkers, requests) = ([start(), start()], [(); 50].map(|()| hello(&home)));
    let verdicts =
        together(|thread| requests.clone().map(|request| checkers[thread % 2].check(request)));

    let restarted = start();
    for (at, request) in requests.into_iter().enumerate() {
        let (delivered, rejected): (Vec<_>, _) =
            verdicts.iter().map(|all| &all[at]).partition(|verdict| verdict.delivery().is_some());
        assert_eq!(delivered.len(), 1);
        rejected.iter().for_each(|verdict| assert_rejected(verdict, "replay"));
        assert_rejected(&restarted.check(request), "replay");
    }
    let valid = assert_verifies(&site.options().store(store.clone()).open().unwrap());
    assert_eq!((valid, decisions(store).len()), (50, 450));
}

/// Runs `work` on eight threads that start at once.
pub(crate) fn together<T: Send>(work: impl Fn(usize) -> T + Sync) -> [T; 8] {
    let (start, work) = (&Barrier::new(8), &work);
    thread::scope(|scope| {
        let threads = std::array::from_fn(|thread| {
            scope.spawn(move || {
                start.wait();
                work(thread)
            })
        });
        threads.map(|thread| thread.join().unwrap())
    })
}

/// Runs each test on a store from `$make`, which is given an empty folder and returns an empty store.
macro_rules! on_store {
    ($store:ident, $make:expr, $module:ident: $($test:ident)+) => {
        mod $store {
            #[allow(unused_imports, reason = "it depends on the store")]
            use super::*;
            $(#[test]
            fn $test() {
                let folder = tempfile::tempdir().unwrap();
                crate::$module::$test(&$make(folder.path()));
            })+
        }
    };
}

macro_rules! suite {
    ($store:ident, $make:expr) => {
        on_store! { $store, $make, stores:
            lines_come_back_in_order_from_any_cursor
            a_snapshot_stands_still_and_holds_up_no_writer
            one_writer_is_in_at_a_time
            threads_and_checkers_deliver_each_message_once
        }
    };
}

suite!(file, FileStore::new);
suite!(memory, |_| MemoryStore::default());
