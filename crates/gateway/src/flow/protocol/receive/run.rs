//! A client's check of a run: who sent it, what it is for, and whom a reply may be signed for.

use handseal_core::{AgentId, Digest, SessionKey};
use handseal_identity::{Binding, Envelope, Link, sha256};

use super::check::{ANNOUNCE_LIFE, Author, Checked, LIFE, Once, Recipient};
use crate::{
    Mode, Reason, Request, Step,
    flow::protocol::{
        compose::{self, ANNOUNCE_STEP, is_between, sending_session},
        frame::{Assignment, Signed},
        render,
    },
    passed::Origin,
};

/// A run that has passed the client's checks.
pub struct Taken {
    /// What the agent gets.
    pub assignment: Assignment,
    /// The session that it runs in.
    pub session: SessionKey,
    /// Where its reply goes, if anywhere.
    pub reply_to: Option<ReplyTo>,
    /// To be recorded before it starts.
    pub once: Vec<Once>,
    /// What its sender signed it as the task of, if anything.
    pub handoff: Option<HandedOver>,
}

/// A message that is the task of a handoff.
pub struct HandedOver {
    /// Who sent it.
    pub sender: AgentId,
    /// What names the handoff.
    pub link: Link,
    /// The hash of the message's own text.
    pub task: Digest,
    /// The token that came with it, unchecked.
    pub request: Option<String>,
}

/// Where a reply goes.
pub struct ReplyTo {
    /// The session that it is for.
    pub session: SessionKey,
    /// `None` if nobody provably asked for it, and so it must not be signed.
    pub binding: Option<Binding>,
}

