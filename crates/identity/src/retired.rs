//! The retirements that count in a running process: those of its log, and those that it is given.

use handseal_core::{Digest, Timestamp};

use crate::{Lineage, PublicKey, Statement, Statements};

/// Looks retirements up as they are needed.
#[derive(Clone, Debug)]
pub struct RetiredKeys {
    /// Whose word counts.
    pub lineage: Lineage,
    /// These hold while their owner is trusted at all.
    pub logged: Statements,
    /// These hold only on the word of a pinned owner that has no successor.
    pub configured: Statements,
}

impl RetiredKeys {
    /// Those that count and are yet to be logged.
    pub fn unlogged(&self) -> Vec<&Statement> {
        self.configured.retirements(|owner| self.may_add(owner), &self.logged)
    }

    /// All that count. The first call checks each one's signature.
    pub fn all(&self) -> Vec<&Statement> {
        let logged =
            self.logged.retirements(|owner| self.is_trusted(owner), &Statements::default());
        [logged, self.unlogged()].concat()
    }

    /// The keys that are said to be retired. No signature is checked, so decide nothing by them.
    pub fn claimed(&self) -> impl Iterator<Item = PublicKey> {
        let logged = self.logged.retirements.unchecked();
        let configured = self.configured.retirements.unchecked();
        (logged.filter(|(_, (.., owner, _))| self.is_trusted(*owner)))
            .chain(configured.filter(|(_, (.., owner, _))| self.may_add(*owner)))
            .map(|(_, (_, key, ..))| key)
    }

    pub(crate) fn of(&self, key_id: Digest) -> impl Iterator<Item = &Statement> {
        let logged = self.logged.retirements_of(key_id).filter(|it| self.is_trusted(it.owner()));
        logged.chain(self.configured.retirements_of(key_id).filter(|it| self.may_add(it.owner())))
    }

    fn is_trusted(&self, owner: PublicKey) -> bool {
        self.lineage.was_trusted_at(owner, Timestamp(u64::MAX))
    }

    fn may_add(&self, owner: PublicKey) -> bool {
        self.lineage.is_pinned(owner) && self.lineage.is_current(owner)
    }
}
