//! A message that is the task of a handoff: the steps that its sender's and its recipient's clients
//! take by themselves.
//!
//! The message's nonce names the handoff, and its request travels beside it. That is logged only
//! once the message is accepted, so a rejection leaves no handoff behind, and a retry finds the first.

use std::thread;

use handseal_core::{AgentId, Code, Digest};
use handseal_gateway::flow::protocol::{
    compose,
    frame::{Answer, Cause, Status},
    receive::HandedOver,
};
use handseal_handoff::{
    Error as Refusal, Handoff, HandoffId, Kind, Opening, Payload, Record, Reply, State,
    Status as Outcome, Violation,
};
use handseal_identity::Link;

use super::{Client, connection::ClientConnection};
use crate::{Backoff, Error};

/// As the gateway passes a run's error on.
const MAX_ERROR_CHARS: usize = 500;

/// The sender's side.
impl Client {
    pub(super) fn request_for(
        &self,
        link: Link,
        to: AgentId,
        task: Digest,
    ) -> Result<Record, Error> {
        let mut opening = Opening::new(to, Payload(task));
        (opening.id, opening.parent) = (Some(HandoffId::uuid(link.bytes())), self.parent.clone());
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
        if answer.status == Status::Rejected {
            return;
        }
        answer.handoff = Some(id.to_string());
        let error = answer
            .reasons
            .iter()
            .find(|it| it.code == "run-failed")
            .map(|it| Payload::from(&*it.message));
        let output = match answer.status {
            Status::Ok => Some(reply.map_or(Payload::from(""), Payload)),
            Status::Error if answer.reasons.iter().all(|it| it.code != "disconnected") => error,
            _ => return,
        };
        let concluded = self.handoff(id).and_then(|handoff| {
            let Some(handoff) = handoff else { return Ok(false) };
            let (step, is_accepted) = match output {
                _ if handoff.state().is_open() => {
                    (Reply::Cancel(Some("the run ended with no result".parse()?)), false)
                }
                Some(output) if handoff.record(Kind::Result).is_some() => {
                    (Reply::Accept(output), true)
                }
                _ => return Ok(false),
            };
            self.advance(&handoff, handoff.records().len(), step, &[]).map(|_| is_accepted)
        });
        let cause = match concluded {
            Ok(false) if answer.status == Status::Ok => "its recipient signed no result".into(),
            Ok(_) => return,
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
        let id = HandoffId::uuid(given.link.bytes());
        let id = given.sender.org().map_or(Ok(id.clone()), |org| format!("{id}@{org}").parse())?;
        persist(is_wanted, || {
            let (mut handoff, logged) = match self.handoff(&id)? {
                Some(handoff) => {
                    let logged = handoff.records().len();
                    (handoff, logged)
                }
                None => {
                    let token =
                        given.request.as_ref().ok_or(Refusal::from(Violation::NoRequest))?;
                    (Handoff::open(self.read_step(from, token)?).map_err(Refusal::from)?, 0)
                }
            };
            let (request, state) = (handoff.request().body(), handoff.state());
            if (&request.id, &request.author) != (&id, &given.sender) {
                return Err(Refusal::Malformed(
                    "its request is not the one that the message names".into(),
                )
                .into());
            } else if !state.is_open() {
                return Err(Refusal::from(Violation::OutOfOrder { kind: Kind::Ack, state }).into());
            }
            let ack = self.advance(&handoff, logged, Reply::Ack(Payload(given.task)), &[])?;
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
                let passed_on =
                    Cause::new("", compose::plain(error, MAX_ERROR_CHARS)).cleaned().message;
                Reply::Result(Payload::from(&*passed_on), Outcome::Failed)
            }
        };
        let step = [self.sign_reply(handoff, result, &[])?];
        persist(is_wanted, || self.record(&step))
    }
}

/// Tries again while the gateway or its log is unavailable.
fn persist<T>(
    is_wanted: &dyn Fn() -> bool,
    attempt: impl Fn() -> Result<T, Error>,
) -> Result<T, Error> {
    let mut backoff = Backoff::default();
    loop {
        match attempt() {
            Err(error @ (Error::Unreachable(_) | Error::Refused(_)))
                if error.code() == Code::Unavailable && is_wanted() =>
            {
                thread::sleep(backoff.pause())
            }
            done => return done,
        }
    }
}
