//! One process's view of one log: how far it has read, and which keys count there.

use std::sync::{Arc, Mutex, atomic::AtomicBool};

use handseal_audit::{
    ChainKey,
    records::{keys::KeyLog, policy::Rules},
};
use handseal_core::{Timestamp, lock};
use handseal_gateway::Settings;
use handseal_identity::SigningKey;
use handseal_store::{FileStore, Log, Store};

use crate::{
    Error, KeySource, KeysInForce,
    partners::logged::{LoggedPartners, PartnerLog},
    position::Position,
    read_ahead::ReadAhead,
    summary::LogSummary,
    watermark::{Saved, Standing, Watermark, WatermarkFiles},
    witnesses::{logged::WitnessLog, transport::WitnessTransport, witness::Witness},
};

/// A store, with the keys under which it is written.
pub struct Ledger {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) source: Arc<dyn KeySource>,
    pub(crate) watermark_files: Option<WatermarkFiles>,
    /// How far this process has seen the log get. Taken after `state`.
    pub(crate) watermark: Mutex<(Watermark, Saved)>,
    /// Whether it has been reported that the clock is behind the log.
    pub(crate) has_named_clock: AtomicBool,
    pub(crate) read_ahead: ReadAhead,
    /// Held for as long as the log is being read or written.
    pub(crate) state: Mutex<Option<WriterState>>,
    /// What the log last said about keys, and what followed from it. Never held over the store.
    pub(crate) keys: Mutex<(LoggedKeys, Option<Arc<KeysInForce>>)>,
    pub(crate) witness_transport: Mutex<Option<Arc<dyn WitnessTransport>>>,
    /// The witnesses as they were last read. Never held over the store.
    pub(crate) last_witnesses: Mutex<Vec<Witness>>,
}

/// What a log says of our own keys, and of partners.
pub(crate) type LoggedKeys = (Arc<KeyLog>, Arc<PartnerLog>);

/// What this process knows between transactions.
pub(crate) struct WriterState {
    pub(crate) key: ChainKey,
    pub(crate) log_key: Option<Arc<SigningKey>>,
    /// Whether it has been reported as no longer endorsed.
    pub(crate) log_key_has_lapsed: bool,
    pub(crate) summary: LogSummary,
    /// The keys that the last commit brought the log up to date with.
    pub(crate) recorded: Option<Arc<KeysInForce>>,
    /// The settings that were last decided under, and how the log names their rules.
    pub(crate) rules: Option<(Arc<Settings>, Rules)>,
    /// The number of records that the cache covers, and of those about keys among them.
    pub(crate) cached: (u64, u64),
    /// How much of the log is known to be on the disk.
    pub(crate) durable: Position,
    /// When this process last signed a checkpoint, and whether it has appended since.
    pub(crate) checkpointed: Option<Timestamp>,
    pub(crate) owes_checkpoint: bool,
}

impl Ledger {
    /// Reads nothing yet.
    pub fn new(store: Arc<dyn Store>, source: Arc<dyn KeySource>) -> Self {
        let watermark_files = source.home().and_then(|home| WatermarkFiles::new(home, &*store));
        let (watermark, has_named_clock, state, keys) = Default::default();
        let (read_ahead, witness_transport, last_witnesses) = Default::default();
        Self {
            store,
            source,
            watermark_files,
            watermark,
            has_named_clock,
            read_ahead,
            state,
            keys,
            witness_transport,
            last_witnesses,
        }
    }

    /// Which keys count: those configured now, under the log as this process last read it. This is
    /// the one answer in a running process, and it never waits for the store.
    pub fn keys_in_force(&self) -> Arc<KeysInForce> {
        // Files are written before they are logged. Read in the other order, they could look rolled back.
        let ((logged, partners), known) = &mut *lock(&self.keys);
        let configured = self.source.configured_keys();
        known.take_if(|known| !known.is_from(&configured, logged, partners));
        let (log_outranks, now) = (self.store.is_shared(), self.source.clock().now());
        let work_out = || {
            let logged = (logged.clone(), self.partners(partners));
            KeysInForce::new(configured, logged, &[], log_outranks, now).into()
        };
        known.get_or_insert_with(work_out).clone()
    }

