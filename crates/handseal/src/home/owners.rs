use handseal_identity::{Owners, PublicKey, SigningKey, Statement};

use super::{
    Home,
    layout::{ensure_key, read_key, successor_of},
};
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
        let in_use = change.registry().ok().flatten().map(|registry| registry.signer());
        if let Some(signer) = in_use.filter(|signer| *signer != key) {
            owners.pin(signer, None, now);
        }
        let pinned = owners.pin(key, label, now);
        change.save_owners(&owners)?;
        change.commit().map(|()| pinned)
    }

    /// Stops trusting `key`. What it vouched for until now still verifies in this home.
    ///
    /// If it signed the registry, the local owner key signs that anew; with no such key here,
    /// messages are rejected until another owner's registry is imported.
    pub fn unpin_owner(&self, key: PublicKey) -> Result<(), Error> {
        let mut change = self.change_keys()?;
        let (mut owners, now) = (self.files.layout.read_owners()?, change.writer.now());
        if !owners.unpin(key, now) {
            return Err(Error::NotPinned(key));
        } else if owners.pinned().is_empty() && self.local_owner()? == Some(key) {
            return Err(Error::LastOwner);
        }
        let orphaned = change.registry().ok().flatten().filter(|registry| registry.signer() == key);
        match (change.owner_key()?.filter(|local| local.public() != key), orphaned) {
            (Some(local), orphaned) => {
                change.state(change.restated(key, &local))?;
                orphaned
                    .map(|registry| change.save_registry(&registry.with([], &local, now)))
                    .transpose()?;
            }
            (None, Some(_)) => tracing::warn!(
                "that owner signed the registry: messages are rejected until `handseal keys import` brings another"
            ),
            (None, None) => {}
        }
        change.save_owners(&owners)?;
        change.commit()
    }

    /// Replaces the local owner key with a new one, and returns that.
    ///
    /// Both sign the succession, so either public key verifies the whole log. Other homes follow
    /// when they import the keys. The old private key is gone afterwards.
    pub fn rotate_owner(&self) -> Result<PublicKey, Error> {
        let mut change = self.change_keys()?;
        let (registry, path, now) =
            (change.registry()?, change.layout.owner_key(), change.writer.now());
        let old = change.owner_key()?.ok_or_else(|| self.not_owner())?;
        let (next, mut owners) =
            (ensure_key(&successor_of(&path), now)?, change.layout.read_anchors()?);
        owners.pin(next.public(), None, now);
        change.save_owners(&owners)?;
        change.state(
            [Statement::succession(&old, &next, now)]
                .into_iter()
                .chain(change.restated(old.public(), &next)),
        )?;
        registry
            .map(|registry| change.save_registry(&registry.with([], &next, now)))
            .transpose()?;
        owners.unpin(old.public(), now);
        change.save_owners(&owners)?;
        handseal_fs::move_file(&successor_of(&path), &path)?;
        change.commit().map(|()| next.public())
    }
}
