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

mod config;
mod error;
pub mod handoff;
mod home;
pub mod local_time;
mod location;
mod log_folder;
mod verify;

pub use config::{Config, InvalidConfig};
pub use error::Error;
pub use handseal_audit::{
    ChainKey, Checkpoint, Cosigner, Existed, Finding, Outcome, RecordSet, Report, Severity,
    Standing, Timeline, Vouched, WitnessKey, Witnessed,
};
pub use handseal_core::{
    AgentId, Clock, Code, Digest, ManualClock, OrgName, SessionKey, Sessions, SystemClock,
    Timestamp,
};
pub use handseal_flow as flow;
pub use handseal_gateway::{
    Attachment, Caller, Delivery, Disposition, Draft, Mode, Reason, Request, Settings, Verdict,
};
pub use handseal_identity::{
    Bundle, BundleFault, Envelope, InvalidCode, JoinCode, Owners, PublicKey, Registry, SignError,
    Signer, SigningKey,
};
pub use handseal_ledger::{
    AppEvent, Checker, Error as LedgerError, EventSession, Events, Evidence, Filter, Imported,
    Keys, Partners, Pruned, StreamError, Tail, VerdictOutput, Witness, WitnessProblem,
};
pub use handseal_payload::clean;
pub use handseal_policy::{Party, Policy, Rule};
pub use handseal_signers::{
    DEFAULT_TIMEOUT as DEFAULT_SIGNER_TIMEOUT, InvalidSigner, OutsideSigner,
};
pub use handseal_store as store;
pub use handseal_verify::{
    InvalidPartnerKey, InvalidQuorum, Observer, PartnerKey, PayloadMatch, PayloadMatches,
    PayloadSearch, Quorum, Seen, SeenLine, SignedContent, Unreadable, Verifier,
};
pub use home::{
    Home, HomeOptions,
    access::Access,
    agent::Agent,
    approve::Approval,
    at_once::ReadyAgent,
    doctor::Diagnosis,
    join::Joining,
    joined::GatewayAddress,
    keys::{
        Added,
        import::Recovered,
        list::{KeyInfo, KeyState},
    },
    partners::{PartnerInfo, PartnerState},
    publish::Published,
    signers::SignerStatus,
};
pub use location::Location;
pub use log_folder::LogFolder;
pub use verify::{verify_path, verify_paths, verify_proofs};

/// The less common parts of a request and its verdict.
pub mod gateway {
    pub use handseal_gateway::{Malformed, Reasons, Refusal, Reviewed, Unsendable};
}

/// What a host needs in order to keep keys itself.
pub mod identity {
    pub use handseal_identity::{Fact, Keyring, Signature, Statement, random};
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

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct RustPage;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/signers.md")]
struct SignersPage;
