//! Conversations between agents, with every hop signed, checked and logged.
//!
//! A [`Gateway`] carries them, and needs no agent's private key. Each agent has a [`Client`] and,
//! to be reachable, a [`Responder`]. Here both sides are in one process; the `handseal-server`
//! crate puts a WebSocket between them, and nothing else changes.
//!
//! ```
//! use handseal::flow::{Client, Gateway, Run, Status};
//!
//! # let folder = tempfile::tempdir()?;
//! let home = handseal::Home::init(folder.path(), ["researcher", "writer"])?;
//! let gateway = Gateway::start(&home)?;
//! let writer = Client::new(home.agent("writer")?, gateway.clone());
//! let _serving = writer.serve(|run: &Run| Ok(Some(format!("I read {} bytes.", run.message.len()))))?;
//!
//! let answer = Client::new(home.agent("researcher")?, gateway).send("writer", "See the notes.")?;
//! assert_eq!((answer.status, answer.verified), (Status::Ok, Some(true)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backoff;
mod client;
mod error;
mod fetch;
mod gateway;
mod host;
mod transport;

pub use backoff::Backoff;
pub use client::{
    Client, Message, Task,
    run::{Reply, Responder, Run},
    sync::Polling,
    worker::Serving,
};
pub use error::Error;
pub use fetch::{BUNDLE_PATH, BundleUrl, Fetch, Fetched, WitnessUrl};
// For a home's `recover`.
pub use gateway::{
    Gateway,
    connection::{Closed, ServerConnection},
    stats::Stats,
};
pub use handseal_gateway::{
    Flows, Overflow, QueueMode, Sandbox, Step,
    flow::{
        Gauges,
        protocol::frame::{ANNOUNCE_SKIP, Answer, Assignment, Cause, REPLY_SKIP, Status},
    },
};
pub use handseal_ledger::{Witness, WitnessProblem, WitnessTransport};
pub use host::{AgentCredentials, Credentials, Follower, Host, KeyFiles};
pub use transport::{Sink, Transport};
#[doc(hidden)]
pub use {
    client::record::bar_restored_records,
    client::sync::sync,
    fetch::{bare_host, is_loopback},
    gateway::repair::drop_unreadable_state,
};
