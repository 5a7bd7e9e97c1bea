//! The one way to write to a log: lock, catch up, append, commit.

use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::{Arc, MutexGuard, atomic::Ordering},
    time::Duration,
};

use handseal_audit::{
    ChainKey, Checkpoint, Event, Head, Outcome,
    records::{
        action,
        keys::{KeyEvent, KeyLog},
        partner::PartnerRecord,
        policy::Rules,
        prune::Prune,
        recovery::{Recovery, StoreInstance},
        witness::{WitnessEvent, WitnessRecord},
    },
};
use handseal_core::{Digest, OrgName, Timestamp, lock};
use handseal_gateway::Settings;
use handseal_identity::{Partner, PartnerChange, Registry, SigningKey, Statement};
use handseal_replay::Guard;
use handseal_store::{Log, Transaction};
use serde::Serialize;

use crate::{
    ConfiguredKeys, Error, KeysInForce, Ledger,
    ledger::WriterState,
    partners::{
        copies,
        logged::{LoggedPartners, Place},
    },
    position::Position,
    summary::LogSummary,
    watermark::{Standing, WatermarkFiles},
    witnesses::logged::WitnessLog,
};

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
/// A start reads up to this many records past the cache: under a millisecond of work.
const CACHE_INTERVAL: u64 = 256;
pub(crate) const ANOTHER_INSTANCE: &str = "the database was restored, copied or failed over";
const STARTED: &str = "a writer is made only once the log has been read";

impl Ledger {
    /// Locks the store, catches up with it, and appends what the log lacks of the configured keys.
    pub fn begin(&self) -> Result<Writer<'_>, Error> {
        self.read_ahead.run(&*self.store, || self.read_unlocked(|_, _, _| Ok(())));
        let (mut state, log) = (lock(&self.state), self.store.lock()?);
        let (known, store) = (self.homes_watermark(), self.store_name());
        // First, since a new log would otherwise be begun in the wrong place.
        self.check_store(&known, &*log)?;
        let (caught_up, seen) = self.catch_up(&mut state, &*log)?;
        let standing = seen.max(known.check(store, &*log, &caught_up.summary)?);
        let last = caught_up.summary.last;
        let mut writer = Writer::new(self, log, state);
        self.warn_if_behind(last);
        writer.record_repair()?;
        if writer.is_another_instance() {
            tracing::warn!("{ANOTHER_INSTANCE}, so messages dated until now are refused as stale");
            let mut recovery = self.recovery_after(&writer.staged.recovery, ANOTHER_INSTANCE);
            let floor = recovery.floors.entry(Guard::EVERY_KEY).or_default();
            *floor = writer.now.max(*floor);
            writer.record_recovery(recovery)?;
        } else if standing == Standing::Recovered {
            // Whoever ran `recover` did not know what this home knows.
            let recovery = self
                .recovery_after(&writer.staged.recovery, "another home saw records that are lost");
            let floor = recovery.floors.get(&Guard::EVERY_KEY).copied().unwrap_or_default();
            if recovery.barred.iter().any(|span| {
                span.1 > floor && !writer.staged.recovery.barred.iter().any(|known| known == span)
            }) {
                writer.record_recovery(recovery)?;
            }
            writer.recall_statements();
        }
        let has_recovered = writer.is_another_instance() || standing == Standing::Recovered;
        writer.record_keys()?;
        if has_recovered {
            writer.recall_partners(Vec::new())?;
        }
        writer.record_instance()?;
        Ok(writer)
    }

    /// Says, once, that the clock is behind the time in the log's `last` record.
    pub(crate) fn warn_if_behind(&self, last: Timestamp) {
        let now = self.source.clock().now();
        if last > now.after(self.source.settings().window())
            && !self.has_named_clock.swap(true, Ordering::Relaxed)
        {
            tracing::warn!(
                "this clock shows {now}, and the last record is dated {last}: one of the two is wrong. If it is this one, put it right, and repeat any `recover --restored` that was run on it"
            );
        }
    }

    /// `last` with a new cause, barring also every message that the home or this process accepted.
    pub(crate) fn recovery_after(&self, last: &Recovery, cause: &str) -> Recovery {
        let mut recovery = Recovery { cause: cause.into(), kept_in: None, ..last.clone() };
        let now = self.source.clock().now();
        recovery.barred.add(self.homes_watermark().dates.iter(), now);
        recovery.barred.add(lock(&self.watermark).0.dates.iter(), now);
        recovery
    }

    /// Signs and stores a checkpoint of the log as it stands. No witness is asked.
    pub(crate) fn checkpoint(&self) -> Result<Checkpoint, Error> {
        match self.begin()?.commit_with_checkpoint()? {
            Some(checkpoint) => Ok(checkpoint),
            None => Err(self
                .source
                .log_key(false)?
                .map_or(Error::NoLogKey, |key| Error::LogKeyUnendorsed(key.public()))),
        }
    }

    /// Covers what this process has appended since its last checkpoint.
    pub fn flush_checkpoint(&self) {
        let is_owed = lock(&self.state).as_ref().is_some_and(|state| state.owes_checkpoint);
        if is_owed && let Err(error) = self.begin().and_then(Writer::commit_with_checkpoint) {
            tracing::warn!("the checkpoint was not refreshed: {error}");
        }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.flush_checkpoint();
    }
}

