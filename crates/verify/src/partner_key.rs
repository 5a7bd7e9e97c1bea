//! A partner's name and its owner's key, as an auditor writes them.

use std::str::FromStr;

use handseal_core::{InvalidOrgName, OrgName, text};
use handseal_identity::{InvalidKey, PublicKey};

/// What [`Verifier::partner`](crate::Verifier::partner) takes. It is read from `NAME=KEY`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartnerKey {
    /// The organisation.
    pub org: OrgName,
    /// Its owner's public key.
    pub owner: PublicKey,
}

/// Text that is not `NAME=KEY`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidPartnerKey {
    /// One of the two is missing.
    #[error("write NAME=KEY, with the organisation's name and its owner's public key")]
    Shape,
    /// The name is no organisation's.
    #[error(transparent)]
    Name(#[from] InvalidOrgName),
    /// The key is none.
    #[error(transparent)]
    Key(#[from] InvalidKey),
}

impl FromStr for PartnerKey {
    type Err = InvalidPartnerKey;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        let (name, key) = typed.split_once('=').ok_or(InvalidPartnerKey::Shape)?;
        Ok(Self { org: text::trim(name).parse()?, owner: PublicKey::from_pasted(key)? })
    }
}
