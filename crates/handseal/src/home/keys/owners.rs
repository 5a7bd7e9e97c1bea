//! Pinning, unpinning and replacing owners.

use handseal_identity::{Fact, Lineage, Owners, PublicKey, Signer, Statement};
use handseal_ledger::KeySource;

use super::change::{KeyChange, sound};
use crate::{
    Error, Home,
    home::layout::{read_key, read_wanted_key, successor_of},
};

impl Home {
    /// The pinned owners or, while there are none, the local owner key.
    pub fn owners(&self) -> Result<Owners, Error> {
        Ok(self.files.layout.read_anchors()?)
    }

    /// The public half of the owner key in this home, if it has one.
    pub fn local_owner(&self) -> Result<Option<PublicKey>, Error> {
        Ok(read_key(&self.files.layout.owner_key())?.map(|key| key.public()))
    }

    /// Trusts `key` to sign the registry, beside the owners trusted so far. Returns false if it
    /// was pinned already.
    pub fn pin_owner(&self, key: PublicKey, label: Option<String>) -> Result<bool, Error> {
        let (key, change) = (sound(key)?, self.change_keys()?);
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
        self.change_signed_keys(|change| self.unpin_in(change, key))
    }

    fn unpin_in(&self, mut change: KeyChange<'_>, key: PublicKey) -> Result<(), Error> {
        let (mut owners, now) = (self.files.layout.read_owners()?, change.writer.now());
        if !owners.unpin(key, now.max(change.writer.latest())) {
            return Err(Error::NotPinned(key));
        } else if owners.pinned().is_empty() && self.local_owner()? == Some(key) {
            return Err(Error::LastOwner);
        }
        let orphaned = change.registry().ok().flatten().filter(|registry| registry.signer() == key);
        match (change.owner_key()?.filter(|local| local.public() != key), orphaned) {
            (Some(local), orphaned) => {
                let adopted = orphaned.map(|it| it.with([], &local, change.signing_time()));
                let adopted = adopted.transpose()?;
                change.state(change.restated(key, &local)?)?;
                if let Some(registry) = adopted {
                    change.save_registry(&registry)?;
                }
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
    ///
    /// This home's log key is replaced too: whoever stole the one probably has the other, and the
    /// two could write a log that the new owner appears to vouch for. Other log keys are endorsed
    /// again, except for `dropped_log_keys`. Witnesses have to be told of the new log key.
    pub fn rotate_owner(&self, dropped_log_keys: &[PublicKey]) -> Result<PublicKey, Error> {
        let rotate = |change: KeyChange<'_>| self.rotate_owner_in(change, dropped_log_keys, false);
        let owner = self.change_signed_keys(rotate)?;
        if self.witnesses().is_ok_and(|all| !all.is_empty())
            && let Ok(vkey) = self.vkey()
        {
            tracing::warn!(
                "the log key was replaced, so no witness cosigns until its operator has enrolled the vkey {vkey}. `owners rotate --keep-log-key` avoids this"
            );
        }
        Ok(owner)
    }

    /// The same, but the new owner endorses this home's log key again, so that witnesses go on
    /// cosigning. That is for a planned change, and not for one after a theft.
    pub fn rotate_owner_keeping_log_key(
        &self,
        dropped_log_keys: &[PublicKey],
    ) -> Result<PublicKey, Error> {
        self.change_signed_keys(|change| self.rotate_owner_in(change, dropped_log_keys, true))
    }

    fn rotate_owner_in(
        &self,
        mut change: KeyChange<'_>,
        dropped_log_keys: &[PublicKey],
        keeps_log_key: bool,
    ) -> Result<PublicKey, Error> {
        let (registry, layout, now) = (change.registry()?, change.layout, change.signing_time());
        let old = change.old_owner_key()?.ok_or_else(|| self.not_owner())?;
        let is_endorsed = |key: &&PublicKey| change.writer.keys_in_force().log_keys.contains(key);
        if let Some(unknown) = dropped_log_keys.iter().find(|key| !is_endorsed(key)) {
            return Err(Error::NotALogKey(*unknown));
        }
        let old_log_key = self.files.log_key(false)?.map(|key| key.public());
        let kept = old_log_key.filter(|_| keeps_log_key);
        if let Some(key) = kept.filter(|key| dropped_log_keys.contains(key)) {
            return Err(Error::KeptLogKey(key));
        }
        let paths = [layout.owner_key(), layout.log_key()];
        let (next, mut owners) =
            (change.plan_key(&successor_of(&paths[0]))?, layout.read_anchors()?);
        let log_key = match kept {
            Some(kept) => kept,
            None => change.plan_key(&successor_of(&paths[1]))?.public(),
        };
        check_successor(&change, old.public(), next.public())?;

        let mut restated = change.restated(old.public(), &next)?;
        restated.retain(|said| {
            let is_dropped =
                dropped_log_keys.contains(&said.key()) || old_log_key == Some(said.key());
            !(is_dropped && *said.fact() == Fact::LogKey)
        });
        let new =
            [Statement::succession(&old, &next, now)?, Statement::log_key(log_key, now, &next)?];
        let registry = registry.map(|registry| registry.with([], &next, now)).transpose()?;

        // What is not signed is dated as it is written.
        let now = change.writer.now();
        owners.pin(next.public(), None, now);
        change.save_owners(&owners)?;
        change.state(new.into_iter().chain(restated))?;
        if let Some(registry) = registry {
            change.save_registry(&registry)?;
        }
        // A rotation that was interrupted may have left an earlier key pinned too.
        let lineage = Lineage::after(owners.clone(), change.statements(), now);
        for replaced in owners.keys().into_iter().filter(|key| !lineage.is_current(*key)) {
            owners.unpin(replaced, now);
        }
        change.save_owners(&owners)?;
        for (path, key) in paths.iter().zip([next.public(), log_key]) {
            read_wanted_key(path, |local| local.public() == key)?;
        }
        change.commit().map(|()| next.public())
    }
}

/// A signer's key, unlike one that is made here, may have a past.
fn check_successor(change: &KeyChange<'_>, old: PublicKey, next: PublicKey) -> Result<(), Error> {
    let was_owner = |said: &Statement| *said.fact() == Fact::Successor && said.owner() == next;
    if next == old {
        return Err(Error::SameKey);
    } else if change.statements().iter().any(was_owner) || change.keyring()?.is_spent(next) {
        return Err(Error::KeySpent);
    }
    change.check_unused(next)
}