/// An open transaction. What is appended counts only once it is committed.
pub struct Writer<'a> {
    ledger: &'a Ledger,
    log: Box<dyn Transaction + 'a>,
    state: MutexGuard<'a, Option<WriterState>>,
    /// The log with what has been appended, but for its position, which is that of the last commit.
    staged: LogSummary,
    head: Head,
    lines: Vec<Vec<u8>>,
    now: Timestamp,
    /// The keys that the log has been brought up to date with.
    recorded: Option<Arc<KeysInForce>>,
    /// Statements to log again, if the log has lost them.
    remembered: Vec<Statement>,
    /// The partners that have more than a renewal in this transaction.
    changed: BTreeMap<OrgName, Arc<Partner>>,
}

/// A transaction that has been committed, and still holds the lock.
pub struct Committed<'a>(Writer<'a>);

impl<'a> Deref for Committed<'a> {
    type Target = Writer<'a>;

    fn deref(&self) -> &Writer<'a> {
        &self.0
    }
}

impl<'a> Writer<'a> {
    /// A writer that has yet to log anything of its own accord.
    pub(crate) fn new(
        ledger: &'a Ledger,
        log: Box<dyn Transaction + 'a>,
        state: MutexGuard<'a, Option<WriterState>>,
    ) -> Self {
        let WriterState { summary, recorded, .. } = state.as_ref().expect(STARTED);
        let (staged, recorded, now) =
            (summary.clone(), recorded.clone(), ledger.source.clock().now());
        Self {
            ledger,
            log,
            head: staged.position.head,
            staged,
            lines: Vec::new(),
            now,
            recorded,
            remembered: Vec::new(),
            changed: BTreeMap::new(),
            state,
        }
    }

    /// The time of this transaction's decisions and records.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// The latest time in any record, by whatever clock.
    pub fn latest(&self) -> Timestamp {
        self.staged.latest
    }

    /// The hash of the first record, which names the log.
    pub fn first_leaf(&self) -> Option<Digest> {
        self.staged.first_leaf
    }

    /// The log's latest recovery.
    pub(crate) fn recovery(&self) -> &Arc<Recovery> {
        &self.staged.recovery
    }

    /// What follows from the log's prunes.
    pub(crate) fn pruned(&self) -> Prune {
        self.staged.pruned
    }

    pub(crate) fn record_prune(&mut self, prune: Prune) -> Result<u64, Error> {
        self.staged.pruned = self.staged.pruned.and(prune);
        self.append(&prune.event())
    }

    /// The lines that have been appended, and are yet to be committed.
    pub(crate) fn appended(&self) -> &[Vec<u8>] {
        &self.lines
    }

    /// Notes the dates of messages that are about to be accepted, to be barred if the log goes back.
    pub(crate) fn accept_dates(&self, dates: impl Iterator<Item = Timestamp>) {
        lock(&self.ledger.watermark).0.dates.add(dates.map(|date| (date, date)), self.now);
    }

    /// The log as it was when the transaction began.
    pub(crate) fn log(&self) -> &dyn Log {
        &*self.log
    }

    /// The end of what has been committed.
    pub(crate) fn tip(&self) -> Position {
        self.staged.position
    }

