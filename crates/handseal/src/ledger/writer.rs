use std::{
    ops::Deref,
    sync::{Arc, MutexGuard},
    time::Duration,
};

use handseal_audit::{ChainKey, Checkpoint, Event, Head};
use handseal_core::Timestamp;
use handseal_identity::{Keyring, RegistryFault};
use serde::Serialize;

use super::{Followed, InForce, KeyLog, Known, Ledger, Position};
use crate::{
    Error,
    store::{Log, Transaction},
};

/// The action that records the setting aside of a torn write.
pub(crate) const REPAIR_ACTION: &str = "log.repair";

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
/// A start reads up to this many records past the cache: under a millisecond of work.
const CACHE_INTERVAL: u64 = 256;
const STARTED: &str = "a writer is made only once the log has been read";

/// An open transaction. What is appended counts only once it is committed.
pub(crate) struct Writer<'a> {
    ledger: &'a Ledger,
    log: Box<dyn Transaction + 'a>,
    known: MutexGuard<'a, Option<Known>>,
    /// The log with what has been appended, but for its position, which is that of the last commit.
    staged: Followed,
    head: Head,
    lines: Vec<Vec<u8>>,
    now: Timestamp,
    in_force: InForce,
}

/// A transaction that has been committed, and still holds the lock.
pub(crate) struct Committed<'a>(Writer<'a>);

impl<'a> Deref for Committed<'a> {
    type Target = Writer<'a>;

    fn deref(&self) -> &Writer<'a> {
        &self.0
    }
}

impl<'a> Writer<'a> {
    pub(super) fn new(
        ledger: &'a Ledger,
        log: Box<dyn Transaction + 'a>,
        known: MutexGuard<'a, Option<Known>>,
    ) -> Result<Self, Error> {
        let mut writer = Self::bare(ledger, log, known);
        writer.record_repair()?;
        writer.record_trust()?;
        Ok(writer)
    }

    /// A writer that has yet to log anything of its own accord.
    pub(super) fn bare(
        ledger: &'a Ledger,
        log: Box<dyn Transaction + 'a>,
        known: MutexGuard<'a, Option<Known>>,
    ) -> Self {
        let (state, now) = (known.as_ref().expect(STARTED), ledger.source.clock().now());
        let staged = state.followed.clone();
        let in_force = state.in_force.clone().unwrap_or_else(InForce::none);
        Self {
            ledger,
            log,
            head: staged.position.head,
            staged,
            lines: Vec::new(),
            now,
            in_force,
            known,
        }
    }

    /// The time of this transaction's decisions and records.
    pub(crate) fn now(&self) -> Timestamp {
        self.now
    }

    /// [`now`](Self::now) or, if a writer with a faster clock has logged a later time, that. What
    /// ends at this time spares the records so far. A clock beyond the window is wrong, not fast.
    pub(crate) fn after_all_records(&self) -> Timestamp {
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
        &self.known.as_ref().expect(STARTED).key
    }

    pub(crate) fn in_force(&self) -> &InForce {
        &self.in_force
    }

    /// The keys that the owner vouches for and that the log does not contradict.
    pub(crate) fn keys_in_force(&self) -> Result<Arc<Keyring>, RegistryFault> {
        self.in_force.keyring.clone()
    }

    /// What the log says about keys.
    pub(crate) fn key_log(&self) -> &KeyLog {
        &self.staged.keys
    }

    /// Returns the position that the record will have.
    pub(crate) fn append(&mut self, event: &Event<'_, impl Serialize>) -> Result<u64, Error> {
        let key = &self.known.as_ref().expect(STARTED).key;
        self.lines.push(self.head.append(key, self.now, event)?);
        self.staged.push(self.head.hash, self.now);
        Ok(self.head.records - 1)
    }

    pub(crate) fn has_appended(&self) -> bool {
        !self.lines.is_empty()
    }

