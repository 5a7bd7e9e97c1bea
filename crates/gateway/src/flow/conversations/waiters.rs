//! Requests that wait for a ticket's answer.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use handseal_core::{Digest, SessionKey, Timestamp};

use super::{Connection, Conversations, Timer};
use crate::flow::protocol::{
    encode,
    frame::{Answer, Cause, Status},
};

pub(super) const MAX_WAITERS_OF_CONNECTION: usize = 1024;

pub(super) struct Waiter {
    pub(super) connection: Connection,
    pub(super) request_id: String,
    pub(super) ticket: Digest,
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
    pub(super) fn count(&self, connection: Connection) -> usize {
        self.of_connection.get(&connection).map_or(0, HashSet::len)
    }

    fn awaited_by(&self, run: u64) -> impl Iterator<Item = &SessionKey> {
        self.of_run
            .get(&run)
            .into_iter()
            .flatten()
            .filter_map(|id| Some(&self.all.get(id)?.blocks.as_ref()?.1))
    }
}

impl Conversations {
    /// Adds a waiter, and tells it at once what its ticket already knows.
    pub(super) fn wait(&mut self, waiter: Waiter) {
        let (id, ticket) = (self.next_id(), waiter.ticket);
        self.timers.extend(waiter.deadline.map(|deadline| (deadline, Timer::Waiter(id))));
        self.waiters.of_connection.entry(waiter.connection).or_default().insert(id);
        if let Some((run, _)) = waiter.blocks {
            self.waiters.of_run.entry(run).or_default().insert(id);
        }
        self.tickets.waiters(ticket).into_iter().for_each(|waiters| waiters.push(id));
        self.waiters.all.insert(id, waiter);
        self.tell(id);
    }

    /// Gives a ticket its next answer, and passes that on.
    pub(super) fn answer(&mut self, ticket: Digest, answer: Answer) {
        self.tickets.set_answer(ticket, answer, self.now);
        self.tickets.waiters(ticket).cloned().into_iter().flatten().for_each(|id| self.tell(id));
    }

    /// Ends a ticket's run, with `complete` filling in the answer.
    pub(super) fn conclude(
        &mut self,
        ticket: Digest,
        status: Status,
        complete: impl FnOnce(&mut Answer),
    ) {
        let Some(mut answer) = self.tickets.get(ticket).and_then(|ticket| ticket.answer.clone())
        else {
            return;
        };
        answer.status = status;
        complete(&mut answer);
        self.answer(ticket, answer);
    }

    /// Drops the ticket of a rejected message, and tells its waiters why.
    pub(super) fn reject(
        &mut self,
        ticket: Digest,
        heading: &str,
        answer: &Answer,
        retry_after: Option<Duration>,
    ) {
        for id in self.tickets.remove(ticket).into_iter().flat_map(|ticket| ticket.waiters) {
            if let Some(waiter) = self.dismiss(id) {
                self.frames.push((
                    waiter.connection,
                    encode::failure(&waiter.request_id, heading, answer.clone(), retry_after),
                ));
            }
        }
    }

    pub(super) fn waiter_timed_out(&mut self, id: u64) {
        let accepted = self
            .waiters
            .all
            .get(&id)
            .and_then(|waiter| self.tickets.get(waiter.ticket)?.answer.clone());
        let Some(accepted) = accepted else {
            // Its message is still being checked, and it must hear how that ends.
            return self
                .waiters
                .all
                .get_mut(&id)
                .into_iter()
                .for_each(|waiter| waiter.deadline = None);
        };
        if let Some(waiter) = self.dismiss(id) {
            let reasons = vec![Cause::new(
                "timeout",
                "no reply yet; send again with the same idempotency key to fetch it",
            )];
            self.frames.push((
                waiter.connection,
                encode::success(
                    &waiter.request_id,
                    &Answer { status: Status::Timeout, reasons, ..accepted },
                ),
            ));
        }
    }

    pub(super) fn forget_waiters(&mut self, connection: Connection) {
        self.waiters
            .of_connection
            .remove(&connection)
            .into_iter()
            .flatten()
            .for_each(|id| drop(self.dismiss(id)));
    }

    /// Whether `run` would wait for ever if it waited for `session`.
    pub(super) fn would_deadlock(&self, run: u64, session: &SessionKey) -> bool {
        let (mut awaited, mut seen) = (vec![session], HashSet::new());
        while let Some(session) = awaited.pop() {
            match self.runs.first_in(session).map(|holder| holder.id) {
                Some(holder) if holder == run => return true,
                Some(holder) if seen.insert(holder) => {
                    awaited.extend(self.waiters.awaited_by(holder))
                }
                _ => {}
            }
        }
        false
    }

    fn tell(&mut self, id: u64) {
        let Some(waiter) = self.waiters.all.get(&id) else { return };
        let Some(answer) =
            self.tickets.get(waiter.ticket).and_then(|ticket| ticket.answer.as_ref())
        else {
            return;
        };
        let response = match answer.status {
            Status::Error => encode::failure(
                &waiter.request_id,
                "the run did not end well",
                answer.clone(),
                None,
            ),
            _ => encode::success(&waiter.request_id, answer),
        };
        self.frames.push((waiter.connection, response));
        if answer.status != Status::Accepted || waiter.deadline.is_none() {
            self.dismiss(id);
        }
    }

    fn dismiss(&mut self, id: u64) -> Option<Waiter> {
        let waiter = self.waiters.all.remove(&id)?;
        waiter.deadline.map(|deadline| self.timers.remove(&(deadline, Timer::Waiter(id))));
        self.waiters.of_connection.get_mut(&waiter.connection).map(|ids| ids.remove(&id));
        self.tickets
            .waiters(waiter.ticket)
            .into_iter()
            .for_each(|ids| ids.retain(|other| *other != id));
        if let Some((run, _)) = waiter.blocks
            && self
                .waiters
                .of_run
                .get_mut(&run)
                .is_some_and(|ids| ids.remove(&id) && ids.is_empty())
        {
            self.waiters.of_run.remove(&run);
        }
        Some(waiter)
    }
}
