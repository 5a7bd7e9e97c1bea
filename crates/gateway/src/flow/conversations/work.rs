//! A run from its start to its end.

use std::time::Duration;

use handseal_core::{AgentId, Digest, SessionKey, text};
use serde::Serialize;

use super::{
    Connection, Conversations, Pending, Timer, Unsent,
    entry::Version,
    keys::KeyIds,
    limits::CallChain,
    runs::{Progress, Purpose, Run},
};
use crate::{
    Inspection, Reason, Refusal, Step, Verdict,
    flow::protocol::{
        compose, encode,
        frame::{ANNOUNCE_SKIP, Assignment, Cause, Completion, Signed, Status, WithSigned},
        render,
    },
    passed::Passed,
};

/// A reason code and its detail, for a request that is no message.
pub(super) type Refused = (&'static str, String);

/// Readies what a session sends along an exchange, which must go exactly where the exchange says.
pub(super) fn returning(mut message: Inspection, from: &SessionKey, to: &SessionKey) -> Inspection {
    if message.request.is_sibling() || message.session != *to || !message.is_signed_in(from) {
        message.reasons.push(Reason::Flow(Refusal::Misaddressed));
    }
    message.route.connection = Some(from.agent().clone());
    message
}

impl Conversations {
    /// A run for a message that has passed, with no other message to go with it.
    pub(super) fn new_run(
        &mut self,
        (step, session): (Step, SessionKey),
        message: Passed,
        chain: CallChain,
        purpose: Purpose,
        keys: KeyIds,
    ) -> Run {
        let (signed, progress) = (Signed::default(), Progress::default());
        let (v, id, arrived, deadline) = (Version::Two, self.next_id(), self.now, None);
        Run {
            awaits_bundle: None,
            v,
            id,
            step,
            session,
            message,
            signed,
            keys,
            chain,
            purpose,
            arrived,
            deadline,
            progress,
        }
    }

    /// Makes a run wait for its session and its agent, for no longer than `limit` in all.
    pub(super) fn queue_run(&mut self, mut run: Run, limit: Option<Duration>) {
        run.deadline = limit.map(|limit| self.now.after(limit));
        self.timers.extend(run.deadline.map(|deadline| (deadline, Timer::Run(run.id))));
        let agent = run.session.agent().clone();
        self.runs.add(run);
        self.dispatch(&agent);
    }

    pub(super) fn lift_limit(&mut self, run: &Run) {
        if let Some(deadline) = run.deadline {
            self.timers.remove(&(deadline, Timer::Run(run.id)));
        }
    }

    /// Hands out each of `agent`'s runs whose turn has come.
    pub(super) fn dispatch(&mut self, agent: &AgentId) {
        // While replies cannot be logged, more work would only add to them.
        while !self.stopping
            && !self.is_held_up
            && let Some((worker, id)) = self.runs.next(agent)
            && let Some(run) = self.runs.get(id)
        {
            let record = self.peers.get(&worker).and_then(|peer| peer.memory.record.clone());
            // Only the record that it was offered to can tell whether it started then.
            let can_tell = record.is_some()
                && run.progress.given.as_ref().is_none_or(|it| it.record == record);
            if run.progress.is_in_doubt && !can_tell {
                self.cut(id, "it had gone to a client that has not come back");
                continue;
            }
            let frame = self.run_event(run);
            run.purpose.announces().iter().for_each(|item| self.queues.hand_over(*item));
            self.runs.give(id, worker, record);
            self.push_revocable(worker, frame, Unsent::Assignment(id));
        }
    }

    fn run_event(&self, run: &Run) -> String {
        let record = run.purpose.key().and_then(|key| self.idempotency.get(key));
        let spawn = record.and_then(|record| record.spawn.as_ref());
        let reply_to = run.purpose.reply_to(&run.session).map(SessionKey::to_string);
        let given = Assignment {
            chain: run.chain.token(run.id),
            label: spawn.and_then(|spawn| spawn.label.clone()),
            reply_to: spawn.map(|spawn| spawn.parent.clone()).or(reply_to),
            ..render::assignment(run.id, run.step, &run.session, run.message.clone(), &run.signed)
        };
        let signed = &Signed { request: Some(run.message.request.clone()), ..run.signed.clone() };
        match record.and_then(|record| record.answer.as_ref()).filter(|_| run.step == Step::Sibling)
        {
            Some(answer) => sibling_event(&given, signed, &answer.run_id, answer.accepted_at),
            None => encode::event("run", &WithSigned { payload: given, signed }),
        }
    }

    /// A client has recorded that it starts a run.
    pub(super) fn started(&mut self, from: Connection, id: u64) -> Result<(), Refused> {
        self.own_run(from, id).map(|progress| progress.has_started = true)
    }

    fn own_run(&mut self, from: Connection, id: u64) -> Result<&mut Progress, Refused> {
        let own = self.runs.progress(id).filter(|progress| progress.worker == Some(from));
        own.ok_or_else(|| ("malformed", format!("this connection has no run {id}")))
    }

    pub(super) fn finish(
        &mut self,
        from: Connection,
        completion: Completion<Box<Inspection>>,
    ) -> Result<(), Refused> {
        let Completion { id, request, error, refused, steered } = completion;
        self.own_run(from, id)?;
        if !refused.is_empty() {
            self.refused(id, &refused);
            return Ok(());
        }
        let Some(mut run) = self.runs.remove(id) else { return Ok(()) };
        self.lift_limit(&run);
        let (taken, left): (Vec<_>, Vec<_>) =
            run.progress.steered.iter().partition(|item| steered.contains(item));
        run.purpose
            .announces()
            .iter()
            .chain(&taken)
            .for_each(|item| drop(self.queues.remove(*item)));
        self.requeue(&left);

        let keys = self.keys_of(from, request.as_deref());
        if let Purpose::Message(_, Some(exchange)) | Purpose::Turn(exchange) = &mut run.purpose {
            exchange.keys.add(keys.iter());
        }
        if let Some(key) = run.purpose.key() {
            self.idempotency.set_reply_keys(key, keys);
        }

        let session = run.session.clone();
        let done = match (request, error) {
            (Some(reply), _) => self.replied(run, *reply),
            (None, error) => {
                self.ended(run, error.map(|error| compose::run_failed(&error)));
                Ok(())
            }
        };
        self.drain_queue(&session, true);
        self.dispatch(session.agent());
        done
    }

    fn replied(&mut self, run: Run, reply: Inspection) -> Result<(), Refused> {
        let whole_text = text::trim(&reply.request.text);
        match &run.purpose {
            Purpose::Message(..) | Purpose::Turn(_) => self.check_reply(run, reply),
            Purpose::Task(key) => return self.task_ended(*key, &run.session, reply),
            Purpose::Announce(_)
                if !["", ANNOUNCE_SKIP].contains(&whole_text)
                    && self.operators().next().is_some() =>
            {
                let reply = returning(reply, &run.session, &run.session);
                let pending = Pending::Announcement(run.session.clone());
                self.check_answer(reply, run.is_from_no_agent(), Step::Announce, pending);
            }
            _ => self.ended(run, None),
        }
        Ok(())
    }

    /// Ends a run that has no reply to pass on.
    pub(super) fn ended(&mut self, run: Run, failure: Option<Cause>) {
        match (run.purpose, failure) {
            (
                Purpose::Message(key, _) | Purpose::Sibling(key) | Purpose::Task(key),
                Some(cause),
            ) => self.fail(key, cause),
            (Purpose::Message(key, _) | Purpose::Sibling(key), None) => {
                self.conclude(key, Status::Ok, |_| {})
            }
            (Purpose::Task(key), None) => {
                self.fail(key, Cause::new("run-failed", "it ended without an announce"))
            }
            (Purpose::Turn(exchange), _) => self.ask_announce_step(exchange, run.chain),
            (Purpose::Announce(_) | Purpose::Abandoned, _) => {}
        }
    }

    /// Answers a message with an error. A spawn's parent hears of it from the gateway.
    pub(super) fn fail(&mut self, key: Digest, cause: Cause) {
        self.task_failed(key, &cause);
        self.conclude(key, Status::Error, |answer| answer.reasons = vec![cause]);
    }

    pub(super) fn tell_operators(&mut self, session: SessionKey, verdict: Verdict) {
        let Some(request) = verdict.passed.as_ref().map(|passed| passed.request.clone()) else {
            return;
        };
        let signed = &Signed { request: Some(request), ..Signed::default() };
        let frame = encode::event(
            "announcement",
            &WithSigned { payload: verdict.delivered_to(session), signed },
        );
        let operators = Vec::from_iter(self.operators());
        self.frames.extend(operators.into_iter().map(|operator| (operator, frame.clone())));
    }

    fn operators(&self) -> impl Iterator<Item = Connection> {
        self.peers
            .iter()
            .filter(|(_, peer)| peer.role.agent_id.is_none() && peer.role.receive)
            .map(|(connection, _)| *connection)
    }
}

/// Kurahi's event, which here also starts a run.
fn sibling_event(
    run: &Assignment,
    signed: &Signed,
    run_id: &str,
    timestamp: Option<u64>,
) -> String {
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "message", rename_all = "camelCase")]
    struct Sibling<'a> {
        from: Option<&'a AgentId>,
        text: &'a str,
        seq: u64,
        run_id: &'a str,
        timestamp: Option<u64>,
        #[serde(flatten)]
        run: WithSigned<'a, &'a Assignment>,
    }
    encode::event(
        "sibling",
        &Sibling {
            from: run.sender.as_ref(),
            text: &run.message,
            seq: run.id,
            // The sender chose it, and nobody signed it.
            run_id: &handseal_payload::sanitize(run_id),
            timestamp,
            run: WithSigned { payload: run, signed },
        },
    )
}
