//! Tests of the public interface.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail as their tests do")]

mod forged_handoffs;
mod handoffs;
#[cfg(feature = "index")]
mod index;
mod keys;
mod log;
mod messages;
mod outage;
mod reload;
mod replay;
mod sessions;
mod stores;
mod stream;
mod support;
mod tampering;
mod vectors;