    pub(crate) fn chain_key(&self) -> &ChainKey {
        &self.state.as_ref().expect(STARTED).key
    }

    /// Which keys count in this transaction.
    pub fn keys_in_force(&self) -> &KeysInForce {
        self.recorded.as_ref().expect("a writer records the keys before it is handed out")
    }

    /// What the log says about keys.
    pub fn key_log(&self) -> &KeyLog {
        &self.staged.keys
    }

    /// Returns the position that the record will have.
    pub(crate) fn append(&mut self, event: &Event<'_, impl Serialize>) -> Result<u64, Error> {
        let key = &self.state.as_ref().expect(STARTED).key;
        self.lines.push(self.head.append(key, self.now, event)?);
        self.staged.push(self.head.hash, self.now);
        Ok(self.head.records - 1)
    }

    /// The partners, with what has been appended.
    pub fn partners(&self) -> LoggedPartners {
        self.ledger.partners(&self.staged.partners)
    }

    /// Logs a change to `before` that has been accepted.
    pub(crate) fn append_partner(
        &mut self,
        before: &Partner,
        change: PartnerChange,
    ) -> Result<(), Error> {
        let (org, after) = (before.org().clone(), Arc::new(before.with(change.clone())?));
        let (record, tip) = (PartnerRecord::new(org.clone(), change), self.tip());
        let place = Place(tip.cursor, self.lines.len() + usize::from(tip.head.records > 0));
        self.append(&record.event())?;
        if !matches!(record.change, PartnerChange::Renewal { .. }) {
            self.changed.insert(org.clone(), after.clone());
        }
        Arc::make_mut(&mut self.staged.partners).note(org, record.part(), place, Some(after));
        Ok(())
    }

    /// Logs again what the log has lost of these partners, and of those that the home has copies of.
    pub(crate) fn recall_partners(&mut self, mut partners: Vec<Partner>) -> Result<(), Error> {
        partners.extend(self.ledger.source.home().into_iter().flat_map(copies::load));
        partners.iter().try_for_each(|partner| self.recall_partner(partner))?;
        self.record_keys()
    }

    /// The witnesses, with what has been appended.
    pub(crate) fn witnesses(&self) -> &WitnessLog {
        &self.staged.witnesses
    }

    pub(crate) fn append_witness(&mut self, event: WitnessEvent) -> Result<(), Error> {
        let record = WitnessRecord::new(event);
        let at = self.append(&record.event())?;
        Arc::make_mut(&mut self.staged.witnesses).take(at, self.now, record.event);
        Ok(())
    }

    /// Whether there is anything to commit.
    pub fn has_appended(&self) -> bool {
        !self.lines.is_empty()
    }

    /// Logs whatever the key files say that the log does not.
    pub fn record_keys(&mut self) -> Result<(), Error> {
        self.record_configured(&self.ledger.source.configured_keys())
    }

    /// Logs an owner's export, unless it [is behind](KeysInForce::with_update). Only for a shared
    /// store, where the log outranks the key files.
    pub fn record_export(&mut self, exported: &str) -> Result<(), Error> {
        if let Some(next) = self.keys_in_force().with_update(exported, self.now)? {
            self.record_configured(&next.configured)?;
        }
        self.record_keys()
    }

    fn record_configured(&mut self, configured: &Arc<ConfiguredKeys>) -> Result<(), Error> {
        let last = self.recorded.as_ref();
        if last
            .is_some_and(|last| last.is_from(configured, &self.staged.keys, &self.staged.partners))
        {
            return Ok(());
        }
        let log_outranks = self.ledger.store.is_shared();
        let keys = KeysInForce::new(
            configured.clone(),
            (self.staged.keys.clone(), self.partners()),
            &self.remembered,
            log_outranks,
            self.now,
        );
        let mut events = keys.events()?;
        // Homes that share a store may pin different owners, and must not take turns saying so.
        // Nor does one that has missed a succession bring the old owner back.
        if let Some(pinned) = &configured.owners
            && last.is_none_or(|last| last.configured.owners != configured.owners)
            && let Some(change) =
                self.staged.keys.owners_change(if log_outranks { &keys.owners } else { pinned })
        {
            events.insert(0, change);
        }
        if !events.is_empty() {
            self.ledger.source.sync_keys()?;
        }
        self.append_key_events(events)?;
        self.recorded = Some(
            KeysInForce { logged: self.staged.keys.clone(), unlogged: Vec::new(), ..keys }.into(),
        );
        Ok(())
    }

