//! The encryption of what a gateway stores and relays.

use handseal_identity::{NoRandomness, random};
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce},
    hkdf::{HKDF_SHA256, Salt},
};
use zeroize::Zeroizing;

const SALT_BYTES: usize = 24;

/// Encrypts what a gateway leaves in its store, which is the only message text that handseal keeps.
///
/// A value is a random salt and ChaCha20-Poly1305 under the key that HKDF makes from it. Each key
/// is used once, so the nonce is fixed and there is no limit on the number of values.
pub(super) struct Cipher(pub(super) Zeroizing<[u8; 32]>);

impl Cipher {
    /// What the key is derived from the chain key for.
    pub(super) const PURPOSE: &str = "gateway state";

    /// The result opens only under the same `name`.
    pub(super) fn seal(&self, name: &str, mut bytes: Vec<u8>) -> Result<Vec<u8>, NoRandomness> {
        let salt = random::<SALT_BYTES>()?;
        let sealed = self.key(&salt).seal_in_place_append_tag(nonce(), Aad::from(name), &mut bytes);
        sealed.expect("no value comes near the cipher's limit of 256 GiB");
        bytes.extend_from_slice(&salt);
        Ok(bytes)
    }

    pub(super) fn open(&self, name: &str, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        let salt = bytes.split_off(bytes.len().checked_sub(SALT_BYTES)?);
        let len = self.key(&salt).open_in_place(nonce(), Aad::from(name), &mut bytes).ok()?.len();
        bytes.truncate(len);
        Some(bytes)
    }

    fn key(&self, salt: &[u8]) -> LessSafeKey {
        let secret = Salt::new(HKDF_SHA256, salt).extract(&*self.0);
        LessSafeKey::new(
            secret.expand(&[], &CHACHA20_POLY1305).expect("one key is within HKDF's limit").into(),
        )
    }
}

fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}
