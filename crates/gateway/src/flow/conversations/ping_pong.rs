//! What follows a first reply: the ping-pong, and then the announce step.

use std::time::Duration;

use handseal_core::{SessionKey, text};
use handseal_identity::{Binding, Envelope, Fault, Link, Partner, PartnerFault};
use serde_json::value::RawValue;

use super::{
    Connection, Conversations, Pending, Signing, Timer,
    exchange::Exchange,
    idempotency::KeptReply,
    limits::CallChain,
    note::Note,
    runs::{Purpose, Run},
    work::{Refused, returning},
};
use crate::{
    Caller, Inspection, Reason, Refusal, Request, Step, Verdict,
    flow::protocol::{
        compose, encode,
        frame::{Cause, Completion, REPLY_SKIP, SignatureNeeded, Status, Turn},
    },
    passed::Origin,
};

/// How long a turn or a signature is waited for.
const STEP_TIME: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(1);
/// Each announce step that awaits its signature holds an exchange's quotes.
const MAX_SIGNINGS_OF_WORKER: usize = 1024;

impl Conversations {
    pub(super) fn check_reply(&mut self, run: Run, reply: Inspection) {
        let to = run.purpose.reply_to(&run.session).unwrap_or(&run.session);
        let mut reply = returning(reply, &run.session, to);
        let question = run.message.request.any_envelope();
        let answering = question.as_ref().map(|it| Binding::Reply(Link::answering(it)));
        let envelope = reply.request.envelope().ok();
        let from = envelope.and_then(|it| it.claims().sender_session.as_deref());
        match envelope.and_then(Envelope::binding) {
            None => {}
            binding if binding != answering => {
                reply.reasons.push(Reason::Flow(Refusal::Misaddressed))
            }
            // A verifier finds the question by the session that signed the reply.
            Some(_) if from.is_none() || !reply.is_signed_in(&run.session) => {}
            Some(_) => {
                let is_unlogged = run.message.flags.iter().any(|flag| flag == "unavailable");
                let logged =
                    question.filter(|_| run.message.origin == Origin::Verified && !is_unlogged);
                reply.route.question = logged.map(|it| it.claims().nonce.clone());
            }
        }
        let (is_for_nobody, pending) =
            (run.is_from_no_agent(), Pending::Reply((run, reply.request.clone()).into()));
        self.check_answer(reply, is_for_nobody, Step::Reply, pending);
    }

    /// Checks again the replies that could not be logged.
    pub(super) fn retry_replies(&mut self) {
        for (run, reply) in std::mem::take(&mut self.unlogged) {
            self.check_reply(
                run,
                Inspection::new(reply, Caller::Agent, self.settings.clone(), None),
            );
        }
    }

