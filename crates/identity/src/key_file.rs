//! The key file: `{version:1,deviceId,publicKeyPem,privateKeyPem,createdAtMs}`.
//!
//! The private key is PKCS#8 version 1, because Node and OpenSSL 3.0 refuse the version 2 that
//! ring writes.

use handseal_core::{Digest, Timestamp};
use pem_rfc7468::LineEnding;
use ring::signature::Ed25519KeyPair;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{NoRandomness, PublicKey, SigningKey, random};

const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct KeyFile {
    version: u32,
    device_id: Digest,
    public_key_pem: String,
    private_key_pem: Zeroizing<String>,
    #[serde(skip_deserializing)]
    created_at_ms: u64,
}

impl SigningKey {
    /// A new key, and the text of the key file that holds it.
    pub fn new_file(now: Timestamp) -> Result<(Self, Zeroizing<String>), NoRandomness> {
        let seed = Zeroizing::new(random()?);
        Ok((Self::from_seed(&seed), Self::file_for_seed(&seed, now)))
    }

    /// The text of a key file for the key with this seed.
    #[doc(hidden)]
    pub fn file_for_seed(seed: &[u8; 32], created: Timestamp) -> Zeroizing<String> {
        let public = Self::from_seed(seed).public();
        let private = Zeroizing::new([PKCS8_PREFIX, seed].concat());
        Zeroizing::new(crate::json::pretty(&KeyFile {
            version: 1,
            device_id: public.id(),
            public_key_pem: public.to_pem(),
            private_key_pem: Zeroizing::new(pem("PRIVATE KEY", &private)),
            created_at_ms: created.0,
        }))
    }

    /// Reads a key file. Its private key, public key and id must agree.
    pub fn from_file(text: &str) -> Result<Self, InvalidKeyFile> {
        // serde's own message could quote the private key.
        let file: KeyFile = serde_json::from_str(text)
            .map_err(|error| InvalidKeyFile::Shape { line: error.line() })?;
        if file.version != 1 {
            return Err(InvalidKeyFile::Version(file.version));
        }
        let private = der(&file.private_key_pem).ok_or(InvalidKeyFile::PrivateKey)?;
        let pair = Ed25519KeyPair::from_pkcs8_maybe_unchecked(&private);
        let key = Self::from_pair(pair.map_err(|_| InvalidKeyFile::PrivateKey)?);
        let agrees = der(&file.public_key_pem).is_some_and(|der| *der == spki(key.public()))
            && file.device_id == key.public().id();
        if agrees { Ok(key) } else { Err(InvalidKeyFile::Mismatch) }
    }
}

impl PublicKey {
    /// What comes before the 32 bytes in a SubjectPublicKeyInfo.
    #[doc(hidden)]
    pub const SPKI_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

    /// As a key file has it, and as OpenSSL reads it.
    pub fn to_pem(self) -> String {
        pem("PUBLIC KEY", &spki(self))
    }
}

fn spki(key: PublicKey) -> Vec<u8> {
    [PublicKey::SPKI_PREFIX, &key.0].concat()
}

fn pem(label: &str, der: &[u8]) -> String {
    pem_rfc7468::encode_string(label, LineEnding::LF, der).expect("the label is valid")
}

fn der(pem: &str) -> Option<Zeroizing<Vec<u8>>> {
    pem_rfc7468::decode_vec(pem.trim().as_bytes()).ok().map(|(_, der)| Zeroizing::new(der))
}

/// Why a key file cannot be used. No variant holds any of the file's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidKeyFile {
    /// It is not JSON with a key file's members.
    #[error("it is not a key file (see line {line})")]
    Shape {
        /// Where reading stopped.
        line: usize,
    },
    /// It has a version other than 1.
    #[error("it has version {0}, and this handseal reads private keys of version 1")]
    Version(u32),
    /// `privateKeyPem` is not an Ed25519 key.
    #[error("privateKeyPem is not an Ed25519 key in PKCS#8")]
    PrivateKey,
    /// The other members describe another key.
    #[error("publicKeyPem or deviceId does not belong to the private key")]
    Mismatch,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(seed: u8) -> serde_json::Value {
        serde_json::from_str(&SigningKey::file_for_seed(&[seed; 32], Timestamp(0))).unwrap()
    }

    fn load(file: &serde_json::Value) -> Result<PublicKey, InvalidKeyFile> {
        SigningKey::from_file(&file.to_string()).map(|key| key.public())
    }

    #[test]
    fn a_key_survives_its_file_even_with_crlf_in_the_pem() {
        let mut file = file(1);
        file["privateKeyPem"] =
            (file["privateKeyPem"].as_str().unwrap().replace('\n', "\r\n") + "\n").into();
        assert_eq!(load(&file), Ok(SigningKey::from_seed(&[1; 32]).public()));
    }

    #[test]
    fn members_of_another_key_are_refused() {
        for member in ["publicKeyPem", "deviceId", "privateKeyPem"] {
            let mut mixed = file(1);
            mixed[member] = file(2)[member].clone();
            assert_eq!(load(&mixed), Err(InvalidKeyFile::Mismatch), "{member}");
        }
    }

    #[test]
    fn an_error_never_quotes_the_private_key() {
        let mut file = file(1);
        file["version"] = file["privateKeyPem"].clone();
        assert_eq!(load(&file), Err(InvalidKeyFile::Shape { line: 1 }));
    }
}
