//! A run from its start to its end.

use std::time::Duration;

use handseal_core::{AgentId, Digest, SessionKey, text};
use serde::Serialize;

use super::{
    Connection, Conversations, Pending, Timer, Unsent,
    keys::KeyIds,
    limits::CallChain,
    note::Note,
    runs::{Purpose, Run},
};
use crate::{
    Inspection, Reason, Refusal, Step, Verdict,
    flow::protocol::{
        compose, encode,
        frame::{ANNOUNCE_SKIP, Assignment, Cancel, Cause, Completion, Status},
    },
};

/// A reason code and its detail, for a request that is no message.
pub(super) type Refused = (&'static str, String);

/// What an agent is given for a delivered message. `None` if it was rejected.
pub(super) fn assignment(
    id: u64,
    step: Step,
    verdict: Verdict,
    chain: String,
) -> Option<(SessionKey, Assignment)> {
    let Verdict { delivery, sender, verified, .. } = verdict;
    let crate::Delivery { session, message, context: extra_system_prompt, attachments, .. } =
        delivery?;
    let session_key = session.to_string();
    let (reply_to, label, into) = (None, None, None);
    Some((
        session,
        Assignment {
            id,
            step,
            session_key,
            message,
            extra_system_prompt,
            sender,
            verified,
            attachments,
            chain,
            reply_to,
            label,
            into,
        },
    ))
}

/// Readies what a session sends along an exchange that the gateway has let happen.
///
/// No access rule applies to it, so it must go exactly where the exchange says.
pub(super) fn returning(mut message: Inspection, from: &SessionKey, to: &SessionKey) -> Inspection {
    let signed_session = message
        .request
        .envelope()
        .ok()
        .and_then(|envelope| envelope.claims().sender_session.as_deref());
    if message.request.is_sibling()
        || message.session != *to
        || signed_session.is_some_and(|signed| signed != from.as_str())
    {
        message.reasons.push(Reason::Flow(Refusal::Misaddressed));
    }
    (message.route.connection, message.route.returning) = (Some(from.agent().clone()), true);
    message
}

impl Conversations {
    /// Queues a run for a delivered message.
    pub(super) fn start_run(
        &mut self,
        id: u64,
        step: Step,
        verdict: Verdict,
        chain: CallChain,
        purpose: Purpose,
        keys: KeyIds,
    ) {
        let Some((session, mut given)) = assignment(id, step, verdict, chain.token(id)) else {
            return;
        };
        let record = if let Purpose::Task(key) | Purpose::Sibling(key) = purpose {
            self.idempotency.get(key)
        } else {
            None
        };
        let spawn = record.and_then(|record| record.spawn.as_ref());
        given.label = spawn.and_then(|spawn| spawn.label.clone());
        given.reply_to = spawn
            .map(|spawn| spawn.parent.clone())
            .or_else(|| Some(purpose.reply_to(&session)?.to_string()));
        let frame = match record
            .and_then(|record| record.answer.as_ref())
            .filter(|_| step == Step::Sibling)
        {
            Some(answer) => sibling_event(&given, &answer.run_id, self.date.0),
            None => encode::event("run", &given),
        };
        let agent = session.agent().clone();
        let run = Run {
            id,
            step,
            session,
            sender: given.sender,
            keys,
            chain,
            purpose,
            steered: Vec::new(),
            worker: None,
            deadline: None,
            frame,
            bytes: 0,
        };
        if self.is_present(&agent) {
            self.runs.add(run);
            self.dispatch(&agent);
        } else {
            self.cut(run, &format!("agent \"{agent}\" disconnected"));
        }
    }

    pub(super) fn limit_run(&mut self, id: u64, limit: Duration) {
        if let Some(run) = self.runs.get_mut(id) {
            self.timers.insert((*run.deadline.insert(self.now.after(limit)), Timer::Run(id)));
        }
    }

    pub(super) fn lift_limit(&mut self, run: &Run) {
        if let Some(deadline) = run.deadline {
            self.timers.remove(&(deadline, Timer::Run(run.id)));
        }
    }

    /// Hands out each of `agent`'s runs whose turn has come.
    pub(super) fn dispatch(&mut self, agent: &AgentId) {
        while let Some((worker, run)) = self.runs.start_next(agent) {
            run.purpose.announces().iter().for_each(|item| self.queues.hand_over(*item));
            let (frame, what) = (std::mem::take(&mut run.frame), Unsent::Assignment(run.id));
            self.push_revocable(worker, frame, what);
        }
    }

    pub(super) fn finish(
        &mut self,
        from: Connection,
        completion: Completion<Box<Inspection>>,
    ) -> Result<(), Refused> {
        let Completion { id, request, error, steered } = completion;
        let own = self.runs.get(id).is_some_and(|run| run.worker == Some(from));
        let mut run = own
            .then(|| self.runs.remove(id))
            .flatten()
            .ok_or(("malformed", format!("this connection has no run {id}")))?;
        self.lift_limit(&run);
        let (taken, left): (Vec<_>, Vec<_>) =
            run.steered.iter().partition(|item| steered.contains(item));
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
        if let Purpose::Message(key, _) | Purpose::Task(key) | Purpose::Sibling(key) = run.purpose {
            self.idempotency.set_reply_keys(key, keys);
        }

        let session = run.session.clone();
        let done = match (request, error) {
            (Some(reply), _) => self.replied(run, *reply),
            (None, error) => {
                self.ended(
                    run,
                    error.map(|error| Cause::new("run-failed", compose::plain(&error, 500))),
                );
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
                self.check(
                    returning(reply, &run.session, &run.session),
                    Step::Announce,
                    Pending::Announcement,
                );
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

    /// Ends a run whose agent or gateway has gone.
    pub(super) fn cut(&mut self, run: Run, cause: &str) {
        self.lift_limit(&run);
        let started = run.worker.is_some();
        self.frames.extend(
            run.worker.map(|worker| (worker, encode::event("cancel", &Cancel { id: run.id }))),
        );
        if started {
            // The agent may have acted on them, so they are not given a second time.
            for item in run.purpose.announces().iter().chain(&run.steered) {
                self.drop_item(*item, "the run that was given it was cut short");
            }
        } else if !run.purpose.announces().is_empty() {
            return self.requeue(run.purpose.announces());
        }
        let what = format!(
            "a run of step {} {}: {cause}",
            run.step,
            if started { "was cut short" } else { "never started" }
        );
        self.note(Note::lost(run.sender.as_ref(), run.session.as_str(), what));
        self.ended(run, Some(Cause::new("cut-short", cause)));
    }

    /// Stops waiting for a turn or a task. The run keeps its session until it ends.
    pub(super) fn run_timed_out(&mut self, id: u64) {
        let Some(run) = self.runs.get_mut(id) else { return };
        let (session, chain, worker) = (run.session.clone(), run.chain, run.worker);
        match std::mem::replace(&mut run.purpose, Purpose::Abandoned) {
            Purpose::Turn(exchange) => {
                self.note(Note::skipped(
                    session.agent(),
                    session.as_str(),
                    "the ping-pong ended: a turn took over 60 s",
                ));
                self.ask_announce_step(exchange, chain);
            }
            Purpose::Task(key) => {
                match worker {
                    Some(worker) => {
                        self.frames.push((worker, encode::event("cancel", &Cancel { id })))
                    }
                    None => drop(self.runs.remove(id)),
                }
                self.note(Note::lost(
                    None,
                    session.as_str(),
                    "a task was cut short: it ran out of time",
                ));
                self.fail(key, Cause::new("timeout", "it ran out of time"));
            }
            other => run.purpose = other,
        }
    }

    pub(super) fn tell_operators(&mut self, verdict: &Verdict) {
        if verdict.delivery().is_some() {
            let frames: Vec<_> = self
                .operators()
                .map(|operator| (operator, encode::event("announcement", verdict)))
                .collect();
            self.frames.extend(frames);
        }
    }

    fn operators(&self) -> impl Iterator<Item = Connection> {
        self.peers
            .iter()
            .filter(|(_, peer)| peer.role.agent_id.is_none() && peer.role.receive)
            .map(|(connection, _)| *connection)
    }
}

/// Kurahi's event, which here also starts a run.
fn sibling_event(run: &Assignment, run_id: &str, timestamp: u64) -> String {
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "message", rename_all = "camelCase")]
    struct Sibling<'a> {
        from: Option<&'a AgentId>,
        text: &'a str,
        seq: u64,
        run_id: &'a str,
        timestamp: u64,
        #[serde(flatten)]
        run: &'a Assignment,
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
            run,
        },
    )
}
