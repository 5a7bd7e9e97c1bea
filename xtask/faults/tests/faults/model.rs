//! Random histories of one home, each held against a model that forgets nothing.

mod history;
mod snapshot;

use std::{sync::Mutex, thread};

use history::{History, Tally};

use crate::support::{Plan, Rng};

#[test]
fn nothing_comes_twice_or_under_a_revoked_key_and_verify_agrees() {
    let (plan, mut rng) = Plan::new("model", 300, 100_000);
    let (seeds, tally) =
        (Mutex::new((0..plan.runs).map(|_| rng.u64(..))), Mutex::new(Tally::new()));
    let next = || seeds.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    for (what, times) in History::run(Rng::with_seed(seed)) {
                        *tally.lock().unwrap().entry(what).or_default() += times;
                    }
                }
            });
        }
    });
    let tally = tally.into_inner().unwrap();
    plan.report(format_args!("{} histories: {tally:?}", plan.runs));
    for what in [
        "delivered",
        "replay",
        "stale",
        "revoked",
        "unavailable",
        "step",
        "step refused",
        "recovered",
        "in doubt",
    ] {
        assert!(plan.runs < 300 || tally.contains_key(what), "no history came to {what:?}");
    }
}
