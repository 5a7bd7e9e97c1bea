//! A registry and statements as caches hold them, which is far quicker to read than their files.
//!
//! A cache gains nobody a key: the registry and each statement still has its signature checked.

use handseal_core::Digest;
use serde::{Deserialize, Serialize};

use crate::{
    SignedRegistry, Statement, Statements, entries::Entries, registry::Seal,
    statements::Retirements,
};

/// The small part. It describes the bulk: the registry's entries as their owner hashed them, and then
/// the packed retirements.
#[derive(Serialize, Deserialize)]
pub struct PackedKeys {
    /// With the length of its entries.
    registry: Option<(Seal, usize)>,
    statements: Vec<Statement>,
    /// Their hash.
    retirements: Digest,
}

impl PackedKeys {
    /// Describes these.
    pub fn new(registry: Option<&SignedRegistry>, statements: &Statements) -> Self {
        Self {
            registry: registry.map(|it| (it.seal.clone(), it.entries.json().len())),
            statements: statements.others.clone(),
            retirements: statements.retirements.hash(),
        }
    }

    /// The bulk of these.
    pub fn bulk(registry: Option<&SignedRegistry>, statements: &Statements) -> Vec<u8> {
        let entries = registry.map_or("", |it| it.entries.json());
        [entries.as_bytes(), &statements.retirements.bytes].concat()
    }

    /// The keys that it describes. `bulk` is asked only for what is not `known` already, and has to
    /// fit the description.
    pub fn unpack(
        self,
        known: (Option<&SignedRegistry>, &Statements),
        bulk: impl FnOnce() -> Option<Vec<u8>>,
    ) -> Option<(Option<SignedRegistry>, Statements)> {
        let same = |(seal, _): &(Seal, _)| {
            known
                .0
                .filter(|it| it.seal == *seal)
                .map(|it| it.with_tree_signature(seal.tree_signature))
        };
        let registry = self.registry.as_ref().map_or(Some(None), |it| same(it).map(Some));
        let retirements =
            Some(known.1.retirements.clone()).filter(|it| it.hash() == self.retirements);
        let (entries, packed) = match (&registry, &retirements) {
            (Some(_), Some(_)) => Default::default(),
            _ => split(bulk()?, self.registry.as_ref().map_or(0, |(_, length)| *length))?,
        };
        let registry = registry.or_else(|| {
            let entries = Entries::from_json(String::from_utf8(entries).ok()?);
            SignedRegistry::check(entries, self.registry?.0).ok().map(Some)
        })?;
        let retirements = retirements.unwrap_or_else(|| Retirements::from_bytes(packed).into());
        (retirements.hash() == self.retirements)
            .then_some((registry, Statements { others: self.statements, retirements }))
    }
}

/// New memory is slow, so the larger part stays where it is.
fn split(mut bytes: Vec<u8>, at: usize) -> Option<(Vec<u8>, Vec<u8>)> {
    if at < bytes.len().checked_sub(at)? {
        return Some((Vec::from_iter(bytes.drain(..at)), bytes));
    }
    let rest = bytes.split_off(at);
    Some((bytes, rest))
}
