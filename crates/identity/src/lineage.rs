//! How trust passes from one owner key to the next.

use std::collections::{HashMap, HashSet};

use handseal_core::Timestamp;

use crate::{Fact, Owners, PublicKey, Statement};

/// The trusted owners, and the keys that succession links them to.
///
/// Say that owner A was succeeded by B. Whoever trusts A also trusts B, and B's successors. Whoever
/// trusts B trusts A too, but only for what was logged before the succession. So whoever steals A
/// afterwards can neither sign anything new nor name another successor.
#[derive(Clone, Debug)]
pub struct Lineage {
    owners: Owners,
    ancestors: HashSet<PublicKey>,
    heirs: HashSet<PublicKey>,
    /// The successor of each key that was replaced.
    successors: HashMap<PublicKey, PublicKey>,
}

impl Lineage {
    /// The lineage before any succession has happened. `known` are those that are to come.
    pub fn new(owners: Owners, known: &[Statement]) -> Self {
        let (mut ancestors, mut unexplored) = (HashSet::new(), owners.keys());
        while let Some(later) = unexplored.pop() {
            let to_later =
                known.iter().filter(|said| *said.fact() == Fact::Successor && said.key() == later);
            unexplored.extend(
                to_later.map(Statement::owner).filter(|earlier| ancestors.insert(*earlier)),
            );
        }
        Self { owners, ancestors, heirs: HashSet::new(), successors: HashMap::new() }
    }

    /// The lineage after all these successions, taken in order, as of `now`.
    pub fn after(owners: Owners, statements: &[Statement], now: Timestamp) -> Self {
        let mut lineage = Self::new(owners, statements);
        for succession in statements.iter().filter(|said| *said.fact() == Fact::Successor) {
            lineage.accept(succession, now);
        }
        lineage
    }

    /// Whether a statement that is made at `time` counts. A succession that does takes effect.
    pub fn accept(&mut self, statement: &Statement, time: Timestamp) -> bool {
        let (owner, next) = (statement.owner(), statement.key());
        if *statement.fact() != Fact::Successor {
            return self.may_sign_at(owner, time);
        }
        // Its owner may have been unpinned since. Then it stands, and makes no heir.
        if !self.admits(statement, time) && !self.may_sign_at(owner, time) {
            return false;
        }
        if self.is_current(owner) {
            self.heirs.insert(next);
        }
        self.successors.entry(owner).or_insert(next);
        true
    }

    /// Whether a statement may be taken in at `time`: a current owner made it, or it is the
    /// succession by which a trusted key became an owner.
    pub fn admits(&self, statement: &Statement, time: Timestamp) -> bool {
        self.is_current(statement.owner())
            || (*statement.fact() == Fact::Successor && self.was_trusted_at(statement.key(), time))
    }

    /// The log keys that these statements endorse. A replaced owner's word is not enough: with
    /// that key stolen, anybody could endorse a log key and write a log from before the theft.
    pub fn log_keys(&self, statements: &[Statement]) -> Vec<PublicKey> {
        let endorsements = statements.iter().filter(|said| *said.fact() == Fact::LogKey);
        endorsements.filter(|said| self.is_current(said.owner())).map(Statement::key).collect()
    }

    /// Whether `key` may say something new at `time`.
    pub fn may_sign_at(&self, key: PublicKey, time: Timestamp) -> bool {
        self.was_trusted_at(key, time) && !self.successors.contains_key(&key)
    }

    /// Whether what `key` said in its day still holds for a record of `time`.
    pub fn was_trusted_at(&self, key: PublicKey, time: Timestamp) -> bool {
        self.owners.trusted_at(key, time)
            || self.heirs.contains(&key)
            || self.ancestors.contains(&key)
    }

    /// Whether the two are one key, or one has come to succeed the other.
    pub fn are_related(&self, one: PublicKey, other: PublicKey) -> bool {
        let leads = |from, to| {
            let line = std::iter::successors(Some(from), |key| self.successors.get(key).copied());
            line.take(self.successors.len() + 1).any(|key| key == to)
        };
        leads(one, other) || leads(other, one)
    }

    pub(crate) fn is_pinned(&self, key: PublicKey) -> bool {
        self.owners.is_pinned(key)
    }

    /// Whether `key` is a trusted owner or an heir of one, and has no successor.
    pub fn is_current(&self, key: PublicKey) -> bool {
        (self.owners.is_pinned(key) || self.heirs.contains(&key))
            && !self.successors.contains_key(&key)
    }
}

impl Owners {
    /// Replaces each pinned owner by its successor, through these statements in order. Returns the
    /// keys that were pinned on the way.
    pub fn follow(&mut self, statements: &[Statement], now: Timestamp) -> Vec<PublicKey> {
        let mut heirs = Vec::new();
        for succession in statements.iter().filter(|said| *said.fact() == Fact::Successor) {
            if self.unpin(succession.owner(), now) {
                self.pin(succession.key(), None, now);
                heirs.push(succession.key());
            }
        }
        heirs
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SigningKey;

    #[test]
    fn a_stolen_earlier_key_cannot_name_its_own_successor() {
        let [old, new, thief] = [1, 2, 3].map(|seed| SigningKey::from_seed(&[seed; 32]));
        let now = Timestamp(0);
        let (real, forged) =
            [&new, &thief].map(|next| Statement::succession(&old, next, now).unwrap()).into();
        for (anchor, order) in
            [(&new, [&forged, &real]), (&new, [&real, &forged]), (&old, [&real, &forged])]
        {
            let lineage = Lineage::after(
                [anchor.public()].into_iter().collect(),
                &order.map(Clone::clone),
                now,
            );
            assert!(lineage.is_current(new.public()) && lineage.was_trusted_at(old.public(), now));
            assert!(
                !lineage.may_sign_at(old.public(), now)
                    && !lineage.was_trusted_at(thief.public(), now)
            );
        }
    }
}