    pub(super) fn reply_checked(&mut self, (mut run, request): (Run, Request), verdict: Verdict) {
        let Verdict { passed: reply, reasons, verified, .. } = verdict;
        // The partner has just rotated that key, perhaps, and is being polled for it.
        if reply.is_none()
            && matches!(
                reasons[..],
                [Reason::Envelope(Fault::Partner(PartnerFault::UnknownKey(..)))]
            )
            && self.now < run.awaits_bundle.get_or_insert(self.now).after(Partner::NEW_KEY_WAIT)
            && !self.stopping
        {
            self.timers.insert((self.now.after(RETRY * 2), Timer::Replies));
            return self.unlogged.push((run, request));
        }
        // The work is done, and could not be asked for again.
        if reply.is_none() && matches!(reasons[..], [Reason::Unavailable(_)]) && !self.stopping {
            self.timers.insert((self.now.after(RETRY), Timer::Replies));
            self.is_held_up = true;
            return self.unlogged.push((run, request));
        } else if std::mem::take(&mut self.is_held_up) {
            self.runs.agents().iter().for_each(|agent| self.dispatch(agent));
        }
        let (reasons, question) = (Cause::all(&reasons), run.message.request.any_envelope());
        let mut exchange = match (run.purpose, &reply) {
            (Purpose::Message(key, exchange), Some(reply)) => {
                let bound = reply
                    .request
                    .envelope()
                    .ok()
                    .filter(|_| verified)
                    .map(|it| it.binding().is_some());
                let kept = KeptReply { message: (**reply).clone(), question: question.clone() };
                self.idempotency.set_reply(key, kept);
                self.conclude(key, Status::Ok, |answer| {
                    (answer.verified, answer.bound) = (Some(verified), bound);
                    answer.reasons.extend(reasons);
                });
                let Some(mut exchange) = exchange.filter(|it| !it.once) else { return };
                exchange.quote(&run.message);
                exchange
            }
            (Purpose::Message(key, _), None) => {
                let rejected = Cause::new(
                    "reply-rejected",
                    "the run ended, so a new message would repeat it, but its reply did not pass the checks",
                );
                return self.conclude(key, Status::Error, |answer| {
                    answer.reasons = [vec![rejected], reasons].concat()
                });
            }
            (Purpose::Turn(exchange), _) => exchange,
            _ => return,
        };
        let reply = reply.filter(|reply| text::trim(&reply.request.text) != REPLY_SKIP);
        reply.iter().for_each(|reply| exchange.quote(reply));
        let (next, of) =
            (exchange.other_than(&run.session).clone(), self.settings.flows.max_ping_pong_turns);
        let has_turn = exchange.turn < of && exchange.requester != exchange.target;
        let can_take =
            self.is_present(next.agent()) && self.runs.has_room(&next, std::iter::empty()).is_ok();
        match reply.filter(|_| has_turn) {
            Some(reply) if can_take && !self.stopping => {
                exchange.turn += 1;
                let turn =
                    Turn { number: exchange.turn, of, requester: next == exchange.requester };
                let (keys, purpose) = (exchange.keys.clone(), Purpose::Turn(exchange));
                let mut run =
                    self.new_run((Step::Reply, next), *reply, run.chain.next(), purpose, keys);
                (run.signed.question, run.signed.turn) = (question, Some(turn));
                return self.queue_run(run, Some(STEP_TIME));
            }
            Some(_) if self.is_present(exchange.requester.agent()) => {
                let what = "the ping-pong ended: that session cannot take a turn";
                self.note(Note::skipped(next.agent(), next.as_str(), what));
            }
            _ => {}
        }
        self.ask_announce_step(exchange, run.chain);
    }

    pub(super) fn ask_announce_step(&mut self, exchange: Box<Exchange>, chain: CallChain) {
        let (from, to) = (exchange.requester.clone(), exchange.target.clone());
        // Its answer is for an operator, and a partner's agent has none here.
        if from.agent().org().or(to.agent().org()).is_some() {
            return;
        }
        let Some(worker) = self.runs.any_worker(from.agent()) else {
            let what = "the further turns and the announce step were skipped: the requester is not connected";
            return self.note(Note::skipped(from.agent(), to.as_str(), what));
        };
        let owed = self.signing.values().filter(|(asked, _)| *asked == worker);
        if self.signing.len() >= MAX_SIGNINGS_OF_WORKER && owed.count() >= MAX_SIGNINGS_OF_WORKER {
            return self.skip_announce_step(&exchange, "it owes 1,024 already");
        }
        let shown = (Vec::new(), exchange.thread.first().cloned());
        self.ask_signature(&from, &to, shown, Signing::AnnounceStep(exchange, chain));
    }

    /// Asks `from`'s agent, which must be present, for a fresh signature.
    pub(super) fn ask_signature(
        &mut self,
        from: &SessionKey,
        to: &SessionKey,
        (announces, question): (Vec<Box<RawValue>>, Option<Envelope>),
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
                &SignatureNeeded {
                    id,
                    from: from.to_string(),
                    to: to.to_string(),
                    announces,
                    question,
                },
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
                exchange.keys.add(keys.iter());
                self.check(message, Step::Announce, Pending::AnnounceStep(exchange, chain));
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
        exchange: Exchange,
        chain: CallChain,
        verdict: Verdict,
    ) {
        let (Exchange { target, keys, quotes, thread, .. }, purpose) =
            (exchange, Purpose::Announce(Vec::new()));
        let Some(message) = verdict.passed else { return };
        let mut run = self.new_run((Step::Announce, target), *message, chain.next(), purpose, keys);
        (run.signed.earlier, run.signed.thread) = (quotes.unwrap_or_default(), thread);
        self.queue_run(run, None);
    }
}
