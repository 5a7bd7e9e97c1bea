//! Whatever holds a private key: this process, or a service that can fail.

use crate::{PublicKey, Signature, SigningKey};

/// Signs with one Ed25519 key, wherever that is kept.
pub trait Signer: Send + Sync {
    /// The key's public half.
    fn public(&self) -> PublicKey;

    /// Signs `message` as it is, with pure Ed25519. This may block.
    fn sign(&self, message: &[u8]) -> Result<Signature, SignError>;

    /// The key, if it is in this process, and so can sign under a lock without holding anyone up.
    #[doc(hidden)]
    fn in_memory(&self) -> Option<&SigningKey> {
        None
    }
}

impl Signer for SigningKey {
    fn public(&self) -> PublicKey {
        self.public()
    }

    fn sign(&self, message: &[u8]) -> Result<Signature, SignError> {
        Ok(self.sign(message))
    }

    fn in_memory(&self) -> Option<&SigningKey> {
        Some(self)
    }
}

/// Why a [`Signer`] gave no signature. The text is shown to callers, so it must hold no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the signer failed: {0}")]
pub struct SignError(pub String);
