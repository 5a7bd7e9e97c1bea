//! Writes changes of the registry for the log, and reads them back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Entry, PublicKey, Registry, RegistryFault, SignedRegistry, entries::Entries, registry::Seal,
};

/// Entries in one part of a change. Even at their longest, they fit a log record of 1 MiB.
const ENTRIES_PER_PART: usize = 1000;

/// The registry as a log tells it, rebuilt from the changes recorded there.
#[derive(Clone, Debug, Default)]
pub struct History {
    registry: Option<SignedRegistry>,
    unfinished: Vec<RegistryChange>,
}

/// What changed from one version of the registry to the next, with the owner's signature.
///
/// A large change comes in parts, counted from 0. Only the last bears the signature.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RegistryChange {
    #[serde(default, skip_serializing_if = "is_first")]
    part: usize,
    /// The entries that are new in this version.
    pub added: Vec<Entry>,
    /// The entries that it no longer has.
    pub removed: Vec<Entry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    signature: Option<Seal>,
}

fn is_first(part: &usize) -> bool {
    *part == 0
}

impl RegistryChange {
    /// The owner that it claims to be signed by, if it is the last part of a change.
    pub fn signer(&self) -> Option<PublicKey> {
        self.signature.as_ref().map(|seal| seal.public_key)
    }

    /// Whether it is the last part of the change that led to `registry`.
    pub fn completes(&self, registry: &SignedRegistry) -> bool {
        self.signature.as_ref() == Some(&registry.seal)
    }
}

impl History {
    /// The version that these changes lead to. In a sound log, only that one is hashed.
    pub fn rebuild(changes: Vec<RegistryChange>) -> Option<SignedRegistry> {
        let (mut entries, mut seal) = (BTreeMap::new(), None);
        for change in &changes {
            for entry in &change.removed {
                entries.remove(&entry.agent_id);
            }
            entries.extend(change.added.iter().map(|entry| (&entry.agent_id, entry)));
            seal = change.signature.as_ref().or(seal);
        }
        let entries = Entries::new(&Vec::from_iter(entries.into_values().cloned()));
        SignedRegistry::check(entries, seal?.clone()).ok().or_else(|| {
            let mut history = Self::default();
            for change in changes {
                let _ = history.apply(change);
            }
            history.registry
        })
    }

    /// A history that stands at `registry`.
    pub fn at(registry: Option<SignedRegistry>) -> Self {
        Self { registry, unfinished: Vec::new() }
    }

    /// The last version recorded.
    pub fn registry(&self) -> Option<&SignedRegistry> {
        self.registry.as_ref()
    }

    /// Whether `next` has yet to be recorded. Fails if it is older than the last version.
    pub fn lacks(&self, next: &Registry) -> Result<bool, RegistryFault> {
        self.check_order(next)?;
        Ok(self.registry.as_ref().is_none_or(|last| last.seal != next.seal))
    }

    /// The changes to record before `next` is used; none if it is the last version recorded.
    pub fn changes_to(&self, next: &Registry) -> Result<Vec<RegistryChange>, RegistryFault> {
        if !self.lacks(next)? {
            return Ok(Vec::new());
        }
        let (added, removed) = next.changes_since(self.registry());
        // Removals come first, since a replaced key is removed and added under one agent id.
        let mut steps = (removed.into_iter().map(|entry| (false, entry)))
            .chain(added.into_iter().map(|entry| (true, entry)))
            .peekable();
        let mut parts = Vec::new();
        loop {
            let mut change = RegistryChange {
                part: parts.len(),
                added: vec![],
                removed: vec![],
                signature: None,
            };
            for (is_added, entry) in steps.by_ref().take(ENTRIES_PER_PART) {
                if is_added { &mut change.added } else { &mut change.removed }.push(entry);
            }
            let last = steps.peek().is_none();
            change.signature = last.then(|| next.seal.clone());
            parts.push(change);
            if last {
                return Ok(parts);
            }
        }
    }

    /// Takes in one recorded change. Returns the version that it completes, if any.
    ///
    /// A change that does not yield what the owner signed leaves the history as it was.
    pub fn apply(
        &mut self,
        change: RegistryChange,
    ) -> Result<Option<&SignedRegistry>, RegistryFault> {
        // A writer that died between two parts is followed by one that starts again from 0.
        self.unfinished.truncate(change.part);
        let seal = change.signature.clone();
        self.unfinished.push(change);
        let Some(seal) = seal else { return Ok(None) };

        let parts = std::mem::take(&mut self.unfinished);
        let removed = parts.iter().flat_map(|part| &part.removed).map(|entry| &*entry.agent_id);
        let added = Vec::from_iter(parts.iter().flat_map(|part| &part.added).cloned());
        let entries = match &self.registry {
            Some(last) => last.entries.changed(removed, &added),
            None => Entries::new(&added),
        };
        let next = SignedRegistry::check(entries, seal)?;
        self.check_order(&next)?;
        Ok(Some(self.registry.insert(next)))
    }

    fn check_order(&self, next: &SignedRegistry) -> Result<(), RegistryFault> {
        match self.registry.as_ref().map(SignedRegistry::signed_at) {
            Some(logged) if next.signed_at() < logged => {
                Err(RegistryFault::RolledBack { found: next.signed_at(), logged })
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use handseal_core::{AgentId, Timestamp};

    use super::*;
    use crate::SigningKey;

    fn follow(history: &mut History, next: &Registry) -> usize {
        let changes = history.changes_to(next).unwrap();
        for change in &changes {
            history.apply(change.clone()).unwrap();
        }
        assert_eq!(history.registry(), Some(&**next));
        changes.len()
    }

    #[test]
    fn each_version_is_rebuilt_and_an_older_one_is_refused() {
        let (owner, agent) = (SigningKey::from_seed(&[1; 32]), AgentId::main());
        let first = Registry::sign([(&agent, PublicKey([2; 32]))], &owner, Timestamp(1));
        let second = first.with([(&agent, PublicKey([3; 32]))], &owner, Timestamp(2)).unwrap();
        let mut history = History::default();
        assert_eq!([&first, &second, &second].map(|next| follow(&mut history, next)), [1, 1, 0]);
        let refused = RegistryFault::RolledBack { found: Timestamp(1), logged: Timestamp(2) };
        assert_eq!(history.changes_to(&first).unwrap_err(), refused);
    }

    #[test]
    fn a_version_is_rebuilt_past_a_change_that_its_owner_did_not_sign() {
        let (owner, agent) = (SigningKey::from_seed(&[1; 32]), AgentId::main());
        let first = Registry::sign([(&agent, PublicKey([2; 32]))], &owner, Timestamp(1));
        let mut changes = History::default().changes_to(&first).unwrap();
        let removed = first.entries.iter().collect();
        changes.push(RegistryChange { added: Vec::new(), removed, ..changes[0].clone() });
        assert_eq!(History::rebuild(changes).as_ref(), Some(&*first));
    }

    #[test]
    fn a_large_registry_comes_in_parts_and_can_start_again() {
        let agents: Vec<AgentId> = (0..2500).map(|n| format!("a{n}").parse().unwrap()).collect();
        let keys = agents.iter().map(|agent| (agent, PublicKey([2; 32])));
        let registry = Registry::sign(keys, &SigningKey::from_seed(&[1; 32]), Timestamp(1));
        let mut history = History::default();
        history.apply(history.changes_to(&registry).unwrap().remove(0)).unwrap();
        assert_eq!(follow(&mut history, &registry), 3);
    }
}
