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

mod cipher;
mod client;
mod gateway;
mod hub;
mod lead;
mod line;
mod link;
mod relay;
mod stats;
mod worker;

pub use client::{Client, Message, Task};
pub use gateway::Gateway;
pub use handseal_gateway::flow::{
    ANNOUNCE_SKIP, Census, Flows, Overflow, QueueMode, REPLY_SKIP, Sandbox,
    frame::{Answer, Assignment, Cause, Status, Step},
};
pub use link::{Closed, Link};
pub use stats::Stats;
pub use worker::{Reply, Responder, Run, Serving};

/// One direction of a connection. Dropping it closes the connection.
pub trait Sink: Send + Sync {
    /// Passes on one frame. This must not block: a peer that cannot keep up is to be cut off.
    fn send(&self, frame: String);
}

/// A client's way to a gateway.
pub trait Transport: Send + Sync {
    /// The name by which the client knows the gateway, to which its proof of identity is bound.
    fn host(&self) -> &str;

    /// Opens a connection. Frames from the gateway go to `inbox`, which is dropped when it ends.
    fn open(&self, inbox: Box<dyn Sink>) -> std::io::Result<Box<dyn Sink>>;
}
