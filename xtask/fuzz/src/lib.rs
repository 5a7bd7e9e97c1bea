//! The fuzz targets, which libFuzzer and the tests share. See `docs/testing.md`.
#![allow(clippy::unwrap_used, reason = "a panic is how a target reports a finding")]

mod corpus;
mod fixtures;
mod gateway;
mod mutate;
mod properties;
mod targets;

pub use corpus::{FINDING, corpus};
pub use mutate::mutation;
pub use properties::{Harness, on_text, only_signed};
pub use targets::{TARGETS, Target};
