//! Tests of the public interface.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail as their tests do")]

#[macro_use]
mod stores;

mod clocks;
mod crafted_signatures;
mod evidence;
mod floods;
mod forged_handoffs;
mod gateway_log;
mod guards;
mod handoffs;
#[cfg(feature = "index")]
mod index;
mod joining;
mod key_caches;
mod keys;
mod log;
mod messages;
mod new_since;
mod outage;
mod outside_keys;
mod overtaken;
mod partner_bundles;
mod partner_evidence;
mod partner_gateway;
mod partners;
mod proofs;
mod prune;
mod pruned_evidence;
mod questions;
mod recovery;
mod reload;
mod replay;
mod retired;
mod revoked;
mod rollback;
mod room;
mod rotation;
mod rules;
mod sessions;
mod shared_commits;
mod signed_events;
mod signers;
mod stored;
mod stream;
mod support;
mod takeover;
mod tampering;
mod tool_calls;
mod unsupported;
mod unvouched;
mod vectors;
mod witnesses;
