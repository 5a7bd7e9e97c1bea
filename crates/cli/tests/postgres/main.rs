//! Tests against a real PostgreSQL, which fail without one: `cargo xtask postgres`.
#![allow(clippy::unwrap_used, reason = "helpers fail as their tests do")]

#[path = "../cli/any_store.rs"]
mod any_store;
#[path = "../cli/support.rs"]
#[allow(dead_code, reason = "another test binary uses the rest")]
mod command;
#[path = "../../../handseal/tests/library"]
#[allow(dead_code, unused_imports, reason = "another test binary uses the rest")]
#[macro_use]
mod library {
    #[macro_use]
    pub(crate) mod stores;
    #[macro_use]
    pub(crate) mod clocks;
    pub(crate) mod support;
    pub(crate) mod unsupported;
}
#[path = "../../../../xtask/src/postgres.rs"]
mod server;

mod certificates;
mod checks;
mod conversations;
mod deployment;
mod exactly_once;
mod fleet;
mod joining;
mod keys;
mod libpq;
mod load;
mod locks;
mod moving;
mod outages;
mod partners;
mod pgbouncer;
mod proxy;
mod prune;
mod questions;
mod revoked;
mod rollback;
mod setup;
mod stored;
mod takeover;
mod tampering;
mod tested_store;

use library::{clocks, stores, support};

suite!(postgres, |_| fleet::Database::new().store());
clock_suite!(postgres_clocks, |_| fleet::Database::new().store());
