//! Whole conversations: sends that wait, replies, spawns, announces and peer chat.
//!
//! [`Conversations`] is the gateway's side, as a state machine: it is told what happened and when,
//! and says what to check, log, store and send. [`protocol`] is what passes between a gateway and
//! its clients. Users reach both through `handseal-flow`, so this module is outside semver.

mod conversations;
pub mod protocol;

pub use conversations::{
    Connection, Conversations, Effects, Gauges, Job,
    note::Note,
    spent::Logged,
    stored::{Unreadable, is_readable},
};
