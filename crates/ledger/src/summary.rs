//! The log in a few values, which a writer keeps up to date and caches.

use std::sync::Arc;

use handseal_audit::{
    ChainKey, Checkpoint, Gap, KNOWN_RULES, Record, Tree,
    records::{
        action,
        keys::{KeyEvent, KeyLog, PackedKeyLog},
        partner::Part,
        policy::{PolicyRecord, Rules},
        prune::Prune,
        recovery::{Recovery, StoreInstance},
        witness::WitnessRecord,
    },
};
use handseal_core::{Digest, Timestamp};
use handseal_identity::PackedKeys;
use handseal_store::{Log, Store};
use serde::{Deserialize, Serialize};

use crate::{
    Error, KeySource, cache,
    partners::logged::{PartnerLog, Place},
    position::Position,
    witnesses::logged::WitnessLog,
};

const HEAD: cache::Name = cache::Name("cache/head.json", 2);
/// The bulk of the keys, which seldom changes. The head has its hashes.
const KEYS: &str = "cache/keys-1";

/// What a writer has to know of the log before it adds to it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct LogSummary {
    #[serde(skip)]
    pub(crate) position: Position,
    pub(crate) tree: Tree,
    /// It names the log.
    pub(crate) first_leaf: Option<Digest>,
    #[serde(skip)]
    pub(crate) keys: Arc<KeyLog>,
    #[serde(default, skip_serializing_if = "PartnerLog::is_empty")]
    pub(crate) partners: Arc<PartnerLog>,
    /// The latest time in any record.
    pub(crate) latest: Timestamp,
    /// The size and root of the last checkpoint that the log was seen to extend.
    extends: Option<(u64, Digest)>,
    /// The time in the last record.
    pub(crate) last: Timestamp,
    /// The latest recovery, or the default if there was none.
    pub(crate) recovery: Arc<Recovery>,
    /// The instance of the store, as the log last named it.
    pub(crate) instance: Option<Arc<str>>,
    /// How many records are about keys. Those are made again from the key files.
    pub(crate) key_records: u64,
    /// The last few rules that were logged. Those in force are first.
    pub(crate) rules: Arc<[Rules]>,
    /// What follows from all prunes so far.
    pub(crate) pruned: Prune,
    #[serde(default, skip_serializing_if = "WitnessLog::is_empty")]
    pub(crate) witnesses: Arc<WitnessLog>,
}

impl LogSummary {
    pub(crate) fn load(
        store: &dyn Store,
        source: &dyn KeySource,
        key: &ChainKey,
        log: &dyn Log,
    ) -> Result<Self, Error> {
        let cached = cache::load::<(Self, PackedKeyLog)>(store, HEAD, key, log)?;
        let Some((position, (summary, keys))) = cached else { return Ok(Self::default()) };
        // Most often the log has the very keys that are configured.
        let configured = source.configured_keys();
        let known = (configured.registry.as_deref().ok().map(|it| &**it), &configured.statements);
        let keys = KeyLog::unpack(keys, known, || store.load_cache(KEYS));
        Ok(keys.map(|keys| Self { position, keys: keys.into(), ..summary }).unwrap_or_default())
    }

    pub(crate) fn save(&self, store: &dyn Store, key: &ChainKey, with_keys: bool) {
        if with_keys {
            cache::save_bytes(
                store,
                KEYS,
                &PackedKeys::bulk(self.keys.registry(), self.keys.statements()),
            );
        }
        cache::save(store, HEAD, key, self.position, &(self, self.keys.pack()));
    }

    /// How many records a checkpoint covers.
    pub(crate) fn checkpointed(&self) -> u64 {
        self.extends.map_or(0, |(size, _)| size)
    }

    /// Whether a checkpoint covers all of it, which shows that it is on the disk.
    pub(crate) fn is_checkpointed(&self) -> bool {
        self.extends.is_some_and(|(size, _)| size == self.position.head.records)
    }

    pub(crate) fn push(&mut self, leaf: Digest, time: Timestamp) {
        (self.latest, self.last) = (self.latest.max(time), time);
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
        next.position = next.position.follow_until(log, key, u64::MAX, |line, record, at| {
            if let Some(record) = record {
                next.push(at.head.hash, record.time);
                next.take(record, at.cursor);
            } else if let Some(gap) = Gap::parse(&line.bytes) {
                next.tree.push_gap(&gap);
            }
            root = root.or_else(|| root_if_due(&next.tree));
            Ok(())
        })?;
        match unchecked {
            Some((size, _)) if size > next.tree.size() => Err(Error::LogCut(size)),
            Some((size, signed)) if root != Some(signed) => Err(Error::LogRewritten(size)),
            _ => Ok(Self { extends: stored, ..next }),
        }
    }

    pub(crate) fn put_in_force(&mut self, rules: &Rules) {
        let others = self.rules.iter().filter(|known| known.id != rules.id);
        self.rules = [rules].into_iter().chain(others).take(KNOWN_RULES).cloned().collect();
    }

    fn take(&mut self, record: &Record<'_>, cursor: u64) {
        if KeyEvent::is_action(&record.action) {
            KeyLog::follow(&mut self.keys, record);
            self.key_records += 1;
        } else if let Some(Ok(recovery)) = Recovery::read(record) {
            self.recovery = recovery.into();
        } else if let Some((org, part)) = Part::read(record) {
            Arc::make_mut(&mut self.partners).note(org, part, Place(cursor, 0), None);
        } else if let Some(prune) = Prune::read(record) {
            self.pruned = self.pruned.and(prune);
        } else if record.action == action::STORE
            && let Ok(StoreInstance { instance }) = record.detail()
        {
            self.instance = Some(instance.into());
        } else if let Some(Ok(PolicyRecord::InForce(rules, _))) = PolicyRecord::read(record) {
            self.put_in_force(&rules);
        } else if let Some(Ok(event)) = WitnessRecord::read(record) {
            Arc::make_mut(&mut self.witnesses).take(record.seq, record.time, event);
        }
    }
}
