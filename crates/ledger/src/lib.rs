//! Writes the log: checked messages, handoffs and events, and the evidence that comes of them.
//!
//! A [`Checker`] is the way in. It takes typed settings, keys and a store, and needs no home.
//!
//! ```
//! use handseal_core::{Clock, SystemClock};
//! use handseal_gateway::Settings;
//! use handseal_identity::{Registry, SigningKey, Statement, random};
//! use handseal_ledger::{AppEvent, Checker, Keys};
//!
//! let (owner, log_key, now) = (SigningKey::generate()?, SigningKey::generate()?, SystemClock.now());
//! let endorsement = Statement::log_key(log_key.public(), now, &owner)?;
//! let registry = Registry::sign([], &owner, now).to_json_with(&[endorsement]);
//! let keys = Keys::new(&[owner.public().0], &registry, &random()?)?.with_log_key(log_key);
//! let checker = Checker::new(Settings::default(), keys, handseal_store::MemoryStore::default())?;
//!
//! let position = checker.events().append(AppEvent::new("deploy"), &"version 7")?;
//! assert_eq!(checker.evidence().checkpoint()?.size(), position + 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cache;
mod checker;
mod error;
mod events;
mod evidence;
mod handoffs;
mod index;
mod keys;
mod ledger;
mod migrate;
mod nonces;
mod partners;
mod position;
mod proof;
mod prune;
mod read_ahead;
mod recovery;
mod summary;
mod tail;
mod watermark;
mod witnesses;
mod writer;

// For the fuzz targets.
#[doc(hidden)]
pub use checker::json_values;
pub use checker::{Checker, output::VerdictOutput};
pub use error::{Error, StreamError};
pub use events::{AppEvent, EventCounter, EventSession, Events};
pub use evidence::Evidence;
pub use handoffs::{FollowUp, Handoffs};
pub use handseal_audit::Filter;
pub use handseal_handoff::Family;
pub use keys::{
    KeysInForce,
    source::{ConfiguredKeys, KeySource, Keys},
};
pub use partners::{Imported, Partners, logged::LoggedPartners};
pub use prune::Pruned;
pub use tail::Tail;
pub use witnesses::{
    transport::WitnessTransport,
    witness::{Witness, WitnessProblem},
};
// What a home needs in order to change keys and repair a log. These are outside semver.
#[doc(hidden)]
pub use {
    checker::group_commit::Queue as GroupCommit,
    ledger::Ledger,
    nonces::NONCE_FILE,
    writer::{Committed, Writer},
};
