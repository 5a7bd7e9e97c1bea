//! What a verifier was told before it read anything.

use handseal_audit::{ChainKey, Checkpoint};
use handseal_core::Timestamp;
use handseal_identity::{Owners, PublicKey, Statement};

/// What a log is held against.
pub(crate) struct VerifyOptions {
    pub(crate) owners: Owners,
    /// False if `owners` is only the key that lies beside the log, which its keeper could have made.
    pub(crate) are_pinned: bool,
    pub(crate) chain_key: Option<ChainKey>,
    /// Statements that bear on records before them: successions and backdated revocations.
    pub(crate) known_statements: Vec<Statement>,
    pub(crate) kept: Vec<Checkpoint>,
    pub(crate) new_since: Option<u64>,
    pub(crate) now: Timestamp,
}

impl VerifyOptions {
    pub(crate) fn pinned(&self) -> Vec<PublicKey> {
        if self.are_pinned { self.owners.keys() } else { Vec::new() }
    }
}
