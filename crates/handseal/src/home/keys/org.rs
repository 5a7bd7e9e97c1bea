//! Our organisation's name, and the bundle in which partners learn its keys.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use handseal_core::{OrgName, Timestamp, lock};
use handseal_identity::{Bundle, BundleKeys, Fact, PublicKey, Signer, Statement};
use handseal_ledger::{KeySource, KeysInForce};

use super::change::KeyChange;
use crate::{Error, Home, LedgerError, home::layout::ensure_key};

/// Anybody may ask for a published bundle, so one is issued at most this often.
const REISSUE: Duration = Duration::from_secs(1);

impl Home {
    /// The organisation's name, if its owner has given it one.
    pub fn org(&self) -> Result<Option<OrgName>, Error> {
        // Where homes share a store, it may be in the log alone.
        let known = self.checker.keys_in_force().org().cloned();
        if known.is_some() || !self.store().is_shared() {
            return Ok(known);
        }
        Ok(self.checker.ledger().read_keys_in_force()?.org().cloned())
    }

    /// Names the organisation. The name is in all that partners sign, so it can be changed only
    /// while there is none.
    pub fn name_org(&self, name: &OrgName) -> Result<(), Error> {
        self.sign_change(|change| {
            let keys = change.writer.keys_in_force();
            match keys.org() {
                Some(old)
                    if old != name
                        && keys.partners.all().any(|it| !it.is_ok_and(|it| it.is_removed())) =>
                {
                    Err(Error::OrgHasPartners(old.clone()))
                }
                _ => self.state_org(change, name, None, false),
            }
        })
    }

    /// Names the one endorsed log key that may renew the bundle: that of the home which publishes it.
    pub fn name_renewer(&self, key: PublicKey) -> Result<(), Error> {
        self.sign_change(|change| {
            let keys = change.writer.keys_in_force();
            let name = keys.org().ok_or(Error::NoOrg)?.clone();
            if !keys.log_keys.contains(&key) {
                return Err(Error::RenewerUnendorsed(key));
            }
            self.state_org(change, &name, Some(key), false)
        })
    }

    /// Makes a change that the owner signs, and then has the owner sign the keys for partners.
    pub(super) fn change_signed_keys<T>(
        &self,
        change: impl Fn(KeyChange<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let changed = self.sign_change(change)?;
        self.restate_org().map_err(|cause| Error::NotRestated(cause.into())).map(|()| changed)
    }

    /// Brings the statement that partners are given up to date, if its owner is here.
    pub(in crate::home) fn restate_org(&self) -> Result<(), Error> {
        self.restate_org_after(false)
    }

    /// After a restore it is signed again in any case, since partners may hold a later one.
    pub(super) fn restate_org_after(&self, was_restored: bool) -> Result<(), Error> {
        let keys = self.checker.keys_in_force();
        let (Some(name), Some(last)) = (keys.org(), keys.org_statement()) else { return Ok(()) };
        let Some(local) = self.local_owner()?.filter(|key| keys.owners.is_pinned(*key)) else {
            return Ok(());
        };
        let is_replaced = !keys.owners.is_pinned(last.owner());
        // Partners have pinned one owner, and would refuse another's bundle.
        if signed_keys(&keys).is_some() && !was_restored || last.owner() != local && !is_replaced {
            return Ok(());
        }
        if is_replaced {
            self.sign_change(|change| self.restate_partners(change))?;
        }
        self.sign_change(|change| self.state_org(change, name, None, was_restored))
    }

    fn state_org(
        &self,
        mut change: KeyChange<'_>,
        name: &OrgName,
        renewer: Option<PublicKey>,
        even_if_same: bool,
    ) -> Result<(), Error> {
        let owner = change.owner_key()?.ok_or_else(|| self.not_owner())?;
        let (keys, now) = (change.writer.keys_in_force().clone(), change.signing_time());
        let last = keys.org_statement();
        let renewer =
            match renewer.or(last.map(Statement::key).filter(|key| keys.log_keys.contains(key))) {
                Some(key) => key,
                None => ensure_key(&change.layout.log_key(), now)?.public(),
            };
        let hash = keys.keyring.clone()?.bundle_keys(owner.public(), &keys.statements).hash();
        let mut new = Vec::new();
        if !keys.log_keys.contains(&renewer) {
            new.push(Statement::log_key(renewer, now, &owner)?);
        }
        let said = (&Fact::Org(name.clone(), hash), renewer, owner.public());
        if even_if_same || last.is_none_or(|last| (last.fact(), last.key(), last.owner()) != said) {
            let at = after(last.filter(|last| keys.owners.is_pinned(last.owner())), now);
            new.push(Statement::org(name.clone(), hash, renewer, at, &owner)?);
        }
        change.state(new)?;
        change.commit()
    }

    /// The organisation's bundle, renewed for `life`. It shows every agent's name, and no secret.
    ///
    /// This takes the log key that the owner has named, and not the owner key.
    pub fn bundle(&self, life: Duration) -> Result<Bundle, Error> {
        self.checker.ledger().read_keys_in_force()?;
        self.restate_org()?;
        self.renew_bundle(life)
    }

    fn renew_bundle(&self, life: Duration) -> Result<Bundle, Error> {
        // It would vouch for keys that it no longer trusts itself.
        self.files.check_expiry()?;
        let keys = self.checker.ledger().read_keys_in_force()?;
        keys.keyring.clone()?.org().ok_or(Error::NoOrg)?;
        let (statement, signed) = signed_keys(&keys).ok_or(Error::BundleBehind)?;
        let own = self.files.log_key(false)?;
        let Some(renewer) = own.as_ref().filter(|key| key.public() == statement.key()) else {
            return Err(Error::NotRenewer(self.log_key()?));
        };
        Ok(Bundle::issue(statement.clone(), signed, renewer, self.checker.now(), life)
            .map_err(LedgerError::from)?)
    }

    /// What a server calls for the text of the bundle. It never calls the owner's signer.
    pub fn publisher(
        &self,
        life: Duration,
    ) -> impl Fn() -> Result<String, Error> + Send + Sync + use<> {
        let (home, last) =
            (self.clone(), Mutex::<Option<(Arc<KeysInForce>, Instant, String)>>::default());
        move || {
            let (last, keys) = (&mut *lock(&last), home.checker.keys_in_force());
            let kept =
                last.take().filter(|(of, at, _)| Arc::ptr_eq(of, &keys) && at.elapsed() < REISSUE);
            let issue =
                || Ok::<_, Error>((keys, Instant::now(), home.renew_bundle(life)?.to_json()));
            Ok(last.insert(kept.map_or_else(issue, Ok)?).2.clone())
        }
    }
}

/// A current owner's statement for partners, if it is about the keys in force, and those keys.
pub(in crate::home) fn signed_keys(keys: &KeysInForce) -> Option<(&Statement, BundleKeys)> {
    let last = keys.org_statement().filter(|last| {
        keys.owners.is_pinned(last.owner()) && keys.log_keys.contains(&last.key())
    })?;
    let in_force = keys.keyring.as_ref().ok()?.bundle_keys(last.owner(), &keys.statements);
    matches!(last.fact(), Fact::Org(_, hash) if *hash == in_force.hash())
        .then_some((last, in_force))
}

/// A date after that of `last`, whatever the clock says, so that the two have an order.
pub(super) fn after(last: Option<&Statement>, now: Timestamp) -> Timestamp {
    last.map_or(now, |last| now.max(last.at().after(Duration::from_millis(1))))
}
