//! The decision on a message between agents, and what a sender does first. No I/O.
//!
//! A request goes through three types. An [`Inspection`] holds the work that needs no shared
//! state, and can be made in parallel. Under the store's lock it becomes a [`Decision`]. Only once
//! the decision's event is logged does it become a [`Verdict`], the one way to a [`Delivery`].
//!
//! ```
//! use std::sync::Arc;
//! use handseal_core::Timestamp;
//! use handseal_gateway::{Caller, Draft, Inspection, Settings};
//! use handseal_identity::{Keyring, Registry, SigningKey};
//! use handseal_policy::Policy;
//! use handseal_replay::{Batch, Guard};
//!
//! let settings = Arc::new(Settings { policy: Policy::default().allow(["*"]), ..Settings::default() });
//! let (from, to) = (settings.sessions.typed("researcher")?, settings.sessions.typed("writer")?);
//! let (owner, key, now) = (SigningKey::generate()?, SigningKey::generate()?, Timestamp(1));
//! let keys = Keyring::new(&Registry::sign([(from.agent(), key.public())], &owner, now));
//!
//! let request = Draft::new(to, "hello").review(from, &settings)?.sign(&key, now)?;
//!
//! let guard = Guard::default();
//! let inspection = Inspection::new(request, Caller::Agent, settings, Some(&keys));
//! let decision = inspection.decide(Ok(&keys), &mut Batch::new(&guard, now), now);
//! // A host logs `decision.entry()` and stores the batch here.
//! let verdict = decision.logged();
//! assert!(verdict.delivery().is_some_and(|delivery| delivery.message().contains("hello")));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod decision;
mod delivery;
mod entry;
#[doc(hidden)]
pub mod flow;
mod inspection;
mod outbound;
mod passed;
mod reason;
mod request;
mod settings;
mod verdict;

pub use decision::{Decision, nonce_use};
pub use delivery::Delivery;
pub use entry::Entry;
pub use handseal_audit::records::message::{Mode, Step};
pub use inspection::{Caller, Inspection};
pub use outbound::{Draft, Reviewed, Sender, Unsendable};
pub use reason::{Reason, Reasons, malformed::Malformed, refusal::Refusal};
pub use request::{Attachment, Request, wire::MAX_DEPTH};
pub use settings::{Flows, InvalidSettings, Overflow, QueueMode, Sandbox, Settings};
pub use verdict::{Disposition, Verdict};
