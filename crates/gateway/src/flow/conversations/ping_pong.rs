//! What follows a first reply: the ping-pong, and then the announce step.

use std::time::Duration;

use handseal_core::{SessionKey, text};
use serde_json::value::RawValue;

use super::{
    Connection, Conversations, Pending, Signing, Timer,
    exchange::{Exchange, MAX_QUOTE_CHARS},
    keys::KeyIds,
    limits::CallChain,
    note::Note,
    runs::{Purpose, Run},
    work::{Refused, returning},
};
use crate::{
    Inspection, Reason, Refusal, Step, Verdict,
    flow::protocol::{
        compose, encode,
        frame::{ANNOUNCE_SKIP, Cause, Completion, REPLY_SKIP, SignatureNeeded, Status},
    },
};

/// How long a turn or a signature is waited for.
const STEP_TIME: Duration = Duration::from_secs(60);
/// Each announce step that awaits its signature holds an exchange's quotes.
const MAX_SIGNINGS_OF_WORKER: usize = 1024;

impl Conversations {
    pub(super) fn check_reply(&mut self, run: Run, reply: Inspection) {
        let to = run.purpose.reply_to(&run.session).unwrap_or(&run.session);
        let mut reply = returning(reply, &run.session, to);
        if let Purpose::Message(_, Some(exchange)) | Purpose::Turn(exchange) = &run.purpose {
            let (turn, cap) = (exchange.turn + 1, self.settings.flows.max_ping_pong_turns);
            let role = if *to == exchange.requester {
                "the requester"
            } else {
                "the agent that was asked"
            };
            reply.route.note = Some(format!(
                "Agent-to-agent reply step: turn {turn} of {cap}. You are {role}. To end the exchange, reply with only {REPLY_SKIP}."
            ));
        }
        let text = text::clip(text::trim(&reply.request.text), MAX_QUOTE_CHARS);
        self.check(reply, Step::Reply, Pending::Reply(run.into(), text));
    }

    pub(super) fn reply_checked(&mut self, run: Run, text: &str, verdict: Verdict) {
        let reasons = Cause::all(verdict.reasons());
        let exchange = match (run.purpose, verdict.delivery()) {
            (Purpose::Message(key, exchange), Some(delivery)) => {
                self.conclude(key, Status::Ok, |answer| {
                    (answer.reply, answer.verified) =
                        (Some(delivery.message().into()), Some(verdict.is_verified()));
                    answer.reasons.extend(reasons);
                });
                exchange
            }
            (Purpose::Message(key, _), None) => {
                let rejected = Cause::new(
                    "reply-rejected",
                    "the run ended, but its reply did not pass the checks",
                );
                return self.conclude(key, Status::Error, |answer| {
                    answer.reasons = [vec![rejected], reasons].concat()
                });
            }
            (Purpose::Turn(exchange), _) => Some(exchange),
            _ => None,
        };
        let Some(mut exchange) = exchange else { return };
        let goes_on = verdict.delivery().is_some() && text != REPLY_SKIP;
        if goes_on {
            exchange.keep_quotes_if(&verdict);
            exchange.quote(text);
        }
        let next = exchange.other_than(&run.session);
        let has_turn = exchange.turn < self.settings.flows.max_ping_pong_turns
            && exchange.requester != exchange.target;
        if goes_on
            && has_turn
            && self.is_present(next.agent())
            && self.runs.has_room(next, std::iter::empty()).is_ok()
            && !self.stopping
        {
            let id = self.next_id();
            exchange.turn += 1;
            let keys = exchange.keys.clone();
            self.start_run(
                id,
                Step::Reply,
                verdict,
                run.chain.next(),
                Purpose::Turn(exchange),
                keys,
            );
            return self.limit_run(id, STEP_TIME);
        } else if goes_on && has_turn && self.is_present(exchange.requester.agent()) {
            self.note(Note::skipped(
                next.agent(),
                next.as_str(),
                "the ping-pong ended: that session cannot take a turn",
            ));
        }
        self.ask_announce_step(exchange, run.chain);
    }

