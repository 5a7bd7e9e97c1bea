//! The chain key, its file, and the MAC that it puts on each line.

use handseal_core::Digest;
use ring::hmac;
use zeroize::Zeroizing;

const MAC_START: &[u8] = b",\"mac\":\"";
const MAC_END: &[u8] = b"\"}";
pub(crate) const MAC_BYTES: usize = MAC_START.len() + 64 + MAC_END.len();

/// The secret under which a log's lines are authenticated. It has no `Debug`.
#[derive(Clone)]
pub struct ChainKey(hmac::Key);

impl ChainKey {
    /// The key with these 32 random bytes.
    pub fn new(secret: &[u8; 32]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    /// Reads a key file: the 32 bytes as hex, with any white space around them.
    pub fn from_file(text: &str) -> Result<Self, InvalidChainKey> {
        let mut buffer = Zeroizing::new([0; 32]);
        let secret =
            base16ct::mixed::decode(text.trim(), &mut *buffer).map_err(|_| InvalidChainKey)?;
        secret.try_into().map(Self::new).map_err(|_| InvalidChainKey)
    }

    /// The text of a key file for these bytes.
    pub fn file_for(secret: &[u8; 32]) -> Zeroizing<String> {
        Zeroizing::new(format!("{}\n", Digest(*secret)))
    }

    /// A key for authenticating something other than the log, such as a cache.
    pub fn derive(&self, purpose: &str) -> Self {
        Self::new(&self.derive_secret(purpose))
    }

    /// Secret bytes for another purpose, which tell nothing about this key.
    pub fn derive_secret(&self, purpose: &str) -> Zeroizing<[u8; 32]> {
        // No line starts with a zero byte, so no MAC in a log is a derived key.
        Zeroizing::new(self.mac(&[b"\0", purpose.as_bytes()].concat()).0)
    }

    /// Ends a JSON object, given without its closing brace, with a `mac` over all of `bytes`.
    pub fn seal(&self, bytes: &mut Vec<u8>) {
        let mac = self.mac(bytes).to_string();
        [MAC_START, mac.as_bytes(), MAC_END].iter().for_each(|part| bytes.extend_from_slice(part));
    }

    /// The bytes that were given to [`seal`](Self::seal), if this key sealed them.
    pub fn unseal(&self, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        self.wrote(&bytes).then(|| {
            bytes.truncate(bytes.len() - MAC_BYTES);
            bytes
        })
    }

    /// Whether `bytes` end as [`seal`](Self::seal) would end them under this key.
    pub fn wrote(&self, bytes: &[u8]) -> bool {
        split_mac(bytes)
            .is_some_and(|(covered, mac)| hmac::verify(&self.0, covered, &mac.0).is_ok())
    }

    fn mac(&self, bytes: &[u8]) -> Digest {
        Digest(hmac::sign(&self.0, bytes).as_ref().try_into().expect("HMAC-SHA256 is 32 bytes"))
    }
}

pub(crate) fn split_mac(bytes: &[u8]) -> Option<(&[u8], Digest)> {
    let (covered, end) = bytes.split_at(bytes.len().checked_sub(MAC_BYTES)?);
    let digits = end.strip_prefix(MAC_START)?.strip_suffix(MAC_END)?;
    Some((covered, str::from_utf8(digits).ok()?.parse().ok()?))
}

/// Text that is not a chain key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a chain key is 64 hex digits")]
pub struct InvalidChainKey;
