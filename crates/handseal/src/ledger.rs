//! The one way to write to a log: lock, catch up, append, commit.

mod cache;
mod followed;
mod in_force;
mod keys;
mod nonces;
mod position;
mod recovery;
mod writer;

use std::sync::{Arc, Mutex};

use followed::Followed;
use handseal_audit::{ChainKey, Checkpoint};
use handseal_core::Timestamp;
use handseal_identity::{Keyring, RegistryFault, SigningKey};
pub(crate) use in_force::InForce;
pub(crate) use keys::{KeyEvent, KeyLog};
pub(crate) use nonces::{NONCE_FILE, Nonces};
pub(crate) use position::{Position, is_torn};
pub(crate) use recovery::{RECOVER_ACTION, Recovery};
pub(crate) use writer::{Committed, REPAIR_ACTION, Writer};

use crate::{
    Error,
    index::Index,
    lock,
    source::Source,
    store::{Log, Store},
};

pub(crate) struct Ledger {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) source: Arc<dyn Source>,
    known: Mutex<Option<Known>>,
    /// Taken before `known`.
    pub(crate) index: Mutex<Index>,
}

/// What this process knows between transactions.
struct Known {
    key: ChainKey,
    log_key: Option<SigningKey>,
    /// Whether it has been reported as no longer endorsed.
    log_key_has_lapsed: bool,
    followed: Followed,
    in_force: Option<InForce>,
    /// The number of records that the cache covers.
    cached: u64,
    /// How much of the log is known to be on the disk.
    durable: Position,
    /// When this process last signed a checkpoint, and whether it has appended since.
    checkpointed: Option<Timestamp>,
    owes_checkpoint: bool,
}

impl Ledger {
    pub(crate) fn new(store: Arc<dyn Store>, source: Arc<dyn Source>) -> Self {
        let index = Mutex::new(Index::new(store.cache_folder()));
        Self { store, source, known: Mutex::new(None), index }
    }

    /// Locks the store and catches up with it. Fails if the chain key did not write the records, or
    /// if they do not extend the checkpoint.
    pub(crate) fn begin(&self) -> Result<Writer<'_>, Error> {
        let mut known = lock(&self.known);
        let log = self.store.lock()?;
        let state = match &mut *known {
            Some(state) => state,
            unknown => unknown.insert(self.start(&*log)?),
        };
        state.followed = match state.followed.caught_up(&*log, &state.key) {
            Err(Error::LogCut(_)) if state.followed.was_replaced_by_recovery(&*log)? => {
                *state = self.start(&*log)?;
                state.followed.caught_up(&*log, &state.key)?
            }
            followed => followed?,
        };
        Writer::new(self, log, known)
    }

    fn start(&self, log: &dyn Log) -> Result<Known, Error> {
        let is_new = log.read(0).next().is_none() && log.checkpoint().is_none();
        if is_new && self.store.is_shared() {
            self.source.may_begin_shared_log()?;
        }
        let key = self.source.chain_key(is_new)?;
        let followed = Followed::load(&*self.store, &key, log)?;
        Ok(Known::new(key, self.source.log_key(log.checkpoint().is_some())?, followed))
    }

    /// The log as it stands, and the key that authenticates it. Changes nothing.
    pub(crate) fn snapshot(&self) -> Result<(Box<dyn Log + '_>, ChainKey), Error> {
        let log = self.store.snapshot()?;
        let is_empty = log.read(0).next().is_none();
        match self.source.chain_key(false) {
            // An empty log needs no key, and may not have one yet.
            Err(Error::ChainKeyMissing(_)) if is_empty => Ok((log, ChainKey::new(&[0; 32]))),
            key => Ok((log, key?)),
        }
    }

    /// Catches up without the lock, and lets `follower` do so too. A process that is far behind
    /// would otherwise keep every other waiting while it reads.
    pub(crate) fn read_ahead(
        &self,
        follower: impl FnOnce(&dyn Log, &ChainKey) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut known, log) = (lock(&self.known), self.store.snapshot()?);
        if log.read(0).next().is_none() {
            return Ok(());
        }
        let state = match &mut *known {
            Some(state) => state,
            unknown => unknown.insert(self.start(&*log)?),
        };
        state.followed = state.followed.caught_up(&*log, &state.key)?;
        follower(&*log, &state.key)
    }

    /// The keys to go by while the log is out of reach. A shared one may be ahead of the files.
    pub(crate) fn last_keys_in_force(&self) -> Result<Arc<Keyring>, RegistryFault> {
        let known = lock(&self.known);
        match known.as_ref().and_then(|known| known.in_force.as_ref()) {
            Some(last) if self.store.is_shared() => last.keyring.clone(),
            _ => self.source.trust().keyring.clone(),
        }
    }

    /// The keys that a writer would go by. Changes nothing.
    pub(crate) fn in_force(&self) -> Result<InForce, Error> {
        let (log, key) = self.snapshot()?;
        let logged = Followed::load(&*self.store, &key, &*log)?.caught_up(&*log, &key)?.keys;
        let (trust, now) = (self.source.trust(), self.source.clock().now());
        Ok(InForce::new(trust, &logged, self.store.is_shared(), now).0)
    }

    /// Signs and stores a checkpoint of the whole log. `None` if there is no endorsed log key.
    pub(crate) fn checkpoint(&self) -> Result<Option<Checkpoint>, Error> {
        self.begin()?.commit_with_checkpoint()
    }

    /// Covers what this process has appended since its last checkpoint.
    pub(crate) fn pay_checkpoint(&self) {
        if lock(&self.known).as_ref().is_some_and(|known| known.owes_checkpoint) {
            self.checkpoint().map(drop).unwrap_or_else(|error| {
                tracing::warn!("the checkpoint was not refreshed: {error}")
            });
        }
    }
}

impl Known {
    fn new(key: ChainKey, log_key: Option<SigningKey>, followed: Followed) -> Self {
        let (durable, cached) = (followed.position, followed.position.head.records);
        Self {
            key,
            log_key,
            log_key_has_lapsed: false,
            followed,
            in_force: None,
            cached,
            durable,
            checkpointed: None,
            owes_checkpoint: false,
        }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.pay_checkpoint();
    }
}
