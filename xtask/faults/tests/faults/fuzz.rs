//! Each parser is given mutations of input that the product itself has just made.

mod flows;
mod mutate;
mod target;
mod targets;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use target::Target;

use crate::support::*;

/// Far more than any input needs. It only turns a hang into a failure.
const HANG: Duration = Duration::from_secs(60);

fn fuzz(runs: usize, mut rng: Rng, starting: impl Fn(String)) -> Vec<&'static str> {
    let (site, other, mut names) = (Site::new(), Site::new(), Vec::new());
    for Target { name, seeds, is_signed, read } in
        targets::all(&site).into_iter().chain(flows::all(&other))
    {
        let said: Vec<_> = seeds.iter().map(|seed| read(seed)).collect();
        assert!(!said.is_empty() && !said.contains(&None), "{name} refuses a seed: {said:?}");
        for _ in 0..runs {
            let input = mutate::mutation(&seeds, &mut rng);
            let shown = format!("{name}: {:.3000}", input.escape_ascii().to_string());
            starting(shown.clone());
            let says = catch_unwind(AssertUnwindSafe(|| read(&input))).expect(&shown);
            assert!(!is_signed || says.is_none() || said.contains(&says), "{shown}\nsays {says:?}");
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
