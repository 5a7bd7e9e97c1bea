//! A registry and statements as caches hold them, which is far quicker to read than their files.
//!
//! A cache gains nobody a key: the registry and each statement still has its signature checked.

use handseal_core::Digest;
use serde::{Deserialize, Serialize};

use crate::{
    SignedRegistry, Statement, Statements, entries::Entries, registry::Seal, sha256,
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
    /// Also returns the bulk.
    pub fn new(registry: Option<&SignedRegistry>, statements: &Statements) -> (Self, Vec<u8>) {
        let entries = registry.map_or("", |it| it.entries.json());
        let packed = Self {
            registry: registry.map(|it| (it.seal.clone(), entries.len())),
            statements: statements.others.clone(),
            retirements: sha256(&statements.retirements.bytes),
        };
        (packed, [entries.as_bytes(), &statements.retirements.bytes].concat())
    }

    /// `None` unless `bulk` is the one that it describes.
    pub fn unpack(self, mut bulk: Vec<u8>) -> Option<(Option<SignedRegistry>, Statements)> {
        let length = self.registry.as_ref().map_or(0, |(_, length)| *length);
        if sha256(bulk.get(length..)?) != self.retirements {
            return None;
        }
        // New memory is slow, so the larger part stays where it is.
        let (entries, retirements) = if length < bulk.len() / 2 {
            (Vec::from_iter(bulk.drain(..length)), bulk)
        } else {
            let retirements = bulk.split_off(length);
            (bulk, retirements)
        };
        let entries = Entries::from_json(String::from_utf8(entries).ok()?);
        let registry = self.registry.map(|(seal, _)| SignedRegistry::check(entries, seal));
        let retirements = Retirements::from_bytes(retirements).into();
        Some((registry.transpose().ok()?, Statements { others: self.statements, retirements }))
    }
}
