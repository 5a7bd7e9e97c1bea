//! Keeps one pinned owner from displacing another's agents by accident.
//!
//! Two owners may each have an agent called `assistant`. If one's registry simply replaced the
//! other's, the stranger would be taken for the home's own agent.

use std::collections::HashSet;

use crate::{Fact, SignedRegistry, Statement, Takeover};

impl SignedRegistry {
    /// Fails if this registry drops a key that `earlier` lists, unless it comes from the same owner
    /// or a successor, or `statements` retire or revoke that very key.
    pub fn check_takeover(&self, earlier: &Self, statements: &[Statement]) -> Result<(), Takeover> {
        let successions = statements.iter().filter(|said| *said.fact() == Fact::Successor);
        let (mut related, mut unexplored) = (HashSet::new(), vec![earlier.signer()]);
        while let Some(owner) = unexplored.pop() {
            if owner == self.signer() {
                return Ok(());
            } else if related.insert(owner) {
                let own = successions.clone().filter(|said| said.owner() == owner);
                unexplored.extend(own.map(Statement::key));
            }
        }
        let kept = HashSet::<_>::from_iter(self.keys());
        let ends = |said: &&Statement| matches!(said.fact(), Fact::Retired(_) | Fact::Revoked(_));
        let ended = HashSet::<_>::from_iter(statements.iter().filter(ends).map(Statement::key));
        let mut dropped =
            earlier.keys().filter(|entry| !kept.contains(entry) && !ended.contains(&entry.1));
        match dropped.next() {
            Some((first, _)) => {
                Err(Takeover { owner: self.signer(), first, others: dropped.count() })
            }
            None => Ok(()),
        }
    }
}
