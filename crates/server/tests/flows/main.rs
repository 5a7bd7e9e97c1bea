//! Whole conversations. Each test runs twice: in one process, and over loopback sockets.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail as their tests do")]

/// Makes two tests of each function. One that is left out is reported as dead code.
macro_rules! on_both_wires {
    ($($test:ident),+ $(,)?) => {
        mod in_process {
            $(#[test] fn $test() { super::$test(super::Wire::InProcess) })+
        }
        mod over_sockets {
            $(#[test] fn $test() { super::$test(super::Wire::Sockets) })+
        }
    };
}

mod announces;
mod chains;
mod clocks;
mod dishonest;
mod durable;
mod exchanges;
mod following;
mod handoffs;
mod keys;
mod messages;
mod outages;
mod retries;
mod revocations;
mod siblings;
mod spawns;
mod support;