impl Recipient<'_> {
    /// Checks a run that a gateway has `given` to `agent`.
    pub fn run(
        &self,
        agent: &AgentId,
        given: Assignment,
        mut signed: Signed,
    ) -> Result<Taken, Vec<Reason>> {
        let (settings, step) = (self.settings, given.step);
        self.see_question(&mut signed);
        let request = match signed.request.take() {
            Some(request) => request,
            None => {
                let session = settings.sessions.resolve(&given.session_key);
                let session = session.map_err(|_| [Reason::Misplaced("it names no session")])?;
                Request::plain(session, given.message)
            }
        };
        let mut checked = self.check(request, LIFE);
        let session = checked.session.clone();
        if session.agent() != agent {
            return Err(vec![Reason::Misplaced("it is for another agent")]);
        }
        let is_trusted =
            matches!(checked.author, Author::Agent(_)) || settings.mode != Mode::Enforce;
        let label = given.label.filter(|_| step == Step::Spawn && is_trusted);
        let (placed, envelope) = match &checked.author {
            Author::Agent(envelope) => {
                let from = envelope.claims().sender_session.as_deref();
                let author = (&envelope.claims().sender, from);
                // A reply that is bound to this agent's own question needs no rule of its own.
                let is_reply = step == Step::Reply && envelope.binding().is_some();
                let barred = checked.request.access_reason(author, &session, settings);
                checked.reasons.extend(barred.filter(|_| !is_reply));
                (
                    self.place(&checked, envelope, step, label.as_deref(), &mut signed),
                    Some(envelope.clone()),
                )
            }
            Author::Operator(envelope) if step == Step::Message => {
                (Ok(vec![Once::of(envelope, true)]), Some(envelope.clone()))
            }
            Author::Operator(_) => (Err("the operator sends only messages"), None),
            _ => (Ok(Vec::new()), None),
        };
        let mut once = placed.unwrap_or_else(|cause| {
            checked.reasons.push(Reason::Misplaced(cause));
            Vec::new()
        });
        let envelope = envelope.filter(|_| !once.is_empty());
        if envelope.is_none() {
            // An honest gateway offers a run again if it cannot tell that it started.
            let id = sha256(format!("{} {}", given.id, checked.request.payload_hash()).as_bytes());
            once.push(Once { id, dated: self.now, expires: self.now.after(LIFE), retry: None });
            signed.earlier.retain(|_| settings.mode == Mode::Off);
        }

        let handoff = envelope.as_ref().and_then(|it| match it.binding()? {
            Binding::Handoff(link) => Some(HandedOver {
                sender: it.claims().sender.clone(),
                link,
                task: checked.request.text_hash(),
                request: signed.handoff_request.take(),
            }),
            _ => None,
        });
        let (mut passed, _) = checked.conclude(settings.mode)?;
        if passed.origin == Origin::Unverified && step == Step::Announce && given.sender.is_none() {
            passed.origin = Origin::Gateway;
        }
        if envelope.is_none() && settings.mode != Mode::Enforce {
            passed.sender = given.sender;
        }
        if step == Step::Reply && envelope.as_ref().is_some_and(|it| it.binding().is_none()) {
            passed.flags.push("unbound".into());
        }
        let claimed = given.reply_to.as_deref();
        let reply_to = match (step, &passed.sender) {
            (Step::Sibling, _) => None,
            (Step::Announce, _) | (_, None) => Some(session.clone()),
            (_, Some(sender)) => {
                let from = envelope.as_ref().and_then(|it| it.claims().sender_session.as_deref());
                Some(sending_session(sender, from.or(claimed), settings))
            }
        };
        let binding = envelope.as_ref().map(Link::answering).map(match step {
            Step::Spawn => Binding::Announce,
            Step::Announce => Binding::Announcement,
            _ => Binding::Reply,
        });
        let is_token = |chain: &String| {
            chain.len() <= 64 && chain.chars().all(|c| c.is_ascii_digit() || c == '.')
        };
        let assignment = Assignment {
            verified: envelope.is_some(),
            chain: Some(given.chain).filter(is_token).unwrap_or_default(),
            reply_to: reply_to.as_ref().map(SessionKey::to_string),
            label: label.as_deref().map(compose::label),
            into: given.into,
            ..render::assignment(given.id, step, &session, passed, &signed)
        };
        let reply_to = reply_to.map(|session| ReplyTo { session, binding });
        Ok(Taken { assignment, session, reply_to, once, handoff })
    }

    /// Whether an agent signed the message for this `step`. Returns what to record, or why not.
    /// Quotes that do not hold are taken out of `signed`.
    fn place(
        &self,
        Checked { request, session, .. }: &Checked,
        envelope: &Envelope,
        step: Step,
        label: Option<&str>,
        signed: &mut Signed,
    ) -> Result<Vec<Once>, &'static str> {
        let claims = envelope.claims();
        let from = sending_session(&claims.sender, claims.sender_session.as_deref(), self.settings);
        let earlier = std::mem::take(&mut signed.earlier);
        let is_step = request.text == ANNOUNCE_STEP && request.context().is_none();
        match (step, envelope.binding()) {
            _ if request.is_sibling() != (step == Step::Sibling) => {
                return Err("it was sent by another method");
            }
            (Step::Message | Step::Sibling, None | Some(Binding::Message(_))) => {}
            (Step::Message, Some(binding)) if binding.is_once() => {}
            (Step::Spawn, None) if session.is_subagent() => {}
            (Step::Spawn, Some(Binding::Task(_, signed))) if signed == Link::label(label) => {}
            (Step::Reply, binding @ (None | Some(Binding::Reply(_)))) => {
                let is_own =
                    |it: &&Envelope| from != *session && self.is_between(it, session, &from);
                let question = signed
                    .question
                    .as_ref()
                    .filter(is_own)
                    .ok_or("this session asked no such question")?;
                if binding.is_some_and(|it| it != Binding::Reply(Link::answering(question))) {
                    return Err("it answers another question");
                } else if question.binding().is_some_and(Binding::is_once) {
                    return Err("that question was for one reply, and no turn");
                }
            }
            (Step::Announce, binding @ (None | Some(Binding::AnnounceStep(_)))) if is_step => {
                if self.is_thread(&signed.thread, binding, &from, session)
                    && self.are_quotes(&earlier, &signed.thread)
                {
                    signed.earlier = earlier;
                }
            }
            (Step::Announce, None | Some(Binding::Announce(_))) if from.is_subagent() => {}
            (Step::Announce, Some(Binding::Repeat(link))) => {
                let sound =
                    |announce: &Option<Request>| self.sound(announce.as_ref()?, ANNOUNCE_LIFE);
                let repeated: Option<Vec<_>> = earlier.iter().map(sound).collect();
                let repeated = repeated.filter(|all| link == Link::repeating(all));
                let once = |it: &Envelope| Once {
                    expires: it.claims().timestamp.after(ANNOUNCE_LIFE),
                    ..Once::of(it, false)
                };
                let repeated =
                    repeated.ok_or("it does not come with the announces that it repeats")?;
                return Ok(repeated.iter().map(once).collect());
            }
            _ => return Err("it was signed as another kind of step, or with another label"),
        }
        Ok(vec![Once::of(envelope, false)])
    }

    /// Whether these open the exchange that `step` ends, and then each reply to the one before.
    fn is_thread(
        &self,
        thread: &[Envelope],
        step: Option<Binding>,
        requester: &SessionKey,
        target: &SessionKey,
    ) -> bool {
        let ends = [(requester, target), (target, requester)].into_iter().cycle();
        let follows = |pair: &[Envelope]| match pair[1].binding() {
            Some(binding) => binding == Binding::Reply(Link::answering(&pair[0])),
            None => {
                pair[1].claims().timestamp.after(self.settings.window())
                    >= pair[0].claims().timestamp
            }
        };
        let opens =
            |first| step.is_none_or(|it| it == Binding::AnnounceStep(Link::answering(first)));
        thread.first().is_some_and(opens)
            && thread.windows(2).all(follows)
            && thread.iter().zip(ends).all(|(said, (from, to))| self.is_between(said, from, to))
    }

    /// Whether these are the request, the first reply and the last of `thread`.
    fn are_quotes(&self, quotes: &[Option<Request>], thread: &[Envelope]) -> bool {
        let places = [thread.first(), thread.get(1), thread.last()];
        let holds = |(quote, place): (&Option<Request>, Option<&Envelope>)| {
            let Some(quote) = quote else { return true };
            let said = self.sound(quote, ANNOUNCE_LIFE).map(|it| Link::answering(&it));
            said.is_some() && said == place.map(Link::answering)
        };
        quotes.len() <= thread.len() && quotes.iter().zip(places).all(holds)
    }

    pub(super) fn is_between(
        &self,
        envelope: &Envelope,
        from: &SessionKey,
        to: &SessionKey,
    ) -> bool {
        self.keys.is_ok_and(|keys| is_between(envelope, from, to, keys, self.settings))
    }
}