    /// Logs the access rules and the mode of `settings`, unless those are the last that the log has.
    pub(crate) fn record_rules(&mut self, settings: &Arc<Settings>) -> Result<(), Error> {
        let known = &mut self.state.as_mut().expect(STARTED).rules;
        known.take_if(|(of, _)| !Arc::ptr_eq(of, settings));
        let (_, rules) = known.get_or_insert_with(|| {
            let default_agent = settings.sessions.default_agent.clone();
            (settings.clone(), Rules::new(&settings.policy, settings.mode, default_agent))
        });
        if self.staged.rules.first() == Some(rules) {
            return Ok(());
        }
        let rules = rules.clone();
        let is_logged = self.staged.rules.iter().any(|logged| logged.id == rules.id);
        for detail in rules.details(&settings.policy, is_logged) {
            self.append(&Event::new(action::GATEWAY_POLICY, &detail))?;
        }
        self.staged.put_in_force(&rules);
        Ok(())
    }

    /// Whether the store is another instance than the log last named.
    pub(crate) fn is_another_instance(&self) -> bool {
        self.staged.instance.as_deref().zip(self.log.instance()).is_some_and(|(was, is)| was != is)
    }

    pub(crate) fn record_instance(&mut self) -> Result<(), Error> {
        if let Some(instance) =
            self.log.instance().filter(|is| self.staged.instance.as_deref() != Some(is))
        {
            self.staged.instance = Some(instance.into());
            self.append(&Event::new(action::STORE, &StoreInstance { instance: instance.into() }))?;
        }
        Ok(())
    }

    pub(crate) fn record_recovery(&mut self, recovery: Recovery) -> Result<(), Error> {
        let name = if recovery.kept_in.is_some() { action::RECOVER } else { action::RESTORE };
        self.append(&Event { outcome: Outcome::Flagged, ..Event::new(name, &recovery) })?;
        self.staged.recovery = recovery.into();
        self.recall_statements();
        Ok(())
    }

    /// Has the next `record_keys` log the revocations that the home has seen.
    fn recall_statements(&mut self) {
        let files = self.ledger.watermark_files.iter();
        (self.remembered, self.recorded) =
            (files.flat_map(WatermarkFiles::statements).collect(), None);
    }

    /// Logs `registry` although it takes over another owner's agents, which
    /// [`record_keys`](Self::record_keys) never does. The caller has checked who signed it.
    pub fn record_takeover(&mut self, registry: &Registry) -> Result<(), Error> {
        // A succession goes first, since the registry may be the successor's.
        self.record_keys()?;
        self.append_key_events(self.staged.keys.registry_changes(registry)?)?;
        self.record_keys()
    }

    fn append_key_events(&mut self, events: Vec<KeyEvent>) -> Result<(), Error> {
        for event in events {
            self.append(&event.event())?;
            self.staged.key_records += 1;
            Arc::make_mut(&mut self.staged.keys).apply(event)?;
        }
        Ok(())
    }

