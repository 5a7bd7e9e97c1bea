//! Ed25519 keys and signatures, and their text forms.

use std::{fmt, str::FromStr, sync::Arc};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use handseal_core::{Digest, json};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use zeroize::Zeroizing;

use crate::{NoRandomness, random, sha256};

/// An Ed25519 private key. It has no `Debug`, so that it cannot end up in a log. Clones share
/// the secret.
#[derive(Clone)]
pub struct SigningKey {
    pair: Arc<Ed25519KeyPair>,
    public: PublicKey,
}

impl SigningKey {
    /// A new key that lives in memory only. To keep one, use [`new_file`](Self::new_file).
    pub fn generate() -> Result<Self, NoRandomness> {
        Ok(Self::from_seed(&Zeroizing::new(random()?)))
    }

    /// The key with this 32-byte seed.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self::from_pair(Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are a seed"))
    }

    pub(crate) fn from_pair(pair: Ed25519KeyPair) -> Self {
        let public = pair.public_key().as_ref().try_into().expect("a public key is 32 bytes");
        Self { pair: pair.into(), public: PublicKey(public) }
    }

    /// The public half.
    pub fn public(&self) -> PublicKey {
        self.public
    }

    /// Signs `message`, which must start with a domain string of its own.
    pub fn sign(&self, message: &[u8]) -> Signature {
        Signature(self.pair.sign(message).as_ref().try_into().expect("a signature is 64 bytes"))
    }
}

/// An Ed25519 public key, written as unpadded base64url.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PublicKey(pub [u8; 32]);

impl PublicKey {
    /// Reads a key as people paste it: perhaps with white space around it, or base64's padding.
    pub fn from_pasted(pasted: &str) -> Result<Self, InvalidKey> {
        handseal_core::text::trim(pasted).trim_end_matches('=').parse()
    }

    /// The key id: SHA-256 of the 32 bytes.
    pub fn id(&self) -> Digest {
        sha256(&self.0)
    }

    /// Whether this key signed `message`. A [weak](Self::is_weak) key signs nothing.
    pub fn verifies(&self, message: &[u8], signature: &Signature) -> bool {
        !self.is_weak()
            && UnparsedPublicKey::new(&ED25519, &self.0).verify(message, &signature.0).is_ok()
    }
}

/// An Ed25519 signature, written as unpadded base64url.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Signature(pub [u8; 64]);

macro_rules! base64url_text {
    ($name:ident, $expected:literal) => {
        impl FromStr for $name {
            type Err = InvalidKey;

            fn from_str(text: &str) -> Result<Self, InvalidKey> {
                let bytes =
                    URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
                bytes.map(Self).ok_or(InvalidKey($expected))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&URL_SAFE_NO_PAD.encode(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                json::parsed(deserializer)
            }
        }
    };
}

base64url_text!(
    PublicKey,
    "a public key: 43 characters of base64url, as `handseal keys public` prints"
);
base64url_text!(Signature, "a signature: 86 characters of base64url");

/// Text that is not a public key or a signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {0}")]
pub struct InvalidKey(&'static str);
