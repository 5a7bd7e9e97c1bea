//! A message that a client opens with: a send, a spawn or peer chat.

use std::time::Duration;

use handseal_core::{AgentId, SessionKey};
use handseal_identity::{Binding, Envelope, sha256};

use super::{
    Connection, Conversations,
    entry::Version,
    exchange::Exchange,
    idempotency::{IdempotencyRecord, IdempotencyRecords, Spawn},
    keys::KeyIds,
    limits::CallChain,
    note::Note,
    pending::{Opening, Pending},
    runs::Purpose,
    spent::{Ticket, half},
    waiters::{MAX_WAITERS_OF_CONNECTION, Waiter},
};
use crate::{
    Inspection, Reason, Refusal, Step, Verdict,
    flow::protocol::{
        compose, encode,
        frame::{Answer, Cause, Routing, Status},
    },
};

const DEFAULT_WAIT_SECONDS: f64 = 120.0;
const MAX_WAIT_SECONDS: f64 = 86_400.0;
const MAX_SIBLING_NAME: usize = 32;
const MAX_SESSION_BYTES: usize = 2048;

fn span(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds.min(MAX_WAIT_SECONDS)).ok().filter(|span| !span.is_zero())
}

impl Conversations {
    pub(super) fn send(
        &mut self,
        (connection, request_id): (Connection, String),
        sender: Option<AgentId>,
        mut message: Inspection,
        routing: Routing,
    ) {
        let step = match routing.lane.as_deref() {
            _ if message.request.is_sibling() => Step::Sibling,
            Some("subagent") if sender.is_some() => Step::Spawn,
            _ => Step::Message,
        };
        let (from, to) =
            (self.sending_session(sender.as_ref(), &message, &routing), message.session.clone());
        let content = (step, &from, &to, message.payload_hash());
        let mut content = serde_json::to_vec(&content).expect("a tuple of strings is JSON");
        // The same words are another message if they are a handoff's task.
        let binding = message.request.envelope().ok().and_then(Envelope::binding);
        let is_handoff = matches!(binding, Some(Binding::Handoff(_)));
        content.extend(is_handoff.then_some(b'h'));
        let (content, once) =
            (sha256(&content), routing.once || binding.is_some_and(Binding::is_once));
        let key = IdempotencyRecords::key(sender.as_ref(), &routing.idempotency_key);

        // A live run's own chain counts, not what a client says that it is.
        let claimed = routing.chain.as_deref().and_then(CallChain::parse);
        let run = claimed
            .and_then(|(_, run)| self.runs.get(run))
            .filter(|run| Some(run.session.agent()) == sender.as_ref());
        let (inside, chain) = (
            run.map(|run| (run.id, run.session.clone())),
            run.map(|run| run.chain).or(claimed.map(|(chain, _)| chain)),
        );
        let wait = span(routing.timeout_seconds.unwrap_or(DEFAULT_WAIT_SECONDS))
            .filter(|_| step == Step::Message);
        let blocks = inside.as_ref().filter(|_| wait.is_some()).map(|(run, _)| (*run, to.clone()));
        let is_done = self.idempotency.get(key).is_some_and(IdempotencyRecord::is_finished);
        let deadlock =
            blocks.as_ref().is_some_and(|(run, to)| !is_done && self.would_deadlock(*run, to));

        let spent = self
            .idempotency
            .spent
            .content(&sender, key)
            .filter(|_| self.idempotency.get(key).is_none());
        if spent == Some(half(content)) {
            let cause = "a message with this idempotency key was accepted and may have run, but its answer is gone";
            let answer = Answer::new(
                Status::Error,
                &routing.idempotency_key,
                vec![Cause::new("reply-gone", cause)],
            );
            let frame = encode::failure(&request_id, "it was sent before", answer, None);
            return self.frames.push((connection, frame));
        }
        let unlogged = match self.idempotency.get(key) {
            _ if sender.as_ref().is_some_and(|agent| self.runs.is_retired(agent, connection)) => {
                Some(Refusal::Retired)
            }
            _ if spent.is_some() => Some(Refusal::KeyReused),
            None if self.idempotency.spent.is_full(&sender) => {
                Some(Refusal::Busy("this sender has its limit of 4,000,000 messages in 24 hours"))
            }
            _ if self.waiters.count(connection) >= MAX_WAITERS_OF_CONNECTION => {
                Some(Refusal::Busy("this connection has its limit of 1,024 requests waiting"))
            }
            Some(first) if first.content != content => Some(Refusal::KeyReused),
            Some(_) => deadlock.then_some(Refusal::Cycle),
            None => self.limits.is_throttled(&sender, self.now).then_some(Refusal::RejectionRate),
        };
        if let Some(refusal) = unlogged {
            let answer = Answer::new(
                Status::Rejected,
                &routing.idempotency_key,
                vec![Cause::new(refusal.code(), &refusal)],
            );
            return self.frames.push((
                connection,
                encode::failure(&request_id, "request refused", answer, refusal.retry_after()),
            ));
        }
        if self.idempotency.get(key).is_none() {
            let chain =
                chain.map_or_else(|| CallChain::begin(self.next_id(), key), CallChain::next);
            let time_limit = routing.run_timeout_seconds.and_then(span);
            let keys = self.keys_of(connection, Some(&message));
            let exchange = from
                .clone()
                .filter(|_| step == Step::Message)
                .map(|from| Exchange::new(from, to.clone(), keys.clone(), once));
            let opening = Opening {
                key,
                run_id: routing.idempotency_key,
                handoff_request: routing.handoff_request.filter(|_| is_handoff),
                step,
                sender,
                keys,
                from,
                to,
                chain,
                exchange,
                time_limit,
            };
            let refusal = self
                .admit(&opening, &message, inside.as_ref().map(|(_, session)| session), deadlock)
                .err();
            message.reasons.extend(refusal.map(Reason::Flow));
            message.route.connection = opening.sender.clone();
            let ticket = Ticket::new(key, content);
            message.route.ticket = Some(ticket.into());
            if opening.sender.is_none() && !message.is_checked() && message.reasons.is_empty() {
                self.note(Note::operators(opening.to.as_str(), &message.request, ticket));
            }

            let spawn = opening.from.as_ref().filter(|_| step == Step::Spawn).map(|parent| Spawn {
                parent: parent.to_string(),
                parent_keys: opening.keys.clone(),
                label: routing.label.map(|label| compose::label(&label)),
                chain,
                forget_when_done: routing.cleanup.as_deref() == Some("delete"),
            });
            let (sender, session) = (opening.sender.clone(), opening.to.to_string());
            self.idempotency.insert(
                key,
                IdempotencyRecord {
                    v: Version::Two,
                    reply_keys: KeyIds::default(),
                    sender,
                    content,
                    session,
                    spawn,
                    answer: None,
                    reply: None,
                    updated: self.now,
                    waiters: Vec::new(),
                },
                self.now,
            );
            self.check(message, step, Pending::Send(opening.into()));
        }
        let deadline = wait.map(|wait| self.now.after(wait));
        self.wait(Waiter {
            connection,
            request_id,
            key,
            deadline,
            blocks: blocks.filter(|_| !deadlock),
        });
    }