    pub(super) fn ask_announce_step(&mut self, exchange: Box<Exchange>, chain: CallChain) {
        let (from, to) = (exchange.requester.clone(), exchange.target.clone());
        let Some(worker) = self.runs.any_worker(from.agent()) else {
            let what = "the further turns and the announce step were skipped: the requester is not connected";
            return self.note(Note::skipped(from.agent(), to.as_str(), what));
        };
        let owed = self.signing.values().filter(|(asked, _)| *asked == worker);
        if self.signing.len() >= MAX_SIGNINGS_OF_WORKER && owed.count() >= MAX_SIGNINGS_OF_WORKER {
            return self.skip_announce_step(&exchange, "it owes 1,024 already");
        }
        self.ask_signature(&from, &to, Vec::new(), Signing::AnnounceStep(exchange, chain));
    }

    /// Asks `from`'s agent, which must be present, for a fresh signature.
    pub(super) fn ask_signature(
        &mut self,
        from: &SessionKey,
        to: &SessionKey,
        announces: Vec<Box<RawValue>>,
        signing: Signing,
    ) {
        let Some(worker) = self.runs.any_worker(from.agent()) else { return };
        let id = self.next_id();
        self.signing.insert(id, (worker, signing));
        self.timers.insert((self.now.after(STEP_TIME), Timer::Signing(id)));
        self.frames.push((
            worker,
            encode::event(
                "sign",
                &SignatureNeeded { id, from: from.to_string(), to: to.to_string(), announces },
            ),
        ));
    }

    pub(super) fn signed(
        &mut self,
        from: Connection,
        completion: Completion<Box<Inspection>>,
    ) -> Result<(), Refused> {
        let Completion { id, request, error, .. } = completion;
        if self.signing.get(&id).is_none_or(|(asked, _)| *asked != from) {
            return Err(("malformed", format!("this connection was not asked for signature {id}")));
        } else if request.is_none() && error.is_some() {
            self.not_signed(id, "it could not sign");
            return Ok(());
        }
        let keys = self.keys_of(from, request.as_deref());
        match (self.signing.remove(&id).map(|(_, signing)| signing), request) {
            (Some(Signing::AnnounceStep(mut exchange, chain)), Some(message)) => {
                let mut message = returning(*message, &exchange.requester, &exchange.target);
                if message.request.text != compose::ANNOUNCE_STEP
                    || message.request.context().is_some()
                {
                    message.reasons.push(Reason::Flow(Refusal::Misaddressed));
                }
                message.route.quoted = exchange.quoted();
                message.route.note = Some(format!(
                    "Agent-to-agent announce step: the exchange has ended. Your reply is passed to the operator; to pass nothing on, reply with only {ANNOUNCE_SKIP}."
                ));
                exchange.keys.add(keys.iter());
                self.check(message, Step::Announce, Pending::AnnounceStep(chain, exchange.keys));
            }
            (Some(Signing::AnnounceStep(exchange, _)), None) => {
                self.skip_announce_step(&exchange, "it declined to sign")
            }
            (Some(Signing::Announce(items)), Some(message)) => {
                items.iter().for_each(|item| self.queues.add_child_keys(*item, &keys));
                self.check_announce(items, *message, false)
            }
            (Some(Signing::Announce(items)), None) => {
                self.announces_lost(&items, "its agent did not recognise it as its own")
            }
            (None, _) => {}
        }
        Ok(())
    }

    pub(super) fn not_signed(&mut self, id: u64, cause: &str) {
        match self.signing.remove(&id) {
            Some((_, Signing::AnnounceStep(exchange, _))) => {
                self.skip_announce_step(&exchange, cause)
            }
            Some((_, Signing::Announce(items))) => {
                items.iter().for_each(|item| self.queues.count_unsigned(*item));
                self.retry_later(&items);
            }
            None => {}
        }
    }

    pub(super) fn give_up_signatures(&mut self, of: impl Fn(Connection) -> bool, cause: &str) {
        let awaited = self.signing.iter().filter(|(_, (asked, _))| of(*asked));
        for id in awaited.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.not_signed(id, cause);
        }
    }

    fn skip_announce_step(&mut self, exchange: &Exchange, cause: &str) {
        let what = format!(
            "the announce step was skipped: it needs the requester's signature, and {cause}"
        );
        self.note(Note::skipped(exchange.requester.agent(), exchange.target.as_str(), what));
    }

    pub(super) fn announce_step_checked(
        &mut self,
        chain: CallChain,
        keys: KeyIds,
        verdict: Verdict,
    ) {
        let id = self.next_id();
        self.start_run(
            id,
            Step::Announce,
            verdict,
            chain.next(),
            Purpose::Announce(Vec::new()),
            keys,
        );
    }
}