    /// Logs whatever the key files say that the log does not.
    pub(crate) fn record_trust(&mut self) -> Result<(), Error> {
        let trust = self.ledger.source.trust();
        if Arc::ptr_eq(&trust, &self.in_force.trust)
            && Arc::ptr_eq(&self.staged.keys, &self.in_force.logged)
        {
            return Ok(());
        }
        let is_shared = self.ledger.store.is_shared();
        let (in_force, events) =
            InForce::new(trust.clone(), &self.staged.keys, is_shared, self.now);
        // Homes that share a store may pin different owners, and must not take turns saying so.
        // Nor does one that has missed a succession bring the old owner back.
        let changed_owners =
            trust.owners.as_ref().filter(|_| trust.owners != self.in_force.trust.owners);
        let owners = changed_owners.and_then(|pinned| {
            self.staged.keys.owners_change(if is_shared { &in_force.owners } else { pinned })
        });
        if owners.is_some() || !events.is_empty() {
            self.ledger.source.sync_trust()?;
        }
        for event in owners.into_iter().chain(events) {
            self.append(&event.event())?;
            Arc::make_mut(&mut self.staged.keys).apply(event)?;
        }
        self.in_force = InForce { logged: self.staged.keys.clone(), ..in_force };
        Ok(())
    }

    /// Makes what was appended durable, and what other writers appended before it.
    pub(crate) fn commit(mut self) -> Result<Committed<'a>, Error> {
        let known = self.known.as_ref().expect(STARTED);
        let is_owed = known.owes_checkpoint || !self.lines.is_empty();
        let is_due =
            known.checkpointed.is_none_or(|last| last.distance(self.now) >= CHECKPOINT_INTERVAL);
        self.finish(is_owed && is_due).map(|_| Committed(self))
    }

    /// The same, with a checkpoint whether or not one is due. `None` with no endorsed log key.
    pub(crate) fn commit_with_checkpoint(mut self) -> Result<Option<Checkpoint>, Error> {
        self.finish(true)
    }

    fn finish(&mut self, with_checkpoint: bool) -> Result<Option<Checkpoint>, Error> {
        let checkpoint = with_checkpoint.then(|| self.sign_checkpoint()).flatten();
        let note = checkpoint.as_ref().map(|checkpoint| checkpoint.to_string().into_bytes());
        let note = note.filter(|note| self.log.checkpoint() != Some(note));
        let known = self.known.as_mut().expect(STARTED);
        // A writer that was killed, or whose sync failed, may have left lines that a caller relies on.
        if self.staged.position != known.durable && !self.staged.is_checkpointed() {
            self.log.doubt_from(known.durable.cursor)?;
        }
        if self.head.records > known.durable.head.records || note.is_some() {
            let cursor = self.log.commit(&self.lines, note.as_deref())?;
            if !self.lines.is_empty() {
                self.staged.position = Position { head: self.head, cursor };
            }
        }
        known.durable = self.staged.position;
        known.owes_checkpoint =
            !with_checkpoint && (known.owes_checkpoint || !self.lines.is_empty());
        known.checkpointed = with_checkpoint.then_some(self.now).or(known.checkpointed);
        (known.followed, known.in_force) = (self.staged.clone(), Some(self.in_force.clone()));
        if self.head.records.saturating_sub(known.cached)
            >= CACHE_INTERVAL.max(self.staged.keys.len() as u64)
        {
            self.staged.save(&*self.ledger.store, &known.key);
            known.cached = self.head.records;
        }
        Ok(checkpoint)
    }

    fn sign_checkpoint(&mut self) -> Option<Checkpoint> {
        let known = self.known.as_mut().expect(STARTED);
        let is_endorsed =
            |key: &handseal_identity::SigningKey| self.in_force.endorses(key.public());
        if !known.log_key.as_ref().is_some_and(is_endorsed) {
            // It may have been made, or replaced, since this process started.
            known.log_key = self.ledger.source.log_key(false).ok().flatten();
        }
        let key = known.log_key.as_ref().filter(|key| is_endorsed(key));
        let has_lapsed =
            key.is_none() && known.log_key.is_some() && self.log.checkpoint().is_some();
        if !std::mem::replace(&mut known.log_key_has_lapsed, has_lapsed) && has_lapsed {
            tracing::warn!(
                "no current owner endorses this home's log key, so it signs no checkpoints: see `handseal doctor`"
            );
        }
        let key = key?;
        Some(Checkpoint::sign(
            &Checkpoint::origin_of(self.staged.first_leaf?),
            &self.staged.tree,
            key,
        ))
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
            REPAIR_ACTION,
            &serde_json::json!({ "bytes": bytes, "keptIn": file }),
        ))
        .map(drop)
    }
}
