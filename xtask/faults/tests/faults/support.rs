//! Seeds, homes, and what has to hold in a home after any fault.

mod drive;
mod promise;
mod site;
mod story;

use std::{env, thread};

pub(crate) use drive::{Drive, Failure, Image, Loss};
pub(crate) use fastrand::Rng;
pub(crate) use promise::{Outcome, Promise, Promises, audit, deliver, ensure, reject, until};
pub(crate) use site::{CONFIG, Site, altered, hello, id};
pub(crate) use story::{STORIES, Story};

pub(crate) const NONCES: &str = "identity/agent-message-nonces.jsonl";
pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_handseal-faults");

/// One part's seed and length. If the part fails, this says how to run it again.
pub(crate) struct Plan {
    part: &'static str,
    seed: u64,
    pub(crate) runs: usize,
}

impl Plan {
    pub(crate) fn new(part: &'static str, quick: usize, long: usize) -> (Self, Rng) {
        let number = |name| env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
        let usual = if number("FAULTS_LONG").is_some() { long } else { quick };
        let runs = number("FAULTS_RUNS").map_or(usual, |runs| runs as usize);
        let seed = number("FAULTS_SEED").unwrap_or(1);
        (Self { part, seed, runs }, Rng::with_seed(seed))
    }

    pub(crate) fn report(&self, what: impl std::fmt::Display) {
        println!("{}, seed {}: {what}", self.part, self.seed);
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        let Self { part, seed, runs } = self;
        if thread::panicking() {
            eprintln!("To repeat: cargo xtask faults {part} --seed {seed} --runs {runs}");
        }
    }
}
