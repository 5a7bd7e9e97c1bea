//! Tells which steps were signed by a key that is now revoked.

use std::collections::HashSet;

use handseal_core::Digest;
use handseal_identity::{Keyring, scoped_key_id};

use crate::{Record, RevokedStep};

/// The keys that are revoked, as a writer or a verifier knows them.
#[derive(Clone, Copy)]
pub enum Revoked<'a> {
    /// Those of the keys in force.
    In(&'a Keyring),
    /// Those with these [scoped ids](scoped_key_id), as a report has them.
    Ids(&'a HashSet<Digest>),
}

impl Revoked<'_> {
    pub(crate) fn is_possible(self) -> bool {
        match self {
            Self::In(keys) => keys.has_revocations(),
            Self::Ids(ids) => !ids.is_empty(),
        }
    }

    pub(crate) fn step(self, record: &Record) -> Option<RevokedStep> {
        match self {
            _ if !self.is_possible() => None,
            Self::In(keys) => record.revoked(keys),
            Self::Ids(ids) => {
                let (agent, key_id) = (&record.body().author, record.public_key().id());
                ids.contains(&scoped_key_id(agent.org(), key_id)).then(|| RevokedStep {
                    interaction_id: record.id().clone(),
                    agent: agent.clone(),
                    key_id,
                })
            }
        }
    }
}
