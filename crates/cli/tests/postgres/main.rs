//! Tests against a real PostgreSQL, which fail without one: `cargo xtask postgres`.
#![allow(clippy::unwrap_used, reason = "helpers fail as their tests do")]

#[path = "../cli/support.rs"]
#[allow(dead_code, reason = "another test binary uses the rest")]
mod command;
#[path = "../../../handseal/tests/library"]
#[allow(dead_code, unused_imports, reason = "another test binary uses the rest")]
#[macro_use]
mod library {
    #[macro_use]
    pub(crate) mod stores;
    pub(crate) mod support;
}
#[path = "../../../../xtask/src/postgres.rs"]
mod server;

mod checks;
mod conversations;
mod fleet;
mod keys;
mod moving;
mod outages;
mod proxy;
mod setup;
mod stored;
mod tampering;

use library::{stores, support};

suite!(postgres, |_| fleet::Database::new().store());
