//! An application's own events, and the sessions that number them.

use std::sync::{Arc, Mutex};

use handseal_audit::{
    Event, InSession, Outcome, Phase, Record,
    records::action::{SESSION_END, SESSION_START, reserved_prefix},
};
use handseal_core::{AgentId, lock, text};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::{
    Error, Writer,
    index::{Index, Lookup, term::Term},
};

const MAX_NAME_CHARS: usize = 200;

/// An application's own event. The chain protects it; no agent's key signs it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AppEvent<'a> {
    /// What happened. `session.start` and `session.end` open and close a session.
    pub action: &'a str,
    /// The agent that it is about.
    pub agent: Option<&'a AgentId>,
    /// The session that it belongs to.
    pub session: Option<&'a str>,
    /// Its number in the session. Without one it gets the next, and a lost write cannot show.
    pub seq: Option<u64>,
    /// Logs it with the outcome `flagged`, so that `verify` counts it and the report shows its
    /// `message`. It must then be of no session.
    pub flagged: bool,
}

impl<'a> AppEvent<'a> {
    /// An event of no agent and no session.
    pub fn new(action: &'a str) -> Self {
        Self { action, agent: None, session: None, seq: None, flagged: false }
    }

    fn validate(&self) -> Result<(), String> {
        for (what, name) in [("an action", Some(self.action)), ("a session id", self.session)] {
            let is_name = |name: &str| {
                (1..=MAX_NAME_CHARS).contains(&name.chars().count())
                    && !name.contains(char::is_control)
                    && text::trim(name) == name
            };
            if !name.is_none_or(is_name) {
                return Err(format!(
                    "{what} is 1 to {MAX_NAME_CHARS} characters, with no control character or outer space"
                ));
            }
        }
        match reserved_prefix(self.action) {
            Some(prefix) => {
                Err(format!("actions that start with {prefix:?} are reserved for handseal"))
            }
            None if self.session.is_none()
                && (self.seq.is_some() || Phase::of(self.action) != Phase::Middle) =>
            {
                Err("it needs a session id".into())
            }
            None if self.flagged && self.session.is_some() => {
                Err("a flagged one has no session".into())
            }
            None => Ok(()),
        }
    }
}

/// Logs an application's events. Clones share the log.
#[derive(Clone)]
pub struct Events(pub(crate) Arc<Index>);

impl Events {
    /// Logs an event, with `detail` as it is given. Returns its position in the log.
    pub fn append(&self, event: AppEvent<'_>, detail: &impl Serialize) -> Result<u64, Error> {
        event.validate().map_err(Error::Event)?;
        let detail = one_line(detail)
            .map_err(|error| Error::Event(format!("the detail is not JSON: {error}")))?;
        let write = |seq: u64, writer: &mut Writer<'_>| {
            let session =
                event.session.map(|session_id| InSession { session_id, session_seq: seq });
            writer.append(&Event {
                outcome: if event.flagged { Outcome::Flagged } else { Outcome::Ok },
                identity: event.agent.map(AgentId::as_str),
                session,
                ..Event::new(event.action, &detail)
            })
        };
        let Some(session) = event.session.filter(|_| event.seq.is_none()) else {
            let mut writer = self.0.ledger.begin()?;
            let position = write(event.seq.unwrap_or_default(), &mut writer)?;
            return writer.commit().map(|_| position);
        };
        let next_seq = |lookup: &mut Lookup<'_>| {
            let last = lookup.lines(Term::Session(session), 1)?.pop();
            let seq = last.and_then(|line| Record::parse(&line.bytes).ok()?.session_seq);
            Ok(seq.map_or(0, |seq| seq.saturating_add(1)))
        };
        self.0.look_up_and_write(next_seq, write)
    }

    /// Settles who came first to `action`, among all the processes that share the log, and returns
    /// that holder. If the log has no event with this action, in any letter case, `contender` wins
    /// and is logged as `{"holder": contender}`. Otherwise the claim logs nothing.
    pub fn claim(&self, action: &str, contender: &str) -> Result<String, Error> {
        AppEvent::new(action).validate().map_err(Error::Event)?;
        self.0.look_up_and_write(
            |lookup| first_holder(lookup, action),
            |holder, writer| {
                if let Some(holder) = holder {
                    return Ok(holder);
                }
                let claim = Claim { holder: contender.into() };
                writer.append(&Event::new(action, &claim))?;
                Ok(claim.holder)
            },
        )
    }

    /// Who won the [`claim`](Self::claim) to `action`, if anybody has yet. Takes no lock on the log.
    pub fn holder(&self, action: &str) -> Result<Option<String>, Error> {
        self.0.look_up(|lookup| first_holder(lookup, action))
    }

    /// Logs the start of a session, and returns the handle that numbers its events.
    pub fn start_session(&self, id: &str, agent: Option<AgentId>) -> Result<EventSession, Error> {
        let session = EventSession { events: self.clone(), counter: EventCounter::new(id, agent) };
        session.event(SESSION_START, &serde_json::Map::new())?;
        Ok(session)
    }
}

#[derive(Deserialize, Serialize)]
struct Claim {
    holder: String,
}

fn first_holder(lookup: &mut Lookup<'_>, action: &str) -> Result<Option<String>, Error> {
    let Some(line) = lookup.first_line(Term::Action(action))? else { return Ok(None) };
    match Record::parse(&line.bytes).ok().and_then(|record| record.detail::<Claim>().ok()) {
        Some(claim) => Ok(Some(claim.holder)),
        None => Err(Error::Event(format!("the log's first {action:?} is not a claim"))),
    }
}

/// In JSON a raw line break can only be white space, so taking it out changes nothing.
fn one_line(detail: &impl Serialize) -> serde_json::Result<Box<RawValue>> {
    RawValue::from_string(to_raw_value(detail)?.get().replace(['\r', '\n'], ""))
}

/// A session whose events are numbered where they happen, before they are written. An event that
/// fails to be written keeps its number, so the verifier finds the gap.
#[must_use = "a session that is never ended is reported as incomplete"]
pub struct EventSession {
    events: Events,
    counter: EventCounter,
}

impl EventSession {
    /// Logs the session's next event. Returns its position in the log.
    pub fn event(&self, action: &str, detail: &impl Serialize) -> Result<u64, Error> {
        self.counter.next(action, |event| self.events.append(event, detail))
    }

    /// Logs the end of the session.
    pub fn end(self) -> Result<u64, Error> {
        self.event(SESSION_END, &serde_json::Map::new())
    }
}

/// The numbering of an [`EventSession`] alone, for a binding that closes and reopens its log.
pub struct EventCounter {
    id: String,
    agent: Option<AgentId>,
    next: Mutex<u64>,
}

impl EventCounter {
    /// A session that has had no event yet.
    pub fn new(id: &str, agent: Option<AgentId>) -> Self {
        Self { id: id.into(), agent, next: Mutex::new(0) }
    }

    /// Gives `write` the session's next event. Its number is used up whatever `write` does.
    pub fn next<T>(&self, action: &str, write: impl FnOnce(AppEvent<'_>) -> T) -> T {
        // Held over the write, so that threads reach the log in the order of their numbers.
        let mut next = lock(&self.next);
        let seq = Some(*next);
        *next += 1;
        write(AppEvent {
            flagged: false,
            action,
            agent: self.agent.as_ref(),
            session: Some(&self.id),
            seq,
        })
    }
}
