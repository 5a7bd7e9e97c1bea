//! Verifies a whole log, or the proof of one handoff, on the word of an owner's public key.
//!
//! The crate is handed the lines and the time. Without its default feature `parallel` it uses no
//! file, clock or thread, and builds for WebAssembly.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let home = handseal::Home::init(folder.path(), ["researcher", "writer"])?;
//! # let request = home.agent("researcher")?.request("writer", "Summarise")?;
//! # let (proof, owners, now) = (home.prove(request.id())?, home.owners()?, request.body().time);
//! let report = handseal_verify::Verifier::new(owners, now).verify_proof(&proof)?;
//! assert!(report.integrity.valid && report.handoffs.handoffs_open == 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod causes;
mod checkpoints;
mod comparison;
mod cuts;
mod earlier;
mod events;
mod input;
mod integrity;
mod keys;
mod lone_record;
mod messages;
mod observer;
mod options;
mod parsed_line;
mod partner_key;
mod partners;
mod parts;
mod passes;
mod payload_search;
mod proof;
mod quorum;
mod rules;
mod unreadable;
mod verifier;
mod witnesses;

pub use input::{Input, InputError};
pub use observer::{Observer, Seen, SeenLine};
pub use partner_key::{InvalidPartnerKey, PartnerKey};
pub use payload_search::{PayloadMatch, PayloadMatches, PayloadSearch, SignedContent};
pub use quorum::{InvalidQuorum, Quorum};
pub use unreadable::Unreadable;
pub use verifier::Verifier;
