//! The witnesses that an auditor trusts, and how many of them must have cosigned.

use std::collections::BTreeSet;

use handseal_audit::WitnessKey;

/// Witnesses, and the number of them that has to cosign. Keys with one public key count once.
#[derive(Clone, Debug)]
pub struct Quorum {
    pub(crate) keys: Vec<WitnessKey>,
    pub(crate) needed: usize,
}

impl Quorum {
    /// Asks for `needed` of these witnesses or, with `None`, for all.
    pub fn new(keys: Vec<WitnessKey>, needed: Option<usize>) -> Result<Self, InvalidQuorum> {
        let witnesses = BTreeSet::from_iter(keys.iter().map(WitnessKey::public)).len();
        match needed.unwrap_or(witnesses) {
            needed if (1..=witnesses).contains(&needed) => Ok(Self { keys, needed }),
            needed => Err(InvalidQuorum { needed, witnesses }),
        }
    }
}

/// A quorum that anything would meet, or nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the quorum is {needed}, and must be from 1 to the number of witnesses with different public keys, which is {witnesses}"
)]
pub struct InvalidQuorum {
    needed: usize,
    witnesses: usize,
}
