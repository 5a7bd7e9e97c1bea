//! Signed handoffs: who gave which task to whom, whether both meant the same task, and whose
//! result came back.
//!
//! ```text
//! request ─┬─ ack ── result (done or failed) ── accept
//!          └─ decline              cancel: any time before a result
//! ```
//!
//! Each [`Record`] names the hash of the one that it answers, so a result commits both agents to
//! one exchange without their being online together. One set of rules admits a record when it is
//! written ([`Handoff`]) and when a log is verified ([`Pass`]). The crate does no I/O.
//!
//! ```
//! use handseal_core::Timestamp;
//! use handseal_handoff::{Handoff, Next, Opening, Payload, Record, Reply, Violation};
//! use handseal_identity::SigningKey;
//!
//! let (researcher, writer) = ("researcher".parse()?, "writer".parse()?);
//! let (key, now) = (SigningKey::generate()?, Timestamp(1_790_000_000_000));
//! let opening = Opening::new(writer, Payload::from("Summarise the notes"));
//! let Next::New(body) = opening.prepare(&researcher, None, None, now)? else { unreachable!() };
//! let token = body.sign(&key).token();
//!
//! // At the other end:
//! let handoff = Handoff::open(Record::from_token(&token)?)?;
//! let other_task = Reply::Ack(Payload::from("Delete the notes"));
//! let refused = handoff.prepare(&"writer".parse()?, other_task, now);
//! assert!(matches!(refused, Err(handseal_handoff::Error::Violation(Violation::Payload { .. }))));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod body;
mod carry;
mod error;
mod family;
mod handoff;
mod id;
mod kind;
mod listing;
mod logged;
mod opening;
mod pass;
mod payload;
#[doc(hidden)]
pub mod proof;
mod record;
mod revocations;
mod revoked;
mod rules;
mod signers;
mod state;
mod summary;
mod tool;

pub use body::{Body, Remark, Status, Step, Terms};
pub use carry::Carry;
pub use error::{Error, Violation};
pub use family::{Family, Reader, ScannedSteps, Steps};
pub use handoff::{Handoff, Next, Reply};
pub use id::HandoffId;
pub use kind::Kind;
pub use listing::Listing;
pub use logged::Logged;
pub use opening::{Deadline, Opening};
pub use pass::{Earlier, Pass};
pub use payload::Payload;
pub use record::Record;
pub use revocations::Revoked;
pub use revoked::{RevokedStep, mark_descendants};
pub use state::State;
pub use summary::Summary;
pub use tool::ToolName;
