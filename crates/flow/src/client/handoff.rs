//! A message that is the task of a handoff: the steps that its sender's and its recipient's clients
//! take by themselves.
//!
//! The message's nonce names the handoff, and its request travels beside it. That is logged only
//! once the message is accepted, so a rejection leaves no handoff behind, and a retry finds the first.

use std::{thread, time::Instant};

use handseal_core::{AgentId, Digest};
use handseal_gateway::flow::protocol::{
    compose,
    frame::{Answer, Cause, Status},
    receive::HandedOver,
};
use handseal_handoff::{
    Body, Error as Refusal, Handoff, HandoffId, Kind, Opening, Payload, Record, Reply, State,
    Status as Outcome, Violation,
};
use handseal_identity::Link;

use super::{Client, RECONNECT_TIME, connection::ClientConnection};
use crate::{Backoff, Error};

/// The sender's side.
impl Client {
    pub(super) fn request_for(
        &self,
        link: Link,
        to: AgentId,
        task: Digest,
    ) -> Result<Record, Error> {
        let mut opening = Opening::new(to, Payload(task));
        let from = self.agent()?;
        let id = HandoffId::of_message(link, from)?;
        let is_it = |it: &Body| {
            (&it.author, &it.counterparty, it.step.content()) == (from, &opening.to, Some(task))
        };
        // A retry may come from another run, or from none, and so has no say in the terms.
        if let Some(first) = self.handoff(&id)?.filter(|it| is_it(it.request().body())) {
            return Ok(first.request().clone());
        }
        (opening.id, opening.parent) = (Some(id), self.parent.clone());
        self.sign_request(&opening, &[])
    }

    /// Logs the request of a message that waits, so that the handoff shows as open, and can be cancelled.
    pub(super) fn note_accepted(&self, request: &Record) {
        // If it cannot be logged, the recipient finds the same, and says so in the answer.
        if let Ok(None) = self.handoff(request.id()) {
            let _ = self.record(std::slice::from_ref(request));
        }
    }

    /// Accepts the result in `answer`, whose reply has the hash `reply`, or withdraws a task that will get none.
    pub(super) fn conclude(&self, id: &HandoffId, answer: &mut Answer, reply: Option<Digest>) {
        answer.handoff = Some(id.to_string());
        let error = answer
            .reasons
            .iter()
            .find(|it| it.code == "run-failed")
            .map(|it| Payload::from(&*it.message));
        let is_unsure = |it: &Cause| ["disconnected", "unavailable"].contains(&&*it.code);
        let result = match answer.status {
            Status::Ok => Some((reply.map_or(Payload::from(""), Payload), Outcome::Done)),
            Status::Error if !answer.reasons.iter().any(is_unsure) => {
                error.map(|it| (it, Outcome::Failed))
            }
            // Its recipient refused it, after the gateway had accepted it.
            Status::Rejected => None,
            _ => return,
        };
        let why = answer.reasons.first().map_or("the run ended without one", |it| &it.code);
        let concluded = persist(&for_a_while(), || {
            let Some(handoff) = self.handoff(id)? else { return Ok(answer.status != Status::Ok) };
            let signed = handoff.record(Kind::Result).and_then(|it| it.body().step.status());
            let step = match result {
                _ if handoff.state().is_open() => {
                    Reply::Cancel(Some(format!("no result came: {why}").parse()?))
                }
                Some((output, outcome)) if signed == Some(outcome) => Reply::Accept(output),
                _ => return Ok(answer.status != Status::Ok && signed != Some(Outcome::Done)),
            };
            let agrees = answer.status != Status::Ok || signed.is_some();
            self.advance(&handoff, true, step, &[]).map(|_| agrees)
        });
        let cause = match concluded {
            Ok(true) => return,
            Ok(false) if answer.status == Status::Ok => {
                "its recipient has not signed it as done".into()
            }
            Ok(false) => "its recipient has signed it as done, so do not send it anew".into(),
            Err(error) => error.to_string(),
        };
        answer.reasons.push(Cause::new(
            "handoff-unfinished",
            format_args!("handoff {id} was not accepted: {cause}"),
        ));
    }
}

/// The recipient's side.
impl Client {
    /// Signs the ack. It waits for a gateway that cannot log, for as long as the run `is_wanted`.
    pub(super) fn acknowledge(
        &self,
        from: &ClientConnection,
        given: &HandedOver,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Handoff, Error> {
        let id = HandoffId::of_message(given.link, &given.sender)?;
        persist(is_wanted, || {
            let found = self.handoff(&id)?;
            let was_found = found.is_some();
            let mut handoff = found.map_or_else(
                || {
                    let token =
                        given.request.as_ref().ok_or(Refusal::from(Violation::NoRequest))?;
                    Ok::<_, Error>(
                        Handoff::open(self.read_step(from, token)?).map_err(Refusal::from)?,
                    )
                },
                Ok,
            )?;
            let (request, state) = (handoff.request().body(), handoff.state());
            if (&request.id, &request.author) != (&id, &given.sender) {
                return Err(Refusal::Malformed(
                    "its request is not the one that the message names".into(),
                )
                .into());
            } else if !state.is_open() {
                return Err(Refusal::from(Violation::OutOfOrder { kind: Kind::Ack, state }).into());
            }
            let ack = self.advance(&handoff, was_found, Reply::Ack(Payload(given.task)), &[])?;
            if state == State::Requested {
                handoff.push(ack).map_err(Refusal::from)?;
            }
            Ok(handoff)
        })
    }

    /// Signs the hash of the reply, or the error, as the result.
    pub(super) fn finish(
        &self,
        handoff: &Handoff,
        outcome: Result<Option<Digest>, &str>,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<(), Error> {
        let result = match outcome {
            Ok(reply) => Reply::Result(reply.map_or(Payload::from(""), Payload), Outcome::Done),
            Err(error) => {
                let passed_on = compose::run_failed(error).cleaned().message;
                Reply::Result(Payload::from(&*passed_on), Outcome::Failed)
            }
        };
        let step = [self.sign_reply(handoff, result, &[])?];
        // A run is cancelled when its gateway restarts, and that is worth recording too.
        let is_recent = for_a_while();
        persist(&|| is_wanted() || is_recent(), || self.record(&step))
    }
}

/// Holds for as long as a gateway may take to restart.
fn for_a_while() -> impl Fn() -> bool {
    let began = Instant::now();
    move || began.elapsed() < RECONNECT_TIME
}

/// Tries again while the gateway or its log is unavailable.
fn persist<T>(
    is_wanted: &dyn Fn() -> bool,
    attempt: impl Fn() -> Result<T, Error>,
) -> Result<T, Error> {
    let mut backoff = Backoff::default();
    loop {
        let done = attempt();
        let may_pass = match &done {
            Err(Error::Refused(cause)) => ["busy", "unavailable"].contains(&&*cause.code),
            other => matches!(other, Err(Error::Unreachable(_))),
        };
        if !may_pass || !is_wanted() {
            return done;
        }
        thread::sleep(backoff.pause());
    }
}
