//! Tests of the public interface.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail as their tests do")]

mod keys;
mod log;
mod messages;
mod outage;
mod reload;
mod replay;
mod stores;
mod stream;
mod support;
mod tampering;
mod vectors;
