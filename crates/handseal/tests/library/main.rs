//! Tests of the public interface.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail as their tests do")]

mod evidence;
mod forged_handoffs;
mod handoffs;
#[cfg(feature = "index")]
mod index;
mod keys;
mod log;
mod messages;
mod outage;
mod recovery;
mod reload;
mod replay;
mod rotation;
mod sessions;
mod signers;
mod stored;
mod stores;
mod stream;
mod support;
mod tampering;
mod vectors;
