//! Passes a message's answer to the requests that wait for it.

use std::{collections::HashSet, time::Duration};

use handseal_core::{Digest, SessionKey, Sessions};

use super::{
    Connection, Conversations, Timer, Unsent,
    idempotency::{IdempotencyRecord, KeptReply},
    waiters::Waiter,
};
use crate::flow::protocol::{
    encode,
    frame::{Answer, Cause, Signed, Status, WithSigned},
};

/// The frame that gives a request the answer in `record`, if that has one.
pub(super) fn response(
    request_id: &str,
    record: &IdempotencyRecord,
    sessions: &Sessions,
) -> Option<String> {
    let mut answer = record.answer.clone()?;
    if answer.status == Status::Error {
        return Some(encode::failure(request_id, "the run did not end well", answer, None));
    }
    let signed = &mut Signed::default();
    if let Some(KeptReply { message, question }) = record.reply.as_deref() {
        let session = message.request.session(sessions);
        answer.reply = Some(message.clone().deliver(session, None, None).message);
        (signed.request, signed.question) = (Some(message.request.clone()), question.clone());
    }
    Some(encode::success(request_id, &WithSigned { payload: answer, signed }))
}

impl Conversations {
    /// Adds a waiter, and tells it at once what is already known.
    pub(super) fn wait(&mut self, waiter: Waiter) {
        let (id, key) = (self.next_id(), waiter.key);
        self.timers.extend(waiter.deadline.map(|deadline| (deadline, Timer::Waiter(id))));
        self.idempotency.waiters(key).into_iter().for_each(|waiters| waiters.push(id));
        self.waiters.insert(id, waiter);
        self.tell(id);
    }

    /// Gives a message its next answer, and passes that on.
    pub(super) fn answer(&mut self, key: Digest, answer: Answer) {
        self.idempotency.set_answer(key, answer, self.now);
        self.idempotency.waiters(key).cloned().into_iter().flatten().for_each(|id| self.tell(id));
    }

    /// Ends a message's run, with `complete` filling in the answer.
    pub(super) fn conclude(
        &mut self,
        key: Digest,
        status: Status,
        complete: impl FnOnce(&mut Answer),
    ) {
        let Some(mut answer) = self.idempotency.get(key).and_then(|record| record.answer.clone())
        else {
            return;
        };
        answer.status = status;
        complete(&mut answer);
        self.answer(key, answer);
    }

    /// Drops the idempotency record of a message that never ran, and tells its waiters why.
    pub(super) fn reject(
        &mut self,
        key: Digest,
        heading: &str,
        answer: &Answer,
        retry_after: Option<Duration>,
    ) {
        for id in self.idempotency.remove(key).into_iter().flat_map(|record| record.waiters) {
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
            .get(id)
            .and_then(|waiter| self.idempotency.get(waiter.key)?.answer.clone());
        let Some(accepted) = accepted else {
            // Its message is still being checked, and it must hear how that ends.
            return self.waiters.lift_deadline(id);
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
        for id in self.waiters.take_ids_of(connection) {
            self.dismiss(id);
        }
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
        let Some(waiter) = self.waiters.get(id) else { return };
        let Some(record) = self.idempotency.get(waiter.key) else { return };
        let Some(frame) = response(&waiter.request_id, record, &self.settings.sessions) else {
            return;
        };
        let (to, is_finished) = (waiter.connection, record.is_finished());
        let is_last = is_finished || waiter.deadline.is_none();
        if !is_finished {
            self.frames.push((to, frame));
        } else {
            self.push_revocable(to, frame, Unsent::Answer(waiter.key, waiter.request_id.clone()));
        }
        if is_last {
            self.dismiss(id);
        }
    }

    fn dismiss(&mut self, id: u64) -> Option<Waiter> {
        let waiter = self.waiters.remove(id)?;
        waiter.deadline.map(|deadline| self.timers.remove(&(deadline, Timer::Waiter(id))));
        self.idempotency
            .waiters(waiter.key)
            .into_iter()
            .for_each(|ids| ids.retain(|other| *other != id));
        Some(waiter)
    }
}
