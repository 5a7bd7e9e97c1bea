//! A tamper-evident log format: JSON lines, each bound to the one before by a hash and to a
//! secret key by an HMAC. A Merkle [`tree`] over the same lines, and a signed [`Checkpoint`] of its
//! root, convince someone who has only a public key.
//!
//! The crate turns events into lines and checks lines. Where the lines are kept is up to you.
//!
//! ```
//! use handseal_audit::{ChainKey, Event, Head, Record};
//! use handseal_core::Timestamp;
//!
//! let key = ChainKey::new(&[7; 32]);
//! let event = Event { identity: Some("ops"), ..Event::new("deploy", &()) };
//! let line = Head::default().append(&key, Timestamp(0), &event)?;
//! assert_eq!(Record::parse(&line)?.action, "deploy");
//! assert!(key.wrote(&line));
//!
//! let edited = String::from_utf8(line)?.replace("ops", "dev");
//! assert!(!key.wrote(edited.as_bytes()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod carry;
mod chain;
mod checkpoint;
mod completeness;
mod earlier;
#[doc(hidden)]
pub mod files;
mod filter;
mod finding;
mod gap;
mod integrity;
mod key;
mod log;
mod record;
mod record_set;
pub mod records;
mod report;
pub mod tree;
mod witness;
mod witnessed;

pub use carry::{Carry, KNOWN_RULES};
pub use chain::{Head, Unwritable, leaf_hash};
pub use checkpoint::{Checkpoint, InvalidCheckpoint};
pub use completeness::{Completeness, Phase};
pub use earlier::Earlier;
pub use filter::{Filter, Matcher, find_record};
pub use finding::{Finding, Severity};
pub use gap::{Excerpt, Gap, numbered};
pub use integrity::{Break, ChainLink, Integrity};
pub use key::{ChainKey, InvalidChainKey};
pub use log::{Lines, Log, LogLine, StoreError, is_torn};
pub use record::{Event, InSession, MAX_RECORD_BYTES, Malformed, Outcome, Record};
pub use record_set::RecordSet;
pub use report::{
    CompletenessPass, EventCounts, Evidence, HandoffsPass, IntegrityPass, MessagesPass, Report,
    Standing, Vouched,
};
pub use tree::Tree;
pub use witness::{
    FalseCosignature, InvalidWitnessKey, MAX_WITNESSES, WITNESS_CLOCK_TOLERANCE, WitnessKey,
    log_vkey,
};
pub use witnessed::{Cosigner, Existed, Timeline, Witnessed};
