//! The one way to write to a log: lock, catch up, append, commit.

mod cache;
mod keys;
mod nonces;
mod position;

use std::sync::{Arc, Mutex, MutexGuard};

use handseal_audit::{ChainKey, Event, Head};
use handseal_core::Timestamp;
use handseal_identity::{Keyring, RegistryFault};
pub(crate) use keys::{KeyEvent, KeyLog};
pub(crate) use nonces::{NONCE_FILE, Nonces};
pub(crate) use position::Position;
use serde::Serialize;

use crate::{
    Error,
    index::Index,
    lock,
    source::{Source, Trust},
    store::{Log, Store, Transaction},
};

/// The action that records the setting aside of a torn write.
pub(crate) const REPAIR_ACTION: &str = "log.repair";

pub(crate) struct Ledger {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) source: Arc<dyn Source>,
    known: Mutex<Option<Known>>,
    /// Taken before `known`.
    pub(crate) index: Mutex<Index>,
}

/// What this process has learnt from the log.
struct Known {
    key: ChainKey,
    position: Position,
    keys: Arc<KeyLog>,
    /// The number of records that the key cache covers.
    cached: u64,
    /// The trust that the log was last brought in line with.
    logged_trust: Option<Arc<Trust>>,
}

impl Known {
    fn catch_up(&mut self, log: &dyn Log) -> Result<(), Error> {
        let mut keys = self.keys.clone();
        self.position = self.position.follow(log, &self.key, |record, _| {
            if let Some(Ok(event)) = KeyEvent::read(record) {
                // A record that the owner did not sign changes nothing. `verify` reports it.
                let _ = Arc::make_mut(&mut keys).apply(event);
            }
            Ok(())
        })?;
        self.keys = keys;
        Ok(())
    }
}

impl Ledger {
    pub(crate) fn new(store: Arc<dyn Store>, source: Arc<dyn Source>) -> Self {
        let index = Mutex::new(Index::new(store.cache_folder()));
        Self { store, source, known: Mutex::new(None), index }
    }

    /// Locks the store and catches up with it. Fails if the chain key did not write the records.
    pub(crate) fn begin(&self) -> Result<Writer<'_>, Error> {
        let mut known = lock(&self.known);
        let log = self.store.lock()?;
        let state = match &mut *known {
            Some(state) => state,
            unknown => {
                let key = self.source.chain_key(log.read(0).next().is_none())?;
                unknown.insert(self.start(&*log, key)?)
            }
        };
        state.catch_up(&*log)?;

        let (key, tip, keys) = (state.key.clone(), state.position, state.keys.clone());
        let (now, trust) = (self.source.clock().now(), self.source.trust());
        let in_force = trust.keyring.clone();
        let mut writer = Writer {
            ledger: self,
            log,
            known,
            key,
            tip,
            head: tip.head,
            lines: Vec::new(),
            now,
            keys,
            in_force,
            trust,
        };
        writer.record_repair()?;
        writer.record_trust()?;
        Ok(writer)
    }

    /// The log as it stands, and the key that authenticates it. Changes nothing.
    pub(crate) fn snapshot(&self) -> Result<(Box<dyn Log + '_>, ChainKey), Error> {
        let log = self.store.snapshot()?;
        // An empty log needs no key, and may not have one yet.
        let is_empty = log.read(0).next().is_none();
        Ok((log, if is_empty { ChainKey::new(&[0; 32]) } else { self.source.chain_key(false)? }))
    }

    /// What the log says about keys. Changes nothing.
    pub(crate) fn logged_keys(&self) -> Result<Arc<KeyLog>, Error> {
        let (log, key) = self.snapshot()?;
        let mut known = self.start(&*log, key)?;
        known.catch_up(&*log)?;
        Ok(known.keys)
    }

    fn start(&self, log: &dyn Log, key: ChainKey) -> Result<Known, Error> {
        let (position, keys) =
            KeyLog::load(self.store.cache_folder(), &key, log)?.unwrap_or_default();
        Ok(Known {
            key,
            position,
            keys: Arc::new(keys),
            cached: position.head.records,
            logged_trust: None,
        })
    }
}