    /// The same after reading the log, which this leaves unchanged. A home whose log is its own
    /// has its keys in files too, and can do without: its chain key may be elsewhere.
    pub fn read_keys_in_force(&self) -> Result<Arc<KeysInForce>, Error> {
        // Before the snapshot, or another process could take it past that.
        let (state, known) = (lock(&self.state), self.homes_watermark());
        let read = self.snapshot().and_then(|(log, key)| {
            let summary = match &*state {
                Some(state) if state.summary.position.is_in(&*log)? => {
                    state.summary.caught_up(&*log, &key)
                }
                _ => self.cached_summary(&key, &*log)?.caught_up(&*log, &key),
            }?;
            known.check(self.store_name(), &*log, &summary).map(|_| summary)
        });
        match read {
            Ok(summary) => lock(&self.keys).0 = (summary.keys, summary.partners),
            // The files may lack a revocation too.
            Err(error @ (Error::LogCut(_) | Error::OlderCopy(..) | Error::OtherStore(_))) => {
                return Err(error);
            }
            Err(error) if self.store.is_shared() => return Err(error),
            Err(_) => {}
        }
        Ok(self.keys_in_force())
    }

    pub(crate) fn partners(&self, log: &Arc<PartnerLog>) -> LoggedPartners {
        LoggedPartners { log: log.clone(), store: self.store.clone(), source: self.source.clone() }
    }

    /// What the log said of witnesses at this process's last transaction.
    pub(crate) fn logged_witnesses(&self) -> Arc<WitnessLog> {
        lock(&self.state).as_ref().map(|state| state.summary.witnesses.clone()).unwrap_or_default()
    }

    /// The key that signs checkpoints, if there is one.
    pub fn log_key(&self) -> Option<Arc<SigningKey>> {
        self.source.log_key(false).ok().flatten()
    }

