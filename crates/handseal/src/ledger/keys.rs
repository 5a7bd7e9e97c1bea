use handseal_audit::{Event, Malformed, Record};
use handseal_identity::{
    History, Owners, PublicKey, Registry, RegistryChange, RegistryFault, SignedRegistry, Statement,
};
use serde::{Deserialize, Serialize};

const REGISTRY_ACTION: &str = "registry.update";
const OWNERS_ACTION: &str = "owners.update";
const STATEMENT_ACTION: &str = "keys.statement";

/// A record about keys.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum KeyEvent {
    Registry(Box<RegistryChange>),
    Owners(OwnersChange),
    Statement(Box<Statement>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct OwnersChange {
    pub(crate) added: Vec<PublicKey>,
    pub(crate) removed: Vec<PublicKey>,
}

impl KeyEvent {
    pub(crate) fn is_action(action: &str) -> bool {
        [REGISTRY_ACTION, OWNERS_ACTION, STATEMENT_ACTION].contains(&action)
    }

    /// `None` if the record is about something else.
    pub(crate) fn read(record: &Record<'_>) -> Option<Result<Self, Malformed>> {
        match &*record.action {
            REGISTRY_ACTION => Some(record.detail().map(Self::Registry)),
            OWNERS_ACTION => Some(record.detail().map(Self::Owners)),
            STATEMENT_ACTION => Some(record.detail().map(Self::Statement)),
            _ => None,
        }
    }

    pub(super) fn event(&self) -> Event<'_, Self> {
        let action = match self {
            Self::Registry(_) => REGISTRY_ACTION,
            Self::Owners(_) => OWNERS_ACTION,
            Self::Statement(_) => STATEMENT_ACTION,
        };
        Event::new(action, self)
    }
}

/// The registry, the pinned owners and the owners' statements, as the log has recorded them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "Saved", try_from = "Saved")]
pub(crate) struct KeyLog {
    history: History,
    statements: Vec<Statement>,
    owners: Vec<PublicKey>,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    registry: Option<String>,
    statements: Vec<Statement>,
    owners: Vec<PublicKey>,
}

impl KeyLog {
    pub(crate) fn registry(&self) -> Option<&SignedRegistry> {
        self.history.registry()
    }

    pub(crate) fn statements(&self) -> &[Statement] {
        &self.statements
    }

    /// Takes in one record. Returns the version of the registry that it completes, if any.
    pub(crate) fn apply(
        &mut self,
        event: KeyEvent,
    ) -> Result<Option<&SignedRegistry>, RegistryFault> {
        match event {
            KeyEvent::Registry(change) => self.history.apply(*change),
            KeyEvent::Statement(statement) => {
                self.statements.push(*statement);
                Ok(None)
            }
            KeyEvent::Owners(OwnersChange { added, removed }) => {
                self.owners.retain(|owner| !removed.contains(owner));
                self.owners.extend(added);
                Ok(None)
            }
        }
    }

    /// The records that would bring the log to `next`. Fails if `next` is older.
    pub(crate) fn registry_changes(&self, next: &Registry) -> Result<Vec<KeyEvent>, RegistryFault> {
        Ok(self
            .history
            .changes_to(next)?
            .into_iter()
            .map(|change| KeyEvent::Registry(change.into()))
            .collect())
    }

    pub(super) fn owners_change(&self, next: &Owners) -> Option<KeyEvent> {
        let added: Vec<_> =
            next.keys().into_iter().filter(|key| !self.owners.contains(key)).collect();
        let removed: Vec<_> =
            self.owners.iter().copied().filter(|key| !next.is_pinned(*key)).collect();
        (added.len() + removed.len() > 0)
            .then_some(KeyEvent::Owners(OwnersChange { added, removed }))
    }

    /// How many entries and statements it holds, as a measure of what it costs to save.
    pub(super) fn len(&self) -> usize {
        self.registry().map_or(0, |registry| registry.entries().len()) + self.statements.len()
    }
}

impl From<KeyLog> for Saved {
    fn from(keys: KeyLog) -> Self {
        Self {
            registry: keys.registry().map(SignedRegistry::to_json),
            owners: keys.owners,
            statements: keys.statements,
        }
    }
}

impl TryFrom<Saved> for KeyLog {
    type Error = RegistryFault;

    fn try_from(Saved { registry, owners, statements }: Saved) -> Result<Self, RegistryFault> {
        let registry = registry.as_deref().map(SignedRegistry::from_json).transpose()?;
        Ok(Self { history: History::at(registry), owners, statements })
    }
}
