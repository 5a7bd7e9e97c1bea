//! Hash values and their text form. The hashing is done elsewhere.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A SHA-256 value, written as 64 lowercase hex digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// The first 16 hex digits, for people.
    pub fn short(&self) -> String {
        base16ct::lower::encode_string(&self.0[..8])
    }

    fn with_hex<T>(&self, then: impl FnOnce(&str) -> T) -> T {
        then(base16ct::lower::encode_str(&self.0, &mut [0; 64]).expect("32 bytes fill 64 digits"))
    }
}

impl FromStr for Digest {
    type Err = InvalidDigest;

    fn from_str(digits: &str) -> Result<Self, InvalidDigest> {
        // One spelling only, since these digits are signed.
        let mut buffer = [0; 32];
        let bytes = base16ct::lower::decode(digits, &mut buffer).map_err(|_| InvalidDigest)?;
        bytes.try_into().map(Self).map_err(|_| InvalidDigest)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_hex(|digits| f.pad(digits))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.with_hex(|digits| serializer.serialize_str(digits))
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::json::parsed(deserializer)
    }
}

/// Text that is not a digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected 64 lowercase hex digits")]
pub struct InvalidDigest;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_has_one_spelling() {
        let digest = Digest([0xab; 32]);
        assert_eq!(digest.to_string().parse(), Ok(digest));
        assert_eq!("AB".repeat(32).parse::<Digest>(), Err(InvalidDigest));
        assert_eq!("ab".repeat(31).parse::<Digest>(), Err(InvalidDigest));
    }
}
