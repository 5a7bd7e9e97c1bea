//! Tests that need other programs, and fail without them: `cargo xtask outside`.
#![allow(clippy::unwrap_used, reason = "helpers fail as their tests do")]

mod air_trust;
mod mcp;
mod node;
mod node_client;
mod report;
#[path = "../cli/support.rs"]
#[allow(dead_code, reason = "the other test binary uses the rest")]
mod support;
