//! Verifies the SQLite stores of air-trust 0.5 to 0.7, without Python and without writing to them.
//!
//! ```
//! use handseal_airtrust::Verifier;
//!
//! # let folder = std::path::Path::new("../../fixtures/air-trust/impersonation");
//! let verifier = Verifier::new("fixture-chain-key").keys(folder.join("keys"));
//! let report = verifier.verify(&folder.join("events.db"))?.report;
//! assert!(report.integrity.valid);
//! assert!(report.findings().any(|finding| finding.issue == "key_mismatch"));
//! # Ok::<(), handseal_airtrust::Error>(())
//! ```

mod claim;
mod error;
mod handoffs;
mod json;
mod keys;
mod record;
mod store;
mod verification;
mod verifier;

pub use error::Error;
pub use keys::{default_key, default_keys_folder, read_key_file};
pub use verification::Verification;
pub use verifier::Verifier;
// For the fuzz targets.
#[doc(hidden)]
pub use {claim::Claim, json::Document};