    /// The signed session, else the declared one, else the agent's main one.
    fn sending_session(
        &self,
        sender: Option<&AgentId>,
        message: &Inspection,
        routing: &Routing,
    ) -> Option<SessionKey> {
        let signed = message
            .request
            .envelope()
            .ok()
            .and_then(|envelope| envelope.claims().sender_session.as_deref());
        let (sender, key) = (
            sender?,
            signed.or(routing.from_session.as_deref()).filter(|key| key.len() <= MAX_SESSION_BYTES),
        );
        Some(compose::sending_session(sender, key, &self.settings))
    }

    /// The rules of a conversation, as opposed to those of one message. `inside` is the session
    /// of the run that sends, which binds the sender whatever session it signs for.
    fn admit(
        &mut self,
        opening: &Opening,
        message: &Inspection,
        inside: Option<&SessionKey>,
        deadlock: bool,
    ) -> Result<(), Refusal> {
        let Opening { step, to, chain, .. } = opening;
        let require = |holds: bool, refusal| holds.then_some(()).ok_or(refusal);
        require(to.as_str().len() <= MAX_SESSION_BYTES, Refusal::LongSession)?;
        // The recipient's client would refuse what was signed as a reply, or as the other kind.
        let opens = match message.request.envelope().ok().and_then(Envelope::binding) {
            Some(Binding::Message(_)) => *step != Step::Spawn,
            Some(Binding::Question(_) | Binding::Handoff(_)) => *step == Step::Message,
            Some(Binding::Task(..)) => *step == Step::Spawn,
            other => other.is_none(),
        };
        require(opens, Refusal::Misaddressed)?;
        let has_partner = opening.sender.iter().chain([to.agent()]).any(|it| it.org().is_some());
        let is_checked = opening.sender.is_some() && message.is_checked();
        require(!has_partner || is_checked, Refusal::PartnerUnchecked)?;
        if let Some(from) = &opening.from {
            let author = (from.agent(), Some(from.as_str()));
            // This comes first, so that a stranger does not learn who is connected.
            match message.request.access_reason(author, to, &self.settings) {
                _ if *step == Step::Spawn => self.may_spawn(from, inside, to)?,
                Some(Reason::NotAllowed(pair)) => return Err(Refusal::NotAllowed(pair)),
                _ => require(
                    [Some(from), inside]
                        .into_iter()
                        .flatten()
                        .all(|session| self.sees(session, to)),
                    Refusal::Sandboxed,
                )?,
            }
        }
        let pair = opening
            .sender
            .clone()
            .filter(|_| *step == Step::Sibling)
            .map(|sender| [sender, to.agent().clone()]);
        let listed = &self.settings.flows.siblings;
        let is_sibling = |agent: &AgentId| {
            agent.as_str().len() <= MAX_SIBLING_NAME
                && (listed.is_empty() || listed.contains(agent))
        };
        pair.iter().flatten().try_for_each(|agent| {
            require(is_sibling(agent), Refusal::NotASibling(agent.clone()))
        })?;
        require(!deadlock, Refusal::Cycle)?;
        self.limits.extend_chain(*chain, self.now)?;
        require(!self.stopping, Refusal::Busy("the gateway is stopping"))?;
        require(self.runs.is_reachable(to.agent()), Refusal::Away(to.agent().clone()))?;
        let coming = self.pending.values().map(|pending| match pending {
            Pending::Send(opening) => Some(&opening.to),
            _ => None,
        });
        self.runs.has_room(to, coming)?;
        pair.map_or(Ok(()), |pair| self.limits.send_sibling(pair, self.now))
    }

