//! The file that says which owner keys a home trusts.

use handseal_core::{Digest, Timestamp, json::Object};
use serde::{Deserialize, Serialize};

use crate::PublicKey;

/// The pinned owners: `{version:1,owners:[{keyId,publicKey,label?,addedAt}]}`.
///
/// Owners that were unpinned stand in a further member, `formerOwners`, so that what they
/// vouched for while they were pinned still verifies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owners {
    version: u32,
    owners: Vec<Owner>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    former_owners: Vec<FormerOwner>,
}

/// One pinned owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Owner {
    /// The id of `public_key`.
    pub key_id: Digest,
    /// The key that may sign the registry.
    pub public_key: PublicKey,
    /// A name for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// When it was pinned.
    #[serde(default)]
    pub added_at: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct FormerOwner {
    public_key: PublicKey,
    unpinned_at: Timestamp,
}

impl Default for Owners {
    fn default() -> Self {
        Self { version: 1, owners: Vec::new(), former_owners: Vec::new() }
    }
}

impl FromIterator<PublicKey> for Owners {
    fn from_iter<I: IntoIterator<Item = PublicKey>>(keys: I) -> Self {
        let mut owners = Self::default();
        for key in keys {
            owners.pin(key, None, Timestamp::default());
        }
        owners
    }
}

impl Owners {
    /// Reads an owners file. A damaged one is an error, never an empty list.
    pub fn from_json(json: &str) -> Result<Self, InvalidOwners> {
        let Object(file): Object<Self> =
            serde_json::from_str(json).map_err(InvalidOwners::Shape)?;
        if file.version != 1 {
            return Err(InvalidOwners::Version(file.version));
        }
        match file.owners.iter().find(|owner| owner.key_id != owner.public_key.id()) {
            Some(owner) => Err(InvalidOwners::KeyId(owner.key_id)),
            None => Ok(file),
        }
    }

    /// The text of the owners file.
    pub fn to_json(&self) -> String {
        crate::json::pretty(self)
    }

    /// The pinned owners, in the order of pinning.
    pub fn pinned(&self) -> &[Owner] {
        &self.owners
    }

    /// The pinned owners' keys.
    pub fn keys(&self) -> Vec<PublicKey> {
        self.owners.iter().map(|owner| owner.public_key).collect()
    }

    /// Whether `key` is pinned.
    pub fn is_pinned(&self, key: PublicKey) -> bool {
        self.owners.iter().any(|owner| owner.public_key == key)
    }

    /// Whether `key`'s word counted at `time`: it is pinned, or was unpinned later.
    pub(crate) fn trusted_at(&self, key: PublicKey, time: Timestamp) -> bool {
        let was_pinned =
            |former: &FormerOwner| former.public_key == key && time <= former.unpinned_at;
        self.is_pinned(key) || self.former_owners.iter().any(was_pinned)
    }

    /// Pins `key`. Returns false if it was pinned already.
    pub fn pin(&mut self, key: PublicKey, label: Option<String>, now: Timestamp) -> bool {
        let new = !self.is_pinned(key);
        if new {
            self.former_owners.retain(|former| former.public_key != key);
            self.owners.push(Owner {
                key_id: key.id(),
                public_key: key,
                label,
                added_at: now.to_string(),
            });
        }
        new
    }

    /// Unpins `key`. Returns false if it was not pinned.
    pub fn unpin(&mut self, key: PublicKey, now: Timestamp) -> bool {
        let pinned = self.is_pinned(key);
        if pinned {
            self.owners.retain(|owner| owner.public_key != key);
            self.former_owners.push(FormerOwner { public_key: key, unpinned_at: now });
        }
        pinned
    }
}

/// Why an owners file cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidOwners {
    /// It is not JSON with the members of an owners file.
    #[error("{0}")]
    Shape(serde_json::Error),
    /// It has a version other than 1.
    #[error("it has version {0}, and this handseal reads version 1")]
    Version(u32),
    /// An owner's id is not the hash of its key.
    #[error("keyId {0} is not the id of the publicKey beside it")]
    KeyId(Digest),
}