    /// The log as it stands, if it is the home's.
    pub fn own_log(&self) -> Result<Box<dyn Log + '_>, Error> {
        let (known, log) = (self.homes_watermark(), self.store.snapshot()?);
        self.check_store(&known, &*log).map(|()| log)
    }

    /// What keeps the home's watermark from guarding the log, if anything.
    pub fn watermark_problem(&self) -> Option<String> {
        self.watermark_files.as_ref()?.problem()
    }

    /// The log as it stands, and the key that authenticates it. Changes nothing.
    pub fn snapshot(&self) -> Result<(Box<dyn Log + '_>, ChainKey), Error> {
        let log = self.own_log()?;
        let is_empty = log.read(0).next().is_none();
        match self.source.chain_key(false) {
            // An empty log needs no key, and may not have one yet.
            Err(Error::ChainKeyMissing(_)) if is_empty => Ok((log, ChainKey::new(&[0; 32]))),
            key => Ok((log, key?)),
        }
    }

    /// Fails if the log lacks records that the home knows of, and nobody has recovered it.
    pub fn check_watermark(&self) -> Result<(), Error> {
        // Before the snapshot, or another process could take it past that.
        let (known, (log, key)) = (self.homes_watermark(), self.snapshot()?);
        let summary = self.cached_summary(&key, &*log)?.caught_up(&*log, &key)?;
        known.check(self.store_name(), &*log, &summary).map(drop)
    }

    /// The time in the last record, and the time up to which a recovery bars messages.
    pub fn dates(&self) -> Result<(Timestamp, Timestamp), Error> {
        let (log, key) = self.snapshot()?;
        let summary = self.cached_summary(&key, &*log)?.caught_up(&*log, &key)?;
        Ok((summary.last, summary.recovery.highest_floor()))
    }

    /// Fails if `log` is not the home's.
    pub(crate) fn check_store(&self, known: &Watermark, log: &dyn Log) -> Result<(), Error> {
        let is_another = !["", self.store_name()].contains(&known.store());
        if is_another
            && self.store.folder().is_some_and(|folder| FileStore::new(folder).has_moved())
        {
            return Err(Error::OtherStore(known.store().into()));
        }
        let checked = known.check_store(self.store_name(), log);
        if checked.is_err() && self.store.is_shared() && log.read(0).next().is_none() {
            // That has better advice for a log that is yet to be moved in.
            self.source.may_begin_shared_log()?;
        }
        checked
    }

    pub(crate) fn cached_summary(
        &self,
        key: &ChainKey,
        log: &dyn Log,
    ) -> Result<LogSummary, Error> {
        LogSummary::load(&*self.store, &*self.source, key, log)
    }

    /// What the home knows of its log.
    pub(crate) fn homes_watermark(&self) -> Watermark {
        self.watermark_files.as_ref().map(WatermarkFiles::read).unwrap_or_default()
    }

    pub(crate) fn store_name(&self) -> &str {
        self.watermark_files.as_ref().map_or("", |files| &files.store)
    }

    /// Catches up without the store's lock, and lets `follower` do so too. That is told how many records
    /// are there to stay: in files, the last may be those of a commit that is about to fail.
    pub(crate) fn read_unlocked(
        &self,
        follower: impl FnOnce(&dyn Log, &ChainKey, u64) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.read_ahead.renew();
        let (mut state, log) = (lock(&self.state), self.store.snapshot()?);
        if log.read(0).next().is_none() {
            return Ok(());
        }
        let (state, _) = self.catch_up(&mut state, &*log)?;
        let kept = self.homes_watermark().records().max(state.summary.checkpointed());
        follower(&*log, &state.key, if self.store.is_remote() { u64::MAX } else { kept })
    }

    /// Fails if the chain key did not write the records, or if they do not extend the checkpoint
    /// and all that this process has seen.
    pub(crate) fn catch_up<'a>(
        &self,
        state: &'a mut Option<WriterState>,
        log: &dyn Log,
    ) -> Result<(&'a mut WriterState, Standing), Error> {
        let state = match state {
            Some(state) => state,
            unknown => unknown.insert(self.start(log)?),
        };
        state.summary = match state.summary.caught_up(log, &state.key) {
            Err(Error::LogCut(_)) if !state.summary.position.is_in(log)? => {
                *state = self.start(log)?;
                state.summary.caught_up(log, &state.key)?
            }
            summary => summary?,
        };
        let standing = lock(&self.watermark).0.check(self.store_name(), log, &state.summary)?;
        lock(&self.keys).0 = (state.summary.keys.clone(), state.summary.partners.clone());
        Ok((state, standing))
    }

    fn start(&self, log: &dyn Log) -> Result<WriterState, Error> {
        let is_new = log.read(0).next().is_none() && log.checkpoint().is_none();
        if is_new && self.store.is_shared() {
            self.source.may_begin_shared_log()?;
        }
        let key = self.source.chain_key(is_new)?;
        let summary = self.cached_summary(&key, log)?;
        Ok(WriterState::new(key, self.source.log_key(log.checkpoint().is_some())?, summary))
    }
}

impl WriterState {
    pub(crate) fn new(
        key: ChainKey,
        log_key: Option<Arc<SigningKey>>,
        summary: LogSummary,
    ) -> Self {
        let (durable, cached) =
            (summary.position, (summary.position.head.records, summary.key_records));
        Self {
            key,
            log_key,
            log_key_has_lapsed: false,
            summary,
            recorded: None,
            rules: None,
            cached,
            durable,
            checkpointed: None,
            owes_checkpoint: false,
        }
    }
}