    fn may_spawn(
        &self,
        parent: &SessionKey,
        inside: Option<&SessionKey>,
        child: &SessionKey,
    ) -> Result<(), Refusal> {
        if parent.is_subagent() || inside.is_some_and(SessionKey::is_subagent) {
            Err(Refusal::NestedSpawn)
        } else if !self.settings.policy.may_spawn(parent.agent(), child.agent()) {
            Err(Refusal::Unspawnable {
                parent: parent.agent().clone(),
                child: child.agent().clone(),
            })
        } else if !child.is_subagent()
            || self
                .idempotency
                .parent_of(child.as_str())
                .is_some_and(|first| first != parent.as_str())
        {
            Err(Refusal::NotAChild)
        } else {
            self.queues.has_room(parent.as_str())
        }
    }

    fn sees(&self, session: &SessionKey, target: &SessionKey) -> bool {
        !self.settings.flows.confines(session, &self.settings.sessions)
            || self.idempotency.parent_of(target.as_str()) == Some(session.as_str())
    }

    pub(super) fn send_checked(&mut self, opening: Opening, mut verdict: Verdict) {
        let Opening {
            key,
            run_id,
            step,
            sender,
            keys,
            to,
            chain,
            exchange,
            time_limit,
            handoff_request,
            ..
        } = opening;
        let mut answer = Answer::new(Status::Rejected, &run_id, Cause::all(verdict.reasons()));
        let Some(message) = verdict.passed.take() else {
            let kind = if step == Step::Sibling { "sibling" } else { "inter-agent" };
            let heading = format!(
                "{kind} message rejected (agents.messaging.signing.mode={})",
                self.settings.mode
            );
            let waits =
                verdict.reasons().iter().map(Reason::retry_after).collect::<Option<Vec<_>>>();
            if verdict.audit().is_some() || verdict.is_counted() {
                self.limits.rejected(&sender, self.now);
            }
            return self.reject(
                key,
                &heading,
                &answer,
                waits.and_then(|waits| waits.into_iter().max()),
            );
        };
        let purpose = match step {
            Step::Spawn => Purpose::Task(key),
            Step::Sibling => Purpose::Sibling(key),
            _ => Purpose::Message(key, exchange),
        };
        (answer.status, answer.accepted_at) = (Status::Accepted, Some(self.date.0));
        answer.child_session_key = (step == Step::Spawn).then(|| to.to_string());
        let mut run = self.new_run((step, to), *message, chain, purpose, keys);
        run.signed.handoff_request = handoff_request;
        answer.seq = (step == Step::Sibling).then_some(run.id);
        self.answer(key, answer);
        self.queue_run(run, time_limit.filter(|_| step == Step::Spawn));
    }
}
