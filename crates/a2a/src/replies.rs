//! The server's signatures on replies and results.

use handseal::{
    Agent,
    handoff::{Handoff, Record, State},
};

use crate::{
    body::{Body, MESSAGE, TASK, Wire, visit},
    call::ServerCall,
    ends::{Next, Noted},
    error::{Result, logging},
    json::Json,
    party::Party,
    seal::{make_room_for_seal, put_seal},
    text::{Cleaner, texts},
};

impl ServerCall {
    /// Seals the reply to a call that is not streamed. With a status that
    /// [is final](crate::is_final), give the JSON of the `stored` task.
    pub fn reply(&mut self, reply: Wire, stored: Option<String>) -> Result<Wire> {
        match self.step(|_| Body::read(&reply))? {
            Some(body) => self.seal(&Noted::new(body, stored), None),
            None => Ok(reply),
        }
    }

    /// The sealed events that a stream is to send now. While it then [holds](Self::holds) one back,
    /// wait for the next no longer than the [`LOOKAHEAD`](crate::LOOKAHEAD).
    pub fn stream(&mut self, next: Next) -> Result<Vec<Wire>> {
        let (ready, unreadable) = match next {
            Next::Event(event, stored) if !self.wraps => {
                return Ok(vec![self.reply(event, stored)?]);
            }
            Next::Event(event, stored) => match self.step(|_| Body::read(&event))? {
                Some(body) => (self.ends.push(Noted::new(body, stored)), None),
                None => (self.ends.end(), Some(event)),
            },
            Next::Quiet => (self.ends.quiet(), None),
            Next::End => (self.ends.end(), None),
        };
        ready.iter().map(|event| self.seal(event, None)).chain(unreadable.map(Ok)).collect()
    }

    /// [`stream`](Self::stream) for an event, if that needs no waiting. With `None` nothing has
    /// changed. It is for the chunks and updates between a stream's first event and its last.
    pub fn stream_at_once(&mut self, event: &Wire) -> Result<Option<Vec<Wire>>> {
        let home = self.party.home_at_once(event).filter(|_| self.tokens_sent > 0 && !self.holds());
        let Some(agent) = home.and_then(|home| self.exchange.agent_at_once(&home)) else {
            return Ok(None);
        };
        let Some(body) = Body::read(event).ok().filter(Body::is_interim) else { return Ok(None) };
        let event = Noted::new(body, None);
        let ready = if self.wraps { self.ends.push(event) } else { vec![event] };
        ready.iter().map(|event| self.seal(event, Some(&agent)).map(Some)).collect()
    }

    /// Signs `failure` as the result of a first message that ran, and left no task.
    pub fn fail(&mut self, failure: &str) {
        if self.opens() && self.attempt.is_some() {
            logging("a task's result could not be signed", || {
                sign_result(&self.party, &self.exchange.handoff, failure, Ending::Failed, false)
            });
        }
    }

    fn seal(&mut self, event: &Noted, agent: Option<&Agent>) -> Result<Wire> {
        let sealed = self.step(|call| {
            let mut body = event.body.clone();
            outgoing(&call.party, &mut body, &call.caller, &mut call.cleaner)?;
            let noted =
                [("open", event.open), ("added", event.added)].into_iter().filter(|it| it.1);
            let mut notes = Json::object(noted.map(|(name, _)| (name, Json::Bool(true))));
            let mut tokens = Vec::new();
            if body.is_event() && !event.added {
                call.sent.follow(&body);
                tokens = call.steps(&body, event.stored.as_deref(), &mut notes)?;
            }
            if call.milliseconds {
                body.cut_to_milliseconds();
            }
            let agent = agent.cloned().map_or_else(|| call.exchange.agent(), Ok)?;
            let seal = call.exchange.seal(&agent, &body, &call.caller, &tokens, &notes)?;
            put_seal(&mut body, seal);
            Ok(body)
        })?;
        Ok(sealed.as_ref().unwrap_or(&event.body).wire())
    }

