//! Lets a key outside the process sign a change of keys while no lock is held.
//!
//! The change is worked out under the locks, with a blank for each signature that is missing, and
//! stops before its first write. The locks are let go, the signer is asked, and the change is worked
//! out again from the start. If it comes to the same bytes, it now has all its signatures.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use handseal_core::lock;
use handseal_identity::{PublicKey, SignError, Signature, Signer};

use crate::home::key::Key;

/// The signatures of one change. Clones share them.
#[derive(Clone, Default)]
pub(super) struct Signatures(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    made: HashMap<(PublicKey, Vec<u8>), Signature>,
    missing: Vec<(Key, Vec<u8>)>,
}

impl Signatures {
    /// `key` as a change may use it under the locks.
    pub(super) fn of(&self, key: Key) -> LockedKey {
        LockedKey { key, signatures: self.clone() }
    }

    /// Whether something has been given a blank, and so must not be written.
    pub(super) fn are_missing(&self) -> bool {
        !lock(&self.0).missing.is_empty()
    }

    /// Calls the signers, so no lock of the home's may be held.
    pub(super) fn fetch(&self) -> Result<(), SignError> {
        let State { made, missing } = &mut *lock(&self.0);
        for (key, message) in missing.drain(..) {
            let signature = key.sign(&message)?;
            made.insert((key.public(), message), signature);
        }
        Ok(())
    }
}

/// A key that never waits.
pub(super) struct LockedKey {
    key: Key,
    signatures: Signatures,
}

impl LockedKey {
    pub(super) fn is_in_memory(&self) -> bool {
        self.key.in_memory().is_some()
    }
}

impl Signer for LockedKey {
    fn public(&self) -> PublicKey {
        self.key.public()
    }

    fn sign(&self, message: &[u8]) -> Result<Signature, SignError> {
        if let Some(key) = self.key.in_memory() {
            return Ok(key.sign(message));
        }
        let State { made, missing } = &mut *lock(&self.signatures.0);
        Ok(made.get(&(self.public(), message.into())).copied().unwrap_or_else(|| {
            missing.push((self.key.clone(), message.into()));
            Signature([0; 64])
        }))
    }
}
