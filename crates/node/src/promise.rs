//! How a blocking call becomes a promise, and its error one of the classes in `../lib/errors.ts`.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::anyhow;
use handseal_bindings::warnings::{self, COLLECTOR};
use napi::{
    Env, Status,
    bindgen_prelude::{Object, ToNapiValue},
};
use napi_derive::napi;
use serde_json::json;

/// A JavaScript promise. Spell out the `Result` around it: `#[napi]` throws only what it sees there.
pub type Promise<'env> = Object<'env>;

/// Runs `work` on another thread. The process stays alive until the promise has settled.
pub fn promise<T: ToNapiValue + Send + 'static>(
    env: &Env,
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> napi::Result<Promise<'_>> {
    let (deferred, promise) = env.create_deferred()?;
    spawn(move || {
        let done = caught(work);
        deferred.resolve(move |_| done.map_err(|error| failure(&error)));
    });
    Ok(promise)
}

/// Runs `work`, which must never wait, on the event loop.
pub fn at_once<T>(work: impl FnOnce() -> anyhow::Result<T>) -> napi::Result<T> {
    tracing::dispatcher::with_default(&COLLECTOR, || caught(work)).map_err(|error| failure(&error))
}

fn caught<T>(work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let done = catch_unwind(AssertUnwindSafe(work));
    done.unwrap_or_else(|_| Err(anyhow!("handseal panicked, which is a bug")))
}

/// Runs `work` in a pool that grows on demand. Four slow calls would fill libuv's, and so hold up
/// the host's own files and DNS.
pub fn spawn(work: impl FnOnce() + Send + 'static) {
    blocking::unblock(|| tracing::dispatcher::with_default(&COLLECTOR, work)).detach();
}

/// An error whose message is its code and its text, as JSON.
pub fn failure(error: &anyhow::Error) -> napi::Error {
    let code = handseal_bindings::code(error).as_str();
    napi::Error::new(Status::GenericFailure, json!([code, format!("{error:#}")]).to_string())
}

/// A `TypeError`, for arguments that came as JSON. The place in that text would tell a user nothing.
pub fn wrong_type(error: serde_json::Error) -> napi::Error {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    napi::Error::new(Status::InvalidArg, cause)
}

#[napi]
pub fn take_warnings() -> Vec<String> {
    warnings::take()
}
