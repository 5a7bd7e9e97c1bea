//! Hashes content, so that a record can name it without holding it.

use std::io::{self, Read};

use handseal_core::Digest;
use handseal_identity::{sha256, sha256_stream};

/// A task or a result, as its SHA-256. Any bytes will do, and none is changed or kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Payload(pub Digest);

impl Payload {
    /// Hashes a stream of any length, in constant memory.
    pub fn read(stream: impl Read) -> io::Result<Self> {
        sha256_stream(stream).map(Self)
    }
}

impl<T: AsRef<[u8]>> From<T> for Payload {
    fn from(bytes: T) -> Self {
        Self(sha256(bytes.as_ref()))
    }
}
