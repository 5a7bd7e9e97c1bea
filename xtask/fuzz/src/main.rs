//! Runs the target that `FUZZ_TARGET` names under libFuzzer. One program saves a link for each.
#![no_main]

use std::{cell::RefCell, env};

use handseal_fuzz::{Harness, TARGETS, mutation};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

thread_local! {
    static HARNESS: RefCell<Harness> = {
        let name = env::var("FUZZ_TARGET").unwrap_or_default();
        let target = TARGETS.iter().find(|target| target.name == name);
        (target.expect("FUZZ_TARGET names a folder in corpus/").harness)().into()
    };
}

fuzz_target!(|bytes: &[u8]| {
    HARNESS.with_borrow_mut(|read| read(bytes));
});

// libFuzzer's own changes seldom leave JSON whole, so half are ours.
fuzz_mutator!(|bytes: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    if rng.bool() {
        return fuzzer_mutate(bytes, size, max_size);
    }
    let changed = mutation(&[bytes[..size].into()], &mut rng);
    let size = changed.len().min(max_size);
    bytes[..size].copy_from_slice(&changed[..size]);
    size
});