    /// Makes what was appended durable, and what other writers appended before it.
    pub fn commit(mut self) -> Result<Committed<'a>, Error> {
        let state = self.state.as_ref().expect(STARTED);
        let is_owed = state.owes_checkpoint || !self.lines.is_empty();
        let is_due =
            state.checkpointed.is_none_or(|last| last.distance(self.now) >= CHECKPOINT_INTERVAL);
        let checkpoint = if is_owed && is_due { self.sign_checkpoint()? } else { None };
        self.finish(is_owed && is_due, checkpoint.as_ref())?;
        Ok(Committed(self))
    }

    /// The same, with a checkpoint whether or not one is due. `None` with no endorsed log key.
    pub fn commit_with_checkpoint(self) -> Result<Option<Checkpoint>, Error> {
        Ok(self.commit_and_sign()?.0)
    }

    /// The same, and also returns the end of the log.
    pub(crate) fn commit_and_sign(mut self) -> Result<(Option<Checkpoint>, Position), Error> {
        let checkpoint = self.sign_checkpoint()?;
        self.finish(true, checkpoint.as_ref()).map(|()| (checkpoint, self.tip()))
    }

    fn finish(
        &mut self,
        with_checkpoint: bool,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<(), Error> {
        let note = checkpoint.map(|checkpoint| checkpoint.to_string().into_bytes());
        let note = note.filter(|note| self.log.checkpoint() != Some(note));
        let state = self.state.as_mut().expect(STARTED);
        // A writer that was killed, or whose sync failed, may have left lines that a caller relies on.
        if self.staged.position != state.durable && !self.staged.is_checkpointed() {
            self.log.resync_from(state.durable.cursor)?;
        }
        if self.head.records > state.durable.head.records || note.is_some() {
            let cursor = self.log.commit(&self.lines, note.as_deref())?;
            if !self.lines.is_empty() {
                self.staged.position = Position { head: self.head, cursor };
            }
        }
        state.durable = self.staged.position;
        let (watermark, saved) = &mut *lock(&self.ledger.watermark);
        watermark.advance(self.ledger.store_name(), &self.staged);
        if let Some(files) = self.ledger.watermark_files.as_ref().filter(|_| self.head.records > 0)
        {
            files.save(watermark, &self.staged.keys, saved, self.now);
        }
        state.owes_checkpoint =
            !with_checkpoint && (state.owes_checkpoint || !self.lines.is_empty());
        state.checkpointed = with_checkpoint.then_some(self.now).or(state.checkpointed);
        (state.summary, state.recorded) = (self.staged.clone(), self.recorded.clone());
        *lock(&self.ledger.keys) =
            ((self.staged.keys.clone(), self.staged.partners.clone()), self.recorded.clone());
        if let Some(home) = self.ledger.source.home() {
            self.changed.values().for_each(|partner| copies::save(home, partner));
        }
        self.ledger.source.save_caches();
        // A start is not to read a bundle, which is as long as many records, nor to hash the whole
        // registry for each change to it.
        let (weight, now) =
            (self.staged.keys.weight() as u64, (self.head.records, self.staged.key_records));
        let cost =
            now.0.saturating_sub(state.cached.0) + now.1.saturating_sub(state.cached.1) * weight;
        if !self.changed.is_empty()
            || cost >= CACHE_INTERVAL.max(self.staged.keys.statements().others().len() as u64)
        {
            self.staged.save(&*self.ledger.store, &state.key, now.1 != state.cached.1);
            state.cached = now;
        }
        Ok(())
    }

    fn sign_checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        let endorsed = self.keys_in_force().log_keys.clone();
        let state = self.state.as_mut().expect(STARTED);
        let is_endorsed = |key: &Arc<SigningKey>| endorsed.contains(&key.public());
        if !state.log_key.as_ref().is_some_and(is_endorsed) {
            // It may have been made, or replaced, since this process started.
            state.log_key = self.ledger.log_key();
        }
        let key = state.log_key.as_ref().filter(|key| is_endorsed(key));
        let has_lapsed =
            key.is_none() && state.log_key.is_some() && self.log.checkpoint().is_some();
        if !std::mem::replace(&mut state.log_key_has_lapsed, has_lapsed) && has_lapsed {
            tracing::warn!(
                "no current owner endorses this home's log key, so it signs no checkpoints: see `handseal doctor`"
            );
        }
        let (Some(key), Some(first_leaf)) = (key, self.staged.first_leaf) else { return Ok(None) };
        Ok(Some(Checkpoint::sign(&Checkpoint::origin_of(first_leaf), &self.staged.tree, &**key)?))
    }

    pub(crate) fn record_repair(&mut self) -> Result<(), Error> {
        // Following stops early only at a line with the zeros that a power cut leaves.
        let zeroed = self
            .tip()
            .lines_after(&*self.log)?
            .and_then(|mut rest| rest.next())
            .transpose()?
            .map(|line| line.cursor);
        let bytes = self.log.bytes_from(zeroed);
        if bytes == 0 {
            return Ok(());
        }
        let file = self.log.set_tail_aside(zeroed)?;
        tracing::warn!("the log ended in an unfinished write; its bytes are kept in {file}");
        self.append(&Event::new(
            action::REPAIR,
            &serde_json::json!({ "bytes": bytes, "keptIn": file }),
        ))
        .map(drop)
    }
}
