//! The records about keys, and what a log has said in them so far.

use std::sync::Arc;

use handseal_identity::{
    History, Owners, PackedKeys, PublicKey, Registry, RegistryChange, RegistryFault,
    SignedRegistry, Statement, Statements,
};
use serde::{Deserialize, Serialize};

use super::action;
use crate::{Event, Malformed, Record};

/// A record about keys.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum KeyEvent {
    /// A new version of the registry, or a part of one.
    Registry(Box<RegistryChange>),
    /// The pinned owners changed.
    Owners(OwnersChange),
    /// An owner said something about a key.
    Statement(Box<Statement>),
}

/// A change to the pinned owners. Nobody signs it, so no verifier relies on it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OwnersChange {
    added: Vec<PublicKey>,
    removed: Vec<PublicKey>,
}

impl KeyEvent {
    /// Whether records with this action are about keys.
    pub fn is_action(name: &str) -> bool {
        [action::REGISTRY, action::OWNERS, action::STATEMENT].contains(&name)
    }

    /// `None` if the record is about something else.
    pub fn read(record: &Record<'_>) -> Option<Result<Self, Malformed>> {
        match &*record.action {
            action::REGISTRY => Some(record.detail().map(Self::Registry)),
            action::OWNERS => Some(record.detail().map(Self::Owners)),
            action::STATEMENT => Some(record.detail().map(Self::Statement)),
            _ => None,
        }
    }

    /// Whether a record is about keys, and says something that this handseal has no word for.
    pub(super) fn is_of_unknown_kind(record: &Record<'_>) -> bool {
        match &*record.action {
            action::STATEMENT => !Statement::is_of_known_kind(record.detail.get()),
            _ => Self::read(record).is_some_and(|event| event.is_err()),
        }
    }

    /// The event to append to the log.
    pub fn event(&self) -> Event<'_, Self> {
        let name = match self {
            Self::Registry(_) => action::REGISTRY,
            Self::Owners(_) => action::OWNERS,
            Self::Statement(_) => action::STATEMENT,
        };
        Event::new(name, self)
    }
}

/// The registry, the pinned owners and the owners' statements, as the log has recorded them.
#[derive(Clone, Debug, Default)]
pub struct KeyLog {
    history: History,
    statements: Statements,
    owners: Vec<PublicKey>,
}

/// The small part of a [`KeyLog`] in a cache.
#[doc(hidden)]
pub type PackedKeyLog = (PackedKeys, Vec<PublicKey>);

impl KeyLog {
    /// The last version of the registry.
    pub fn registry(&self) -> Option<&SignedRegistry> {
        self.history.registry()
    }

    /// Every statement that no later one [replaces](Statement::replaces), whoever made it.
    pub fn statements(&self) -> &Statements {
        &self.statements
    }

    /// Whether it has a statement that [replaces](Statement::replaces) this one.
    pub fn has_replacement(&self, statement: &Statement) -> bool {
        statement.is_org() && self.statements.others().iter().any(|later| later.replaces(statement))
    }

    /// Takes in one record. Returns the version of the registry that it completes, if any.
    pub fn apply(&mut self, event: KeyEvent) -> Result<Option<&SignedRegistry>, RegistryFault> {
        match event {
            KeyEvent::Registry(change) => self.history.apply(*change),
            KeyEvent::Statement(statement) => {
                if !self.has_replacement(&statement) {
                    // Or each change of keys would slow every start.
                    if statement.is_org() {
                        self.statements.retain_others(|earlier| !statement.replaces(earlier));
                    }
                    self.statements.push(*statement);
                }
                Ok(None)
            }
            KeyEvent::Owners(OwnersChange { added, removed }) => {
                self.owners.retain(|owner| !removed.contains(owner));
                self.owners.extend(added);
                Ok(None)
            }
        }
    }

    /// Takes in a record if it is about keys. One that its owner did not sign changes nothing, and
    /// is left for a verifier to report.
    pub fn follow(keys: &mut Arc<Self>, record: &Record<'_>) {
        if let Some(Ok(event)) = KeyEvent::read(record) {
            let _ = Arc::make_mut(keys).apply(event);
        }
    }

    /// Whether `next` has yet to be logged. Fails if it is older.
    pub fn lacks(&self, next: &Registry) -> Result<bool, RegistryFault> {
        self.history.lacks(next)
    }

    /// The records that would bring the log to `next`. Fails if `next` is older.
    pub fn registry_changes(&self, next: &Registry) -> Result<Vec<KeyEvent>, RegistryFault> {
        Ok(self
            .history
            .changes_to(next)?
            .into_iter()
            .map(|change| KeyEvent::Registry(change.into()))
            .collect())
    }

    /// The record that would bring the log to these owners, if they differ.
    pub fn owners_change(&self, next: &Owners) -> Option<KeyEvent> {
        let added: Vec<_> =
            next.keys().into_iter().filter(|key| !self.owners.contains(key)).collect();
        let removed: Vec<_> =
            self.owners.iter().copied().filter(|key| !next.is_pinned(*key)).collect();
        (added.len() + removed.len() > 0)
            .then_some(KeyEvent::Owners(OwnersChange { added, removed }))
    }

    /// How many entries and statements it holds, as a measure of what a change costs.
    pub fn weight(&self) -> usize {
        self.registry().map_or(0, SignedRegistry::size) + self.statements.weight()
    }

    /// The small part of what a cache holds of it.
    #[doc(hidden)]
    pub fn pack(&self) -> PackedKeyLog {
        (PackedKeys::new(self.registry(), &self.statements), self.owners.clone())
    }

    /// Takes what [`pack`](Self::pack) gave, as [`PackedKeys::unpack`] does.
    #[doc(hidden)]
    pub fn unpack(
        (keys, owners): PackedKeyLog,
        known: (Option<&SignedRegistry>, &Statements),
        bulk: impl FnOnce() -> Option<Vec<u8>>,
    ) -> Option<Self> {
        let (registry, statements) = keys.unpack(known, bulk)?;
        Some(Self { history: History::at(registry), statements, owners })
    }
}
