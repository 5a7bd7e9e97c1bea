//! Mutations of valid input, for each fuzz target and for the readers that only a running agent or
//! gateway has.

mod flows;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use handseal_fuzz::{TARGETS, corpus, mutation};

use crate::support::*;

/// Far more than any input needs. It only turns a hang into a failure.
const HANG: Duration = Duration::from_secs(60);

fn fuzz(runs: usize, mut rng: Rng, starting: impl Fn(String)) -> Vec<&'static str> {
    let (site, mut names) = (Site::new(), Vec::new());
    let shared = TARGETS
        .into_iter()
        .map(|it| (it.name, Vec::from_iter(corpus(it.name).into_values()), (it.harness)()));
    for (name, seeds, mut read) in shared.chain(flows::all(&site)) {
        assert!(seeds.iter().any(|seed| read(seed)), "{name} refuses its seeds");
        for _ in 0..runs {
            let input = mutation(&seeds, &mut rng);
            let shown = format!("{name}: {:.3000}", input.escape_ascii().to_string());
            starting(shown.clone());
            catch_unwind(AssertUnwindSafe(|| read(&input))).expect(&shown);
        }
        names.push(name);
    }
    names
}

#[test]
fn no_mutation_panics_hangs_or_verifies_as_something_else() {
    let (plan, rng) = Plan::new("fuzz", 300, 30_000);
    let (runs, (starting, started), mut last) = (plan.runs, mpsc::channel(), String::new());
    let fuzzer = thread::spawn(move || fuzz(runs, rng, |input| starting.send(input).unwrap()));
    loop {
        match started.recv_timeout(HANG) {
            Ok(input) => last = input,
            Err(RecvTimeoutError::Timeout) => panic!("no answer to {last}"),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    plan.report(format_args!("{runs} mutations for each of {:?}", fuzzer.join().unwrap()));
}
