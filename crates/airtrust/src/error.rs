//! What stops a verification before it has a result.

use std::path::PathBuf;

/// Why a store could not be verified. What is wrong with its records is a finding instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is something else.
    #[error("{} is not an air-trust store: {reason}", path.display())]
    NotAStore {
        /// The file.
        path: PathBuf,
        /// What it lacks.
        reason: &'static str,
    },
    /// The database is damaged, or a writer keeps it locked.
    #[error("cannot read the store {}: {cause}", path.display())]
    Database {
        /// The file.
        path: PathBuf,
        /// What SQLite said.
        cause: String,
    },
    /// Neither of the places where air-trust keeps its chain key has one.
    #[error("no chain key: AIR_TRUST_KEY is not set, and there is no ~/.air-trust/signing.key")]
    NoKey,
    /// The file of the chain key holds only whitespace.
    #[error("the key file {} is empty", .0.display())]
    EmptyKey(PathBuf),
    /// A file could not be read.
    #[error(transparent)]
    File(#[from] handseal_fs::Error),
}
