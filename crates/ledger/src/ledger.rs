//! One process's view of one log: how far it has read, and which keys count there.

use std::sync::{Arc, Mutex};

use handseal_audit::{ChainKey, records::keys::KeyLog};
use handseal_core::{Timestamp, lock};
use handseal_identity::Signer;
use handseal_store::{Log, Store};

use crate::{Error, KeySource, KeysInForce, position::Position, summary::LogSummary};

/// A store, with the keys under which it is written.
pub struct Ledger {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) source: Arc<dyn KeySource>,
    /// Held for as long as the log is being read or written.
    pub(crate) state: Mutex<Option<WriterState>>,
    /// What the log last said about keys, and what followed from it. Never held over the store.
    pub(crate) keys: Mutex<(Arc<KeyLog>, Option<Arc<KeysInForce>>)>,
}

/// What this process knows between transactions.
pub(crate) struct WriterState {
    pub(crate) key: ChainKey,
    pub(crate) log_key: Option<Arc<dyn Signer>>,
    /// Whether it has been reported as no longer endorsed.
    pub(crate) log_key_has_lapsed: bool,
    pub(crate) summary: LogSummary,
    /// The keys that the last commit brought the log up to date with.
    pub(crate) recorded: Option<Arc<KeysInForce>>,
    /// The number of records that the cache covers.
    pub(crate) cached: u64,
    /// How much of the log is known to be on the disk.
    pub(crate) durable: Position,
    /// When this process last signed a checkpoint, and whether it has appended since.
    pub(crate) checkpointed: Option<Timestamp>,
    pub(crate) owes_checkpoint: bool,
}

impl Ledger {
    /// Reads nothing yet.
    pub fn new(store: Arc<dyn Store>, source: Arc<dyn KeySource>) -> Self {
        Self { store, source, state: Mutex::default(), keys: Mutex::default() }
    }

    /// Which keys count: those configured now, under the log as this process last read it. This is
    /// the one answer in a running process, and it never waits for the store.
    pub fn keys_in_force(&self) -> Arc<KeysInForce> {
        let (configured, (logged, known)) = (self.source.configured_keys(), &mut *lock(&self.keys));
        known.take_if(|known| !known.is_from(&configured, logged));
        let (log_outranks, now) = (self.store.is_shared(), self.source.clock().now());
        let work_out = || KeysInForce::new(configured, logged.clone(), log_outranks, now).0.into();
        known.get_or_insert_with(work_out).clone()
    }

    /// The same after reading the log, which this leaves unchanged. A home whose log is its own
    /// has its keys in files too, and can do without: its chain key may be elsewhere.
    pub fn read_keys_in_force(&self) -> Result<Arc<KeysInForce>, Error> {
        let state = lock(&self.state);
        let read = self.snapshot().and_then(|(log, key)| match &*state {
            Some(state) => state.summary.caught_up(&*log, &key),
            None => LogSummary::load(&*self.store, &key, &*log)?.caught_up(&*log, &key),
        });
        match read {
            Ok(summary) => lock(&self.keys).0 = summary.keys,
            Err(error) if self.store.is_shared() => return Err(error),
            Err(_) => {}
        }
        Ok(self.keys_in_force())
    }

    /// The log as it stands, and the key that authenticates it. Changes nothing.
    pub fn snapshot(&self) -> Result<(Box<dyn Log + '_>, ChainKey), Error> {
        let log = self.store.snapshot()?;
        let is_empty = log.read(0).next().is_none();
        match self.source.chain_key(false) {
            // An empty log needs no key, and may not have one yet.
            Err(Error::ChainKeyMissing(_)) if is_empty => Ok((log, ChainKey::new(&[0; 32]))),
            key => Ok((log, key?)),
        }
    }

    /// On a remote store, catches up without the lock, and lets `follower` do so too. A process
    /// that is far behind would otherwise keep every other waiting while it reads. Whatever is
    /// wrong is found again, and reported, under the lock.
    pub(crate) fn read_ahead(
        &self,
        follower: impl FnOnce(&dyn Log, &ChainKey) -> Result<(), Error>,
    ) {
        let read = || {
            let (mut state, log) = (lock(&self.state), self.store.snapshot()?);
            if log.read(0).next().is_none() {
                return Ok(());
            }
            let state = self.catch_up(&mut state, &*log)?;
            follower(&*log, &state.key)
        };
        if self.store.is_remote() {
            let _ = read();
        }
    }

    /// Fails if the chain key did not write the records, or if they do not extend the checkpoint.
    pub(crate) fn catch_up<'a>(
        &self,
        state: &'a mut Option<WriterState>,
        log: &dyn Log,
    ) -> Result<&'a mut WriterState, Error> {
        let state = match state {
            Some(state) => state,
            unknown => unknown.insert(self.start(log)?),
        };
        state.summary = match state.summary.caught_up(log, &state.key) {
            Err(Error::LogCut(_)) if state.summary.was_replaced_by_recovery(log)? => {
                *state = self.start(log)?;
                state.summary.caught_up(log, &state.key)?
            }
            summary => summary?,
        };
        lock(&self.keys).0 = state.summary.keys.clone();
        Ok(state)
    }

    fn start(&self, log: &dyn Log) -> Result<WriterState, Error> {
        let is_new = log.read(0).next().is_none() && log.checkpoint().is_none();
        if is_new && self.store.is_shared() {
            self.source.may_begin_shared_log()?;
        }
        let key = self.source.chain_key(is_new)?;
        let summary = LogSummary::load(&*self.store, &key, log)?;
        Ok(WriterState::new(key, self.source.log_key(log.checkpoint().is_some())?, summary))
    }
}

impl WriterState {
    pub(crate) fn new(
        key: ChainKey,
        log_key: Option<Arc<dyn Signer>>,
        summary: LogSummary,
    ) -> Self {
        let (durable, cached) = (summary.position, summary.position.head.records);
        Self {
            key,
            log_key,
            log_key_has_lapsed: false,
            summary,
            recorded: None,
            cached,
            durable,
            checkpointed: None,
            owes_checkpoint: false,
        }
    }
}
