//! Signed messages between AI agents, with a log that shows what was decided.
//!
//! A [`Home`] is a folder of keys, config and log. An [`Agent`] signs; the home checks, logs its
//! decision, and only then gives a [`Verdict`].
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! let home = handseal::Home::init("state", ["researcher", "writer"])?;
//! let request = home.agent("researcher")?.sign("writer", "See the notes.")?;
//!
//! let verdict = home.check(request.clone());
//! assert!(verdict.signer().is_some_and(|agent| agent == "researcher"));
//! assert!(verdict.delivery().is_some_and(|delivery| delivery.is_wrapped()));
//!
//! assert_eq!(home.check(request).reasons()[0].code(), "replay");
//! assert!(home.verify()?.is_clean());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A host with its own config and transport builds a [`Checker`] from [`Settings`], [`Keys`] and
//! a [`Store`](store::Store), with no home.
//!
//! Calls block until the disk has answered; from async code, use `spawn_blocking`. Warnings go to
//! the `tracing` subscriber, if there is one.

mod checker;
mod config;
mod error;
mod events;
pub mod flow;
pub mod handoff;
mod home;
mod index;
mod ledger;
mod proof;
mod source;
pub mod store;
mod tail;
mod verify;

pub use checker::{Checker, StreamError};
pub use config::{Config, InvalidConfig};
pub use error::Error;
pub use events::{AppEvent, EventSession};
pub use handseal_audit::{self as audit, ChainKey, Checkpoint, Finding, Outcome, Report, Severity};
pub use handseal_core::{
    AgentId, Clock, Digest, ManualClock, SessionKey, Sessions, SystemClock, Timestamp, text,
};
pub use handseal_gateway::{
    self as gateway, Attachment, Caller, Delivery, Disposition, Draft, Mode, Reason, Request,
    Settings, Verdict,
};
pub use handseal_identity::{self as identity, Owners, PublicKey, Registry, SigningKey};
pub use handseal_policy::Policy;
pub use home::{Added, Agent, Diagnosis, Home, HomeOptions, KeyInfo, KeyState, Recovered};
pub use source::Keys;
pub use tail::{Filter, Tail};
pub use verify::{Dispute, Mention, Observer, Seen, Settlement, Verifier};

/// Locks a mutex whose holder may have panicked. Each one guards state that is replaced whole, or
/// that catches up from the log.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct PackageReadme;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/handoffs.md")]
struct HandoffsPage;
