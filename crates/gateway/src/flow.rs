//! Whole conversations: sends that wait, replies, spawns, announces and peer chat.
//!
//! [`Board`] is the gateway's side, as a state machine: it is told what happened and when, and
//! says what to check, log, store and send. [`compose`] is the agent's side. [`frame`] is what
//! passes between them, in one process or over a socket.

mod board;
pub mod compose;
pub mod frame;
mod handshake;
mod incoming;
mod note;
mod refusal;
mod settings;

pub use board::{Board, Census, Connection, Effects, Job};
pub use handshake::{Challenge, Denied, Peer, Role};
pub use incoming::{Incoming, NotAFrame};
pub use note::Note;
pub use refusal::Refusal;
pub use settings::{Flows, Overflow, QueueMode, Sandbox};

/// The whole of a reply that ends the ping-pong.
pub const REPLY_SKIP: &str = "REPLY_SKIP";
/// The whole of an answer to an announce that is not to be passed on.
pub const ANNOUNCE_SKIP: &str = "ANNOUNCE_SKIP";
