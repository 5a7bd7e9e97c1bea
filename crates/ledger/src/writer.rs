//! The one way to write to a log: lock, catch up, append, commit.

use std::{
    ops::Deref,
    sync::{Arc, MutexGuard},
    time::Duration,
};

use handseal_audit::{
    ChainKey, Checkpoint, Event, Head,
    records::{action, keys::KeyLog},
};
use handseal_core::{Timestamp, lock};
use handseal_identity::Signer;
use handseal_store::{Log, Transaction};
use serde::Serialize;

use crate::{
    Error, KeysInForce, Ledger, ledger::WriterState, position::Position, summary::LogSummary,
};

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
/// A start reads up to this many records past the cache: under a millisecond of work.
const CACHE_INTERVAL: u64 = 256;
const STARTED: &str = "a writer is made only once the log has been read";

impl Ledger {
    /// Locks the store, catches up with it, and appends what the log lacks of the configured keys.
    pub fn begin(&self) -> Result<Writer<'_>, Error> {
        let (mut state, log) = (lock(&self.state), self.store.lock()?);
        self.catch_up(&mut state, &*log)?;
        let mut writer = Writer::new(self, log, state);
        writer.record_repair()?;
        writer.record_keys()?;
        Ok(writer)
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
            state,
        }
    }

    /// The time of this transaction's decisions and records.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// [`now`](Self::now) or, if a writer with a faster clock has logged a later time, that. What
    /// ends at this time spares the records so far. A clock beyond the window is wrong, not fast.
    pub fn after_all_records(&self) -> Timestamp {
        let window = self.ledger.source.settings().replay_limits().window;
        let is_fast = (self.now..=self.now.after(window)).contains(&self.staged.latest);
        if is_fast { self.staged.latest } else { self.now }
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

    /// Whether there is anything to commit.
    pub fn has_appended(&self) -> bool {
        !self.lines.is_empty()
    }

    /// Logs whatever the key files say that the log does not.
    pub fn record_keys(&mut self) -> Result<(), Error> {
        let (configured, last) = (self.ledger.source.configured_keys(), self.recorded.as_ref());
        if last.is_some_and(|last| last.is_from(&configured, &self.staged.keys)) {
            return Ok(());
        }
        let log_outranks = self.ledger.store.is_shared();
        let (keys, mut events) =
            KeysInForce::new(configured.clone(), self.staged.keys.clone(), log_outranks, self.now);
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
        for event in events {
            self.append(&event.event())?;
            Arc::make_mut(&mut self.staged.keys).apply(event)?;
        }
        self.recorded = Some(KeysInForce { logged: self.staged.keys.clone(), ..keys }.into());
        Ok(())
    }

    /// Makes what was appended durable, and what other writers appended before it.
    pub fn commit(mut self) -> Result<Committed<'a>, Error> {
        let state = self.state.as_ref().expect(STARTED);
        let is_owed = state.owes_checkpoint || !self.lines.is_empty();
        let is_due =
            state.checkpointed.is_none_or(|last| last.distance(self.now) >= CHECKPOINT_INTERVAL);
        // A log key that cannot sign costs a checkpoint, and never a record.
        let checkpoint = if is_owed && is_due { self.sign_checkpoint() } else { Ok(None) };
        let checkpoint = checkpoint.unwrap_or_else(|error| {
            tracing::warn!("the checkpoint was not refreshed: {error}");
            None
        });
        self.finish(is_owed && is_due, checkpoint.as_ref())?;
        Ok(Committed(self))
    }

    /// The same, with a checkpoint whether or not one is due. `None` with no endorsed log key.
    pub fn commit_with_checkpoint(mut self) -> Result<Option<Checkpoint>, Error> {
        let checkpoint = self.sign_checkpoint()?;
        self.finish(true, checkpoint.as_ref()).map(|()| checkpoint)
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
        state.owes_checkpoint =
            !with_checkpoint && (state.owes_checkpoint || !self.lines.is_empty());
        state.checkpointed = with_checkpoint.then_some(self.now).or(state.checkpointed);
        (state.summary, state.recorded) = (self.staged.clone(), self.recorded.clone());
        *lock(&self.ledger.keys) = (self.staged.keys.clone(), self.recorded.clone());
        if self.head.records.saturating_sub(state.cached)
            >= CACHE_INTERVAL.max(self.staged.keys.weight() as u64)
        {
            self.staged.save(&*self.ledger.store, &state.key);
            state.cached = self.head.records;
        }
        Ok(())
    }

    fn sign_checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        let endorsed = self.keys_in_force().log_keys.clone();
        let state = self.state.as_mut().expect(STARTED);
        let is_endorsed = |key: &Arc<dyn Signer>| endorsed.contains(&key.public());
        if !state.log_key.as_ref().is_some_and(is_endorsed) {
            // It may have been made, or replaced, since this process started.
            state.log_key = self.ledger.source.log_key(false).ok().flatten();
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

    fn record_repair(&mut self) -> Result<(), Error> {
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
