//! Ed25519 keys for agents, the registry in which an owner vouches for them, and the envelope
//! that signs one message.
//!
//! Trust runs one way: pinned owner, [`Registry`], [`Keyring`], [`Verified`] envelope. Each step
//! is a type that only the check before it can make. The crate does no I/O and is handed the time.
//!
//! ```
//! use std::time::Duration;
//! use handseal_core::Timestamp;
//! use handseal_identity::{Claims, Envelope, Keyring, Nonce, Registry, SigningKey, payload_hash};
//!
//! let (owner, key) = (SigningKey::generate()?, SigningKey::generate()?);
//! let (sender, now) = ("researcher".parse()?, Timestamp(1_790_000_000_000));
//! let registry = Registry::sign([(&sender, key.public())], &owner, now);
//!
//! let payload = payload_hash("hello", None);
//! let recipient = "agent:writer:main".to_owned();
//! let nonce = Nonce::random()?;
//! let claims = Claims { sender, sender_session: None, recipient, nonce, timestamp: now, payload };
//! let envelope = Envelope::sign(claims, &key)?;
//!
//! let verified = envelope.verify(&Keyring::new(&registry))?;
//! verified.check_delivery(payload, &["agent:writer:main"], now, Duration::from_secs(300))?;
//! assert_eq!(verified.claims().sender.as_str(), "researcher");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod agent_keys;
mod binding;
mod bundle;
mod crypto;
mod entries;
mod envelope;
mod excerpt;
mod fault;
mod history;
mod join_code;
mod json;
mod key;
mod key_file;
mod keyring;
mod lineage;
mod owners;
mod packed;
mod partner;
mod registry;
mod registry_tree;
mod retired;
mod signer;
mod statement;
mod statements;
mod takeover;
mod trusted;
mod validity;
mod weak;

pub use binding::{Binding, Link};
pub use bundle::{Bundle, BundleKeys, EndedKey, Renewal};
pub use crypto::{Hasher, NoRandomness, random, sha256, sha256_stream};
pub use entries::Entry;
pub use envelope::{Claims, Envelope, Nonce, Unsigned, Verified, payload_hash};
#[doc(hidden)]
pub use excerpt::Excerpts;
pub use fault::{BundleFault, Fault, PartnerFault, RegistryFault, Takeover};
pub use history::{History, RegistryChange};
pub use join_code::{InvalidCode, JoinCode};
pub use key::{InvalidKey, PublicKey, Signature, SigningKey};
pub use key_file::InvalidKeyFile;
pub use keyring::Keyring;
pub use lineage::Lineage;
pub use owners::{InvalidOwners, Owner, Owners};
#[doc(hidden)]
pub use packed::PackedKeys;
pub use partner::{Partner, PartnerChange, PartnerSource, PartnerUpdate, scoped_key_id};
pub use registry::{Registry, SignedRegistry};
#[doc(hidden)]
pub use retired::RetiredKeys;
pub use signer::{SignError, Signer};
pub use statement::{Fact, Statement};
pub use statements::Statements;
pub use trusted::TrustedKeys;
#[doc(hidden)]
pub use validity::{Batch, Remembered, Rule};