    /// The handoff's steps that the caller has yet to get, with the result if this is it.
    fn steps(
        &mut self,
        event: &Body,
        stored: Option<&str>,
        notes: &mut Json,
    ) -> Result<Vec<String>> {
        let (party, id) = (&self.party, &self.exchange.handoff);
        // A prune may have taken a finished task's handoff, and another agent its id.
        let is_callers = |it: Handoff| it.request().body().author == *self.caller;
        if self.attempt.is_none()
            && self.tokens_sent == 0
            && !party.look_up(id)?.is_some_and(is_callers)
        {
            return Ok(Vec::new());
        }
        let records = if event.is(MESSAGE) && self.opens() {
            sign_result(party, id, &event.content(), Ending::Done, false)?
        } else if event.is_final() {
            let stored = stored.map(|json| Body::parse(TASK, json)).transpose()?;
            let mut shown = self.sent.outcome();
            let result = (stored.filter(Body::is_final))
                .map_or_else(|| shown.content(), |task| clean_outcome(&task));
            if self.milliseconds {
                shown.cut_to_milliseconds();
            }
            if shown.into_content() != result {
                // The caller confirms the whole outcome, and this call has carried only a part.
                *notes.entry("result") = result.as_str().into();
            }
            sign_result(party, id, &result, Ending::of(&self.sent), self.attempt.is_none())?
        } else if self.tokens_sent > 0 {
            return Ok(Vec::new());
        } else {
            party.handoff(id)?.records().to_vec()
        };
        // A caller that has just sent the request has it.
        let unsent = records.iter().skip(self.tokens_sent.max(self.opens().into()));
        self.tokens_sent = records.len();
        Ok(unsent.map(Record::token).collect())
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Ending {
    Done,
    Failed,
}

impl Ending {
    pub(crate) fn of(task: &Body) -> Self {
        if task.has_failed() { Self::Failed } else { Self::Done }
    }
}

/// Signs the result unless the handoff has one. Returns all its records.
///
/// A call that only `reads` or cancels a task is answered even if no result can be signed.
pub(crate) fn sign_result(
    party: &Party,
    id: &str,
    result: &str,
    ending: Ending,
    reads: bool,
) -> Result<Vec<Record>> {
    let handoff = party.handoff(id)?;
    let mut records = handoff.records().to_vec();
    if handoff.state() == State::Acknowledged && !(reads && handoff.key_revoked().is_some()) {
        party.keep(id, "result", result)?;
        let work = party.quoting(handoff.request().body().author.as_str(), result)?.resume(id)?;
        records.push(match ending {
            Ending::Done => work.result(result)?,
            Ending::Failed => work.fail(result)?,
        });
    }
    Ok(records)
}

pub(crate) fn clean_outcome(task: &Body) -> String {
    let mut outcome = task.outcome();
    Cleaner::default().clean(&mut outcome);
    outcome.into_content()
}

/// Makes a reply ready to be sealed for the agent `to`.
pub(crate) fn outgoing(
    party: &Party,
    reply: &mut Body,
    to: &str,
    cleaner: &mut Cleaner,
) -> Result<()> {
    make_room_for_seal(reply)?;
    let mut has_history = false;
    visit(&mut reply.json, &mut |task, _| has_history |= task.has("history"));
    if has_history {
        // The caller's texts go back without our boundary, which could take them over the limit.
        let sample = party.home()?.enclose(to, "¶")?;
        let (opening, closing) = sample.split_once('¶').unwrap_or_default();
        visit(&mut reply.json, &mut |task, _| {
            for text in task.items_mut("history").iter_mut().flat_map(texts) {
                if let Some(own) =
                    text.strip_prefix(opening).and_then(|it| it.strip_suffix(closing))
                {
                    *text = own.into();
                }
            }
        });
    }
    cleaner.clean(reply);
    Ok(())
}
