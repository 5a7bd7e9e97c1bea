use handseal_identity::{Owners, PublicKey, SigningKey};

use super::{Home, layout::read_key};
use crate::Error;

impl Home {
    /// The pinned owners or, while there are none, the local owner key.
    pub fn owners(&self) -> Result<Owners, Error> {
        self.files.layout.read_anchors()
    }

    /// The public half of the owner key in this home, if it has one.
    pub fn local_owner(&self) -> Result<Option<PublicKey>, Error> {
        Ok(read_key(&self.files.layout.owner_key())?.map(|key| key.public()))
    }

    pub(crate) fn owner_key(&self) -> Result<SigningKey, Error> {
        read_key(&self.files.layout.owner_key())?.ok_or_else(|| self.not_owner())
    }

    /// Trusts `key` to sign the registry, beside the owners trusted so far. Returns false if it
    /// was pinned already.
    pub fn pin_owner(&self, key: PublicKey, label: Option<String>) -> Result<bool, Error> {
        let change = self.change_keys()?;
        let (mut owners, now) = (self.files.layout.read_owners()?, change.writer.now());
        // The first pin ends the fallback to the local key, which must not orphan its registry.
        let in_use = self.registry().ok().flatten().map(|registry| registry.signer());
        if let Some(signer) = in_use.filter(|signer| *signer != key) {
            owners.pin(signer, None, now);
        }
        let pinned = owners.pin(key, label, now);
        self.save_owners(&owners)?;
        change.commit().map(|()| pinned)
    }

    /// Stops trusting `key`. What it vouched for until now still verifies in this home.
    ///
    /// If it signed the registry, the local owner key signs that anew; with no such key here,
    /// messages are rejected until another owner's registry is imported.
    pub fn unpin_owner(&self, key: PublicKey) -> Result<(), Error> {
        let change = self.change_keys()?;
        let (mut owners, now) = (self.files.layout.read_owners()?, change.writer.now());
        if !owners.unpin(key, now) {
            return Err(Error::NotPinned(key));
        } else if owners.pinned().is_empty() && self.local_owner()? == Some(key) {
            return Err(Error::LastOwner);
        }
        if let Some(orphaned) =
            change.registry().ok().flatten().filter(|registry| registry.signer() == key)
        {
            match change.owner_key()?.filter(|local| local.public() != key) {
                Some(local) => change.save(&orphaned.with([], &local, now))?,
                None => tracing::warn!(
                    "that owner signed the registry: messages are rejected until `handseal keys import` brings another"
                ),
            }
        }
        self.save_owners(&owners)?;
        change.commit()
    }

    fn save_owners(&self, owners: &Owners) -> Result<(), Error> {
        Ok(handseal_fs::replace(&self.files.layout.owners(), owners.to_json().as_bytes())?)
    }
}
