//! Work that no implementation could avoid, to measure handseal against.

use std::{
    hint::black_box,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Instant,
};

use anyhow::{Result, ensure};
use handseal::SigningKey;
use ring::signature::{ED25519, UnparsedPublicKey};

use crate::measure::Rate;

/// About the length of an envelope's signing input.
const SIGNED_BYTES: usize = 256;
/// Verification takes variable time, so one signature would not stand for all.
const SAMPLES: usize = 1024;

pub(crate) fn cores() -> Result<usize> {
    Ok(thread::available_parallelism()?.get())
}

/// "The limit": ring verifying `count` Ed25519 signatures on all cores, and doing nothing else.
pub(crate) fn limit(count: usize) -> Result<Rate> {
    let key = SigningKey::generate()?;
    let public = UnparsedPublicKey::new(&ED25519, key.public().0);
    let samples: Vec<_> = (0..SAMPLES)
        .map(|number| format!("{number:0SIGNED_BYTES$}").into_bytes())
        .map(|message| (key.sign(&message), message))
        .collect();

    // Threads draw from one counter, so that a slow core leaves no other idle.
    let next = AtomicUsize::new(0);
    let verify_share = || {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|number| *number < count)
            .map(|number| black_box(&samples[number % SAMPLES]))
            .all(|(signature, message)| public.verify(message, &signature.0).is_ok())
    };
    let (cores, start) = (cores()?, Instant::now());
    let valid = thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(verify_share)).collect();
        threads.into_iter().all(|thread| thread.join().unwrap_or(false))
    });
    let rate = Rate::since(start, count);
    ensure!(valid, "a signature did not verify");
    Ok(rate)
}
