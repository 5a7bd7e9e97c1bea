//! One target for each kind of input. Where it has several parsers, each gets the same bytes.

mod a2a;
mod air_trust;
mod checkpoint;
mod config;
mod frames;
mod keys;
mod log;
mod mcp;
mod nonces;
mod payload;
mod proof;
mod request;
mod state;
mod stream;
mod token;
mod typed;

use crate::Harness;

/// Some parsers, and what has to hold of them.
#[derive(Clone, Copy)]
pub struct Target {
    /// Also that of its folder in `corpus/`.
    pub name: &'static str,
    /// Sets it up.
    pub harness: fn() -> Harness,
}

/// All of them.
pub const TARGETS: [Target; 16] = [
    Target { name: "a2a", harness: a2a::harness },
    Target { name: "air-trust", harness: air_trust::harness },
    Target { name: "checkpoint", harness: checkpoint::harness },
    Target { name: "config", harness: config::harness },
    Target { name: "frames", harness: frames::harness },
    Target { name: "keys", harness: keys::harness },
    Target { name: "log", harness: log::harness },
    Target { name: "mcp", harness: mcp::harness },
    Target { name: "nonces", harness: nonces::harness },
    Target { name: "payload", harness: payload::harness },
    Target { name: "proof", harness: proof::harness },
    Target { name: "request", harness: request::harness },
    Target { name: "state", harness: state::harness },
    Target { name: "stream", harness: stream::harness },
    Target { name: "token", harness: token::harness },
    Target { name: "typed", harness: typed::harness },
];
