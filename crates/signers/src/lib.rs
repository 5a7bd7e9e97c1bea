//! Ed25519 keys outside the process.
//!
//! An [`OutsideSigner`] is opened from a reference, or wraps a host's own
//! [`Signer`](handseal_identity::Signer). Either way it has a time-out, and verifies each signature
//! before it hands it on.
//!
//! | Reference | Signs with |
//! | --- | --- |
//! | `ssh-agent:FILE.pub` | The agent at `SSH_AUTH_SOCK` |
//! | `pkcs11:object=LABEL?module-path=FILE&pin-source=FILE` | A token or HSM, with the feature `pkcs11` |
//! | `exec:COMMAND` | `COMMAND public-key` prints the key, and `COMMAND sign` signs standard input |
//!
//! ```
//! use handseal_identity::{Signer, SigningKey};
//! use handseal_signers::{DEFAULT_TIMEOUT, OutsideSigner};
//!
//! // The key stands in for a client of a key service.
//! let signer = OutsideSigner::host(SigningKey::generate()?, DEFAULT_TIMEOUT)?;
//! assert!(signer.public().verifies(b"example", &signer.sign(b"example")?));
//! assert!(OutsideSigner::open("vault:writer", DEFAULT_TIMEOUT).is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod calls;
mod exec;
mod file;
mod forms;
mod paths;
mod pkcs11;
mod reference;
mod shared;
mod signer;
mod ssh_agent;

pub use reference::InvalidSigner;
pub use signer::{DEFAULT_TIMEOUT, OutsideSigner};
