use std::collections::HashSet;

use handseal_core::Timestamp;

use crate::{Fact, Owners, PublicKey, Statement};

/// The trusted owners, and the keys that succession links them to.
///
/// Trust runs forwards without end, and backwards only up to the succession. So whoever steals a
/// replaced key can neither speak after it nor name a successor of their own.
#[derive(Clone, Debug)]
pub struct Lineage {
    owners: Owners,
    ancestors: HashSet<PublicKey>,
    heirs: HashSet<PublicKey>,
    replaced: HashSet<PublicKey>,
}

impl Lineage {
    /// The lineage before any succession has happened. `foreseen` are those that are to come.
    pub fn new(owners: Owners, foreseen: &[Statement]) -> Self {
        let (mut ancestors, mut unexplored) = (HashSet::new(), owners.keys());
        while let Some(later) = unexplored.pop() {
            let to_later = foreseen
                .iter()
                .filter(|said| *said.fact() == Fact::Successor && said.key() == later);
            unexplored.extend(
                to_later.map(Statement::owner).filter(|earlier| ancestors.insert(*earlier)),
            );
        }
        Self { owners, ancestors, heirs: HashSet::new(), replaced: HashSet::new() }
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
            return self.speaks(owner, time);
        }
        let passes_on = self.is_current(owner);
        let counts = passes_on || self.spoke(next, time);
        self.heirs.extend(passes_on.then_some(next));
        self.replaced.extend(counts.then_some(owner));
        counts
    }

    /// Whether `key` may say something new at `time`.
    pub fn speaks(&self, key: PublicKey, time: Timestamp) -> bool {
        self.spoke(key, time) && !self.replaced.contains(&key)
    }

    /// Whether what `key` said in its day still holds for a record of `time`.
    pub fn spoke(&self, key: PublicKey, time: Timestamp) -> bool {
        self.owners.trusted_at(key, time)
            || self.heirs.contains(&key)
            || self.ancestors.contains(&key)
    }

    /// Whether `key` is a trusted owner or an heir of one, and has no successor.
    pub fn is_current(&self, key: PublicKey) -> bool {
        (self.owners.is_pinned(key) || self.heirs.contains(&key)) && !self.replaced.contains(&key)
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
            (Statement::succession(&old, &new, now), Statement::succession(&old, &thief, now));
        for (anchor, order) in
            [(&new, [&forged, &real]), (&new, [&real, &forged]), (&old, [&real, &forged])]
        {
            let lineage = Lineage::after(
                [anchor.public()].into_iter().collect(),
                &order.map(Clone::clone),
                now,
            );
            assert!(lineage.is_current(new.public()) && lineage.spoke(old.public(), now));
            assert!(!lineage.speaks(old.public(), now) && !lineage.spoke(thief.public(), now));
        }
    }
}
