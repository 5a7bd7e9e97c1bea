use std::path::Path;

use handseal_audit::{ChainKey, Event, Malformed, Record};
use handseal_identity::{
    History, Owners, PublicKey, Registry, RegistryChange, RegistryFault, SignedRegistry,
};
use serde::{Deserialize, Serialize};

use super::{Position, cache};
use crate::{Error, store::Log};

const REGISTRY_ACTION: &str = "registry.update";
const OWNERS_ACTION: &str = "owners.update";
const CACHE_FILE: &str = "cache/keys.json";

/// A start reads up to this many records past the cache: under a millisecond of work.
const CACHE_INTERVAL: u64 = 256;

/// A record about keys.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum KeyEvent {
    Registry(Box<RegistryChange>),
    Owners(OwnersChange),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct OwnersChange {
    pub(crate) added: Vec<PublicKey>,
    pub(crate) removed: Vec<PublicKey>,
}

impl KeyEvent {
    /// `None` if the record is about something else.
    pub(crate) fn read(record: &Record<'_>) -> Option<Result<Self, Malformed>> {
        match &*record.action {
            REGISTRY_ACTION => Some(record.detail().map(Self::Registry)),
            OWNERS_ACTION => Some(record.detail().map(Self::Owners)),
            _ => None,
        }
    }

    pub(super) fn event(&self) -> Event<'_, Self> {
        let action = match self {
            Self::Registry(_) => REGISTRY_ACTION,
            Self::Owners(_) => OWNERS_ACTION,
        };
        Event::new(action, self)
    }
}

/// The registry and the pinned owners, as the log last recorded them.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeyLog {
    history: History,
    owners: Vec<PublicKey>,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    registry: Option<String>,
    owners: Vec<PublicKey>,
}

impl KeyLog {
    pub(crate) fn registry(&self) -> Option<&SignedRegistry> {
        self.history.registry()
    }

    /// Takes in one record. Returns the version of the registry that it completes, if any.
    pub(crate) fn apply(
        &mut self,
        event: KeyEvent,
    ) -> Result<Option<&SignedRegistry>, RegistryFault> {
        match event {
            KeyEvent::Registry(change) => self.history.apply(*change),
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

    /// Whether reading this many records at each start costs more than writing the cache once.
    pub(super) fn is_worth_saving(&self, records_since: u64) -> bool {
        records_since
            >= CACHE_INTERVAL
                .max(self.registry().map_or(0, |registry| registry.entries().len() as u64))
    }

    pub(super) fn save(&self, folder: Option<&Path>, key: &ChainKey, position: Position) {
        let saved = Saved {
            registry: self.registry().map(SignedRegistry::to_json),
            owners: self.owners.clone(),
        };
        cache::save(folder, CACHE_FILE, key, position, &saved);
    }

    pub(super) fn load(
        folder: Option<&Path>,
        key: &ChainKey,
        log: &dyn Log,
    ) -> Result<Option<(Position, Self)>, Error> {
        Ok(cache::load(folder, CACHE_FILE, key, log)?.and_then(
            |(position, Saved { registry, owners })| {
                let registry =
                    registry.as_deref().map(SignedRegistry::from_json).transpose().ok()?;
                Some((position, Self { history: History::at(registry), owners }))
            },
        ))
    }
}
