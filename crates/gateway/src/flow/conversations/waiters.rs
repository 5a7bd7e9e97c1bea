//! Requests that wait for a message's answer.

use std::collections::{HashMap, HashSet};

use handseal_core::{Digest, SessionKey, Timestamp};

use super::connection::Connection;

pub(super) const MAX_WAITERS_OF_CONNECTION: usize = 1024;

pub(super) struct Waiter {
    pub(super) connection: Connection,
    pub(super) request_id: String,
    /// The key of the message's idempotency record.
    pub(super) key: Digest,
    /// `None` if it waits only to hear that the message was accepted.
    pub(super) deadline: Option<Timestamp>,
    /// The run that it holds up, and the session that it waits for.
    pub(super) blocks: Option<(u64, SessionKey)>,
}

#[derive(Default)]
pub(super) struct Waiters {
    all: HashMap<u64, Waiter>,
    of_connection: HashMap<Connection, HashSet<u64>>,
    of_run: HashMap<u64, HashSet<u64>>,
}

impl Waiters {
    pub(super) fn insert(&mut self, id: u64, waiter: Waiter) {
        self.of_connection.entry(waiter.connection).or_default().insert(id);
        if let Some((run, _)) = waiter.blocks {
            self.of_run.entry(run).or_default().insert(id);
        }
        self.all.insert(id, waiter);
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Waiter> {
        let waiter = self.all.remove(&id)?;
        self.of_connection.get_mut(&waiter.connection).map(|ids| ids.remove(&id));
        if let Some((run, _)) = waiter.blocks
            && self.of_run.get_mut(&run).is_some_and(|ids| ids.remove(&id) && ids.is_empty())
        {
            self.of_run.remove(&run);
        }
        Some(waiter)
    }

    pub(super) fn get(&self, id: u64) -> Option<&Waiter> {
        self.all.get(&id)
    }

    pub(super) fn lift_deadline(&mut self, id: u64) {
        if let Some(waiter) = self.all.get_mut(&id) {
            waiter.deadline = None;
        }
    }

    /// Forgets a connection that has ended. Its waiters are still to be removed.
    pub(super) fn take_ids_of(&mut self, connection: Connection) -> HashSet<u64> {
        self.of_connection.remove(&connection).unwrap_or_default()
    }

    pub(super) fn count(&self, connection: Connection) -> usize {
        self.of_connection.get(&connection).map_or(0, HashSet::len)
    }

    pub(super) fn awaited_by(&self, run: u64) -> impl Iterator<Item = &SessionKey> {
        self.of_run
            .get(&run)
            .into_iter()
            .flatten()
            .filter_map(|id| Some(&self.all.get(id)?.blocks.as_ref()?.1))
    }
}
