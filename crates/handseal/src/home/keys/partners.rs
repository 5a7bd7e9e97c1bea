//! The owner's word on partners: adding one, and removing one.

use handseal_core::OrgName;
use handseal_flow::BundleUrl;
use handseal_identity::{Fact, PartnerFault, PublicKey, Signer, Statement};

use super::{
    change::{KeyChange, sound},
    org::after,
};
use crate::{Error, Home, LedgerError};

impl Home {
    /// Trusts `owner` to say which keys the agents of `org` have, and nothing else. Get that key by
    /// another route than the bundle. No agent is reachable until a rule names it.
    ///
    /// For a partner that is there, this replaces its key and, if one is given, its URL.
    pub fn add_partner(
        &self,
        org: &OrgName,
        owner: PublicKey,
        url: Option<&BundleUrl>,
    ) -> Result<(), Error> {
        let owner = sound(owner)?;
        self.sign_change(|change| {
            let keys = change.writer.keys_in_force();
            if keys.org().ok_or(Error::NoOrg)? == org || keys.owners.is_pinned(owner) {
                return Err(Error::PartnerIsOwn);
            }
            let (signer, known) =
                (change.owner_key()?.ok_or_else(|| self.not_owner())?, change.writer.partner(org)?);
            let url = url.map(BundleUrl::to_string).or_else(|| Some(known.as_ref()?.url()?.into()));
            let (last, said) =
                (known.as_ref().map(|it| it.statement()), Fact::Partner(org.clone(), url.clone()));
            if last.is_some_and(|last| {
                (last.fact(), last.key(), last.owner()) == (&said, owner, signer.public())
            }) {
                return change.commit();
            }
            let at = after(
                last.filter(|last| keys.owners.is_pinned(last.owner())),
                change.signing_time(),
            );
            change.commit_partners(&[Statement::partner_added(
                org.clone(),
                owner,
                url,
                at,
                &signer,
            )?])
        })
    }

    /// Refuses a partner's agents from now on. What they have signed stays evidence.
    pub fn remove_partner(&self, org: &OrgName) -> Result<(), Error> {
        self.sign_change(|change| {
            let signer = change.owner_key()?.ok_or_else(|| self.not_owner())?;
            let known = change
                .writer
                .partner(org)?
                .ok_or_else(|| LedgerError::from(PartnerFault::Unknown(org.to_string())))?;
            if known.is_removed() {
                return change.commit();
            }
            let last = Some(known.statement())
                .filter(|last| change.writer.keys_in_force().owners.is_pinned(last.owner()));
            let at = after(last, change.signing_time());
            change.commit_partners(&[Statement::partner_removed(
                org.clone(),
                known.statement().key(),
                at,
                &signer,
            )?])
        })
    }

    /// Removes a partner that a replaced owner added elsewhere, and this home has never had.
    pub(in crate::home) fn disown_partner(&self, added: &Statement) -> Result<(), Error> {
        let Some(org) = added.partner() else { return Ok(()) };
        self.sign_change(|change| {
            let signer = change.owner_key()?.ok_or_else(|| self.not_owner())?;
            let removal = Statement::partner_removed(
                org.clone(),
                added.key(),
                change.signing_time(),
                &signer,
            )?;
            change.commit_partners(&[removal])
        })
    }

    /// Signs again what earlier owners said, since a home takes only a current owner's word.
    pub(super) fn restate_partners(&self, change: KeyChange<'_>) -> Result<(), Error> {
        let (signer, keys) =
            (change.owner_key()?.ok_or_else(|| self.not_owner())?, change.writer.keys_in_force());
        let earlier = keys
            .partners
            .all()
            .flatten()
            .filter(|it| !keys.owners.is_pinned(it.statement().owner()));
        let restated =
            earlier.map(|it| it.statement().restated(&signer)).collect::<Result<Vec<_>, _>>()?;
        change.commit_partners(&restated)
    }
}
