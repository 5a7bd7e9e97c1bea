//! The verifier on whole stores.

mod fixtures;
