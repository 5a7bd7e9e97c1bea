//! A client's check of what comes back: the reply to its own message, and an announcement.

use std::time::Duration;

use handseal_audit::Outcome;
use handseal_core::SessionKey;
use handseal_identity::{Binding, Envelope, Link, sha256};

use super::check::{ANNOUNCE_LIFE, Author, LIFE, Once, Recipient};
use crate::{
    Mode, Reason, Request, Verdict,
    flow::protocol::frame::{Answer, Cause, Signed, Status},
    passed::Origin,
};

/// A message that a client has sent.
pub struct Asked<'a> {
    /// Its own session. `None` is the operator.
    pub from: Option<&'a SessionKey>,
    /// The request, as it was last signed.
    pub request: &'a Request,
}

impl Recipient<'_> {
    /// Makes a gateway's answer the client's own. `record` is called for a reply that could answer
    /// another message too, and fails if it has.
    pub fn answer(
        &self,
        asked: &Asked<'_>,
        mut answer: Answer,
        mut signed: Signed,
        record: impl FnOnce(Once) -> Result<(), Reason>,
    ) -> Answer {
        self.see_question(&mut signed);
        let to = asked.request.session(&self.settings.sessions);
        answer.reasons = answer.reasons.iter().take(16).map(Cause::cleaned).collect();
        if self.settings.mode == Mode::Enforce
            && matches!(answer.status, Status::Ok | Status::Accepted)
        {
            // Words that nobody signed must not stand beside a verified reply.
            answer.reasons.truncate(1);
            answer
                .reasons
                .fill(Cause::new("flagged", "the gateway says that a check failed: see its log"));
        }
        answer.child_session_key = answer.child_session_key.map(|_| to.to_string());
        (answer.verified, answer.bound) = (None, None);
        // A reply to the operator is signed for its author's own session.
        let back = asked.from.unwrap_or(&to);
        let unsigned = answer.reply.take().map(|text| Request::plain(back.clone(), text));
        let Some(reply) = signed.request.or(unsigned) else { return answer };

        // Its age is judged against the question.
        let mut checked = self.check(reply, Duration::MAX);
        let bound = match &checked.author {
            Author::Agent(reply)
                if checked.session == *back && self.is_between(reply, &to, back) =>
            {
                self.bind(asked, reply, signed.question.as_ref(), record).map(Some)
            }
            Author::Agent(_) | Author::Operator(_) => Err(Reason::Misplaced(
                "it is not from the session that was asked, or not to this one",
            )),
            _ => Ok(None),
        };
        let bound = bound.map_err(|reason| checked.reasons.push(reason)).unwrap_or_default();
        let reasons = match checked.conclude(self.settings.mode) {
            Ok((mut passed, reasons)) => {
                passed.flags.extend((bound == Some(false)).then(|| "unbound".into()));
                (answer.verified, answer.bound) = (Some(passed.origin == Origin::Verified), bound);
                answer.reply = Some(passed.deliver(back.clone(), None, None).message);
                reasons
            }
            Err(reasons) => {
                answer.status = Status::Error;
                answer.reasons = vec![Cause::new(
                    "reply-rejected",
                    "the gateway passed on a reply that failed this client's checks",
                )];
                reasons
            }
        };
        let is_new = |cause: &Cause| answer.reasons.iter().all(|known| known.code != cause.code);
        let new = Vec::from_iter(Cause::all(&reasons).into_iter().filter(is_new));
        answer.reasons.extend(new);
        answer
    }

    /// Whether `reply` is bound to this message, or to an earlier attempt to send it.
    fn bind(
        &self,
        asked: &Asked<'_>,
        reply: &Envelope,
        question: Option<&Envelope>,
        record: impl FnOnce(Once) -> Result<(), Reason>,
    ) -> Result<bool, Reason> {
        let Some(own) = asked.request.any_envelope() else { return Ok(false) };
        let answers = |it: &Envelope| reply.binding() == Some(Binding::Reply(Link::answering(it)));
        if answers(&own) {
            return Ok(true);
        }
        // After that the idempotency key is free, and this may be a new message under it.
        let (dated, asked_at) = (reply.claims().timestamp, own.claims().timestamp);
        if dated.after(LIFE + self.settings.window()) < asked_at {
            return Err(Reason::Expired(dated, asked_at));
        }
        let is_attempt = |first: &&Envelope| {
            let (claims, own) = (first.claims(), own.claims());
            let is_signed = match asked.from {
                Some(_) => self.keys.is_ok_and(|keys| first.verify(keys).is_ok()),
                None => first.verify_as_owners(self.owners).is_ok(),
            };
            (&claims.sender, &claims.recipient, claims.payload)
                == (&own.sender, &own.recipient, own.payload)
                && is_signed
        };
        let first = question
            .filter(is_attempt)
            .filter(|it| it.binding().is_none() || it.binding() == own.binding());
        let since = first.unwrap_or(&own).claims().timestamp.before(self.settings.window());
        match (reply.binding(), first) {
            (Some(_), Some(first)) if answers(first) && first.binding().is_some() => {
                return Ok(true);
            }
            (Some(_), Some(first)) if answers(first) => {}
            (None, _) if reply.claims().timestamp >= since => {}
            _ => return Err(Reason::Misplaced("it answers another message")),
        }
        let retry = own.binding().and_then(Binding::opening);
        let expires = reply.claims().timestamp.after(ANNOUNCE_LIFE);
        // Apart from the runs, since the same reply also starts a turn.
        let id = sha256(&Once::of(reply, false).id.0);
        record(Once { id, dated: reply.claims().timestamp, expires, retry }).map(|()| false)
    }

    /// The operator's own verdict on an announcement.
    pub fn announcement(
        &self,
        request: Request,
        record: impl FnOnce(Once) -> Result<(), Reason>,
    ) -> Result<Verdict, Vec<Reason>> {
        let mut checked = self.check(request, LIFE);
        let session = checked.session.clone();
        let is_one = |it: &Envelope| {
            matches!(it.binding(), None | Some(Binding::Announcement(_)))
                && self.is_between(it, &session, &session)
        };
        let placed = match &checked.author {
            Author::Agent(envelope) if is_one(envelope) => record(Once::of(envelope, false)),
            Author::Agent(_) | Author::Operator(_) => {
                Err(Reason::Misplaced("it is no announcement"))
            }
            _ => Ok(()),
        };
        checked.reasons.extend(placed.err());
        let (passed, reasons) = checked.conclude(self.settings.mode)?;
        let audit = (passed.origin == Origin::Verified).then_some(if reasons.is_empty() {
            Outcome::Ok
        } else {
            Outcome::Flagged
        });
        Ok(Verdict::passing(passed, reasons, audit).delivered_to(session))
    }
}
