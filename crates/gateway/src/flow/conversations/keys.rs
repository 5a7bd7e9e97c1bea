//! Which agents' keys a piece of work rests on, and which keys are revoked.

use std::{collections::HashSet, sync::Arc};

use handseal_core::{AgentId, Digest};
use handseal_identity::{Fact, Partner, Statement, scoped_key_id};
use serde::{Deserialize, Serialize};

/// The ids of the keys that signed some words, or that proved the connections they came over.
///
/// A partner's are [scoped](scoped_key_id).
/// The connection's key counts because in warn and off mode nothing need be signed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct KeyIds(Vec<Digest>);

impl KeyIds {
    pub(super) fn add(&mut self, ids: impl IntoIterator<Item = Digest>) {
        for id in ids {
            if !self.0.contains(&id) {
                self.0.push(id);
            }
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Digest> {
        self.0.iter().copied()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The keys that are revoked, and the agents that held them.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Revoked {
    ids: HashSet<Digest>,
    holders: HashSet<AgentId>,
}

impl Revoked {
    pub(super) fn by(statements: &[Statement], partners: &[Arc<Partner>]) -> Self {
        let revoked = statements.iter().filter_map(|said| match said.fact() {
            Fact::Revoked(agent) => Some((said.key().id(), agent.clone())),
            _ => None,
        });
        let (mut ids, holders): (HashSet<_>, _) = revoked.unzip();
        for partner in partners {
            let ended = partner
                .revoked()
                .map(|(key, _)| key.id())
                .chain(partner.is_removed().then(Digest::default));
            ids.extend(ended.map(|id| scoped_key_id(Some(partner.org().as_str()), id)));
        }
        Self { ids, holders }
    }

    pub(super) fn has(&self, id: Digest) -> bool {
        self.ids.contains(&id)
    }

    pub(super) fn has_key_of(&self, agent: &AgentId) -> bool {
        self.holders.contains(agent)
    }

    /// Why work that rests on these keys cannot go on, if it cannot.
    pub(super) fn cause(&self, keys: &KeyIds) -> Option<String> {
        keys.iter().find(|id| self.has(*id)).map(|id| format!("key {} is revoked", id.short()))
    }
}
