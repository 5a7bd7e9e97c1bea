//! Tests of the proxy, line by line.
#![allow(clippy::unwrap_used, reason = "helpers fail as their tests do")]

mod calls;
mod guards;
mod support;
mod tasks;
mod two_ends;