/// An open transaction. What is appended counts only once it is committed.
pub(crate) struct Writer<'a> {
    ledger: &'a Ledger,
    log: Box<dyn Transaction + 'a>,
    known: MutexGuard<'a, Option<Known>>,
    key: ChainKey,
    tip: Position,
    head: Head,
    lines: Vec<Vec<u8>>,
    now: Timestamp,
    keys: Arc<KeyLog>,
    in_force: Result<Arc<Keyring>, RegistryFault>,
    trust: Arc<Trust>,
}

impl Writer<'_> {
    /// The time of this transaction's decisions and records.
    pub(crate) fn now(&self) -> Timestamp {
        self.now
    }

    /// The log as it was when the transaction began.
    pub(crate) fn log(&self) -> &dyn Log {
        &*self.log
    }

    /// The end of what is durable.
    pub(crate) fn tip(&self) -> Position {
        self.tip
    }

    pub(crate) fn chain_key(&self) -> &ChainKey {
        &self.key
    }

    /// The keys that the owner vouches for and that the log does not contradict.
    pub(crate) fn keys_in_force(&self) -> Result<Arc<Keyring>, RegistryFault> {
        self.in_force.clone()
    }

    /// What the log says about keys.
    pub(crate) fn key_log(&self) -> &KeyLog {
        &self.keys
    }

    /// Returns the position that the record will have.
    pub(crate) fn append(&mut self, event: &Event<'_, impl Serialize>) -> Result<u64, Error> {
        self.lines.push(self.head.append(&self.key, self.now, event)?);
        Ok(self.head.records - 1)
    }

    /// Logs the key files again, after this transaction has changed them.
    pub(crate) fn reload_trust(&mut self) -> Result<(), Error> {
        self.trust = self.ledger.source.trust();
        self.record_trust()
    }

    /// Makes what was appended durable. The lock is held until the writer is dropped.
    pub(crate) fn commit(&mut self) -> Result<(), Error> {
        if !self.lines.is_empty() {
            self.tip = Position {
                head: self.head,
                cursor: self.log.commit(&std::mem::take(&mut self.lines))?,
            };
        }
        if let Some(known) = &mut *self.known {
            known.position = self.tip;
            known.keys = self.keys.clone();
            known.logged_trust = Some(self.trust.clone());
            if self.keys.is_worth_saving(self.head.records - known.cached) {
                self.keys.save(self.ledger.store.cache_folder(), &self.key, self.tip);
                known.cached = self.head.records;
            }
        }
        Ok(())
    }

    fn record_repair(&mut self) -> Result<(), Error> {
        let Some(file) = self.log.keep_torn()? else { return Ok(()) };
        tracing::warn!("the log ended in an unfinished write; its bytes are kept in {file}");
        let detail = &serde_json::json!({ "bytes": self.log.torn_bytes(), "keptIn": file });
        self.append(&Event::new(REPAIR_ACTION, detail)).map(drop)
    }

    fn record_trust(&mut self) -> Result<(), Error> {
        let trust = self.trust.clone();
        // Homes that share a store may pin different owners, and must not take turns saying so.
        let logged = self.known.as_ref().and_then(|known| known.logged_trust.as_ref());
        let is_new = logged.is_none_or(|logged| logged.owners != trust.owners);
        let owners = trust
            .owners
            .as_ref()
            .filter(|_| is_new)
            .and_then(|owners| self.keys.owners_change(owners));
        let registry = trust
            .registry
            .as_ref()
            .map_err(Clone::clone)
            .and_then(|next| self.keys.registry_changes(next));
        self.in_force = registry.as_ref().map_err(Clone::clone).and(trust.keyring.clone());
        for event in owners.into_iter().chain(registry.unwrap_or_default()) {
            self.append(&event.event())?;
            Arc::make_mut(&mut self.keys).apply(event)?;
        }
        Ok(())
    }
}
