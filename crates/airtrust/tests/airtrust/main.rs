//! The verifier on whole stores.
#![allow(clippy::unwrap_used, reason = "helpers fail as their tests do")]

mod files;
mod fixtures;
mod handoffs;
mod integrity;
mod support;
