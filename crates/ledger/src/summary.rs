//! The log in a few values, which a writer keeps up to date and caches.

use std::sync::Arc;

use handseal_audit::{
    ChainKey, Checkpoint, Record, Tree, leaf_hash,
    records::{action, keys::KeyLog},
};
use handseal_core::{Digest, Timestamp};
use handseal_store::{Log, Store};
use serde::{Deserialize, Serialize};

use crate::{Error, cache, position::Position};

const CACHE_FILE: &str = "cache/head.json";

/// What a writer has to know of the log before it adds to it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct LogSummary {
    #[serde(skip)]
    pub(crate) position: Position,
    pub(crate) tree: Tree,
    /// It names the log.
    pub(crate) first_leaf: Option<Digest>,
    pub(crate) keys: Arc<KeyLog>,
    /// The latest time in any record.
    pub(crate) latest: Timestamp,
    /// The size and root of the last checkpoint that the log was seen to extend.
    extends: Option<(u64, Digest)>,
}

impl LogSummary {
    pub(crate) fn load(store: &dyn Store, key: &ChainKey, log: &dyn Log) -> Result<Self, Error> {
        let cached = cache::load(store, CACHE_FILE, key, log)?;
        Ok(cached.map(|(position, summary)| Self { position, ..summary }).unwrap_or_default())
    }

    pub(crate) fn save(&self, store: &dyn Store, key: &ChainKey) {
        cache::save(store, CACHE_FILE, key, self.position, self);
    }

    /// Whether a checkpoint covers all of it, which shows that it is on the disk.
    pub(crate) fn is_checkpointed(&self) -> bool {
        self.extends.is_some_and(|(size, _)| size == self.position.head.records)
    }

    pub(crate) fn push(&mut self, leaf: Digest, time: Timestamp) {
        self.latest = self.latest.max(time);
        self.first_leaf.get_or_insert(leaf);
        self.tree.push(leaf);
    }

    /// This state at the end of the log, which must extend the stored checkpoint.
    pub(crate) fn caught_up(&self, log: &dyn Log, key: &ChainKey) -> Result<Self, Error> {
        let stored = log
            .checkpoint()
            .map(|note| Checkpoint::parse(&String::from_utf8_lossy(note)))
            .transpose()?;
        let stored = stored.map(|checkpoint| (checkpoint.size(), checkpoint.root()));
        let unchecked = stored.filter(|stored| Some(*stored) != self.extends);
        // Checkpoints only move forwards, unless somebody puts an old one back.
        let is_behind = unchecked.is_some_and(|(size, _)| size < self.tree.size())
            && self.position.is_in(log)?;
        let mut next = if is_behind { Self::default() } else { self.clone() };

        let root_if_due =
            |tree: &Tree| unchecked.filter(|(size, _)| *size == tree.size()).map(|_| tree.root());
        let mut root = root_if_due(&next.tree);
        next.position = next.position.follow(log, key, |record, at| {
            next.push(at.head.hash, record.time);
            root = root.or_else(|| root_if_due(&next.tree));
            KeyLog::follow(&mut next.keys, record);
            Ok(())
        })?;
        match unchecked {
            Some((size, _)) if size > next.tree.size() => Err(Error::LogCut(size)),
            Some((size, signed)) if root != Some(signed) => Err(Error::LogRewritten(size)),
            _ => Ok(Self { extends: stored, ..next }),
        }
    }

    /// Whether `log` is a new one that `recover` began, as opposed to this one cut or swapped.
    pub(crate) fn was_replaced_by_recovery(&self, log: &dyn Log) -> Result<bool, Error> {
        let first = log
            .read(0)
            .next()
            .transpose()?
            .filter(|first| Some(leaf_hash(&first.bytes)) != self.first_leaf);
        Ok(first.is_some_and(|first| {
            Record::parse(&first.bytes).is_ok_and(|record| record.action == action::RECOVER)
        }))
    }
}
