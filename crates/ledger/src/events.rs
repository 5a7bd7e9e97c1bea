//! An application's own events, and the sessions that number them.

use std::{
    fmt,
    sync::{Arc, Mutex},
};

use handseal_audit::{
    Event, InSession, Outcome, Phase, Record,
    records::{
        action::{SESSION_END, SESSION_START, reserved_prefix},
        claim::Claim,
        event::{EventBody, EventSignature},
    },
};
use handseal_core::{AgentId, Timestamp, lock, text};
use handseal_gateway::flow::protocol::log::SignedEvent;
use handseal_identity::{Fault, Nonce, Signer};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::{
    Error, Writer,
    index::{
        Index, Lookup,
        term::{Term, event_nonce},
    },
};

const MAX_NAME_CHARS: usize = 200;

/// An application's own event. If it names an agent whose key is at hand, that signs it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AppEvent<'a> {
    /// What happened. `session.start` and `session.end` open and close a session.
    pub action: &'a str,
    /// The agent in whose name it is.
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

    /// Signs it as `agent`, for a gateway.
    #[doc(hidden)]
    pub fn sign(
        &self,
        agent: &AgentId,
        detail: &impl Serialize,
        key: &dyn Signer,
        now: Timestamp,
    ) -> Result<SignedEvent, Error> {
        let detail = self.checked(detail)?;
        let signed = self.body(agent, &detail).sign(key, Nonce::random()?, now)?;
        let (action, session) = (self.action.into(), self.session.map(Into::into));
        Ok(SignedEvent { action, detail, session, seq: self.seq, flagged: self.flagged, signed })
    }

    fn body(&self, agent: &'a AgentId, detail: &'a RawValue) -> EventBody<'a> {
        let Self { action, session, seq, .. } = *self;
        EventBody { agent: agent.as_str(), action, outcome: self.outcome(), session, seq, detail }
    }

    fn outcome(&self) -> Outcome {
        if self.flagged { Outcome::Flagged } else { Outcome::Ok }
    }

    /// `detail` as it is logged, if the event may be.
    fn checked(&self, detail: &impl Serialize) -> Result<Box<RawValue>, Error> {
        self.validate().map_err(Error::Event)?;
        one_line(detail).map_err(|error| Error::Event(format!("the detail is not JSON: {error}")))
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
pub struct Events(pub(crate) Arc<Index>, pub(crate) Option<Arc<KeyOf>>);

type KeyOf = dyn Fn(&AgentId) -> Option<Arc<dyn Signer>> + Send + Sync;

impl Events {
    /// Has each event that names an agent signed by the key that `key_of` gives for it, if any.
    pub fn signed_by(
        self,
        key_of: impl Fn(&AgentId) -> Option<Arc<dyn Signer>> + Send + Sync + 'static,
    ) -> Self {
        Self(self.0, Some(Arc::new(key_of)))
    }

    /// Logs an event, with `detail` as it is given. Returns its position in the log.
    ///
    /// One that its agent cannot sign is logged unsigned, so that it is not lost.
    pub fn append(&self, event: AppEvent<'_>, detail: &impl Serialize) -> Result<u64, Error> {
        let (detail, now) = (event.checked(detail)?, self.0.ledger.source.clock().now());
        let unsigned =
            |cause: &dyn fmt::Display| tracing::warn!("an event is logged unsigned: {cause}");
        let signed = event.agent.zip(self.1.as_ref()).and_then(|(agent, key_of)| {
            let signed = event.sign(agent, &detail, &*key_of(agent)?, now);
            Some((agent, signed.inspect_err(|cause| unsigned(cause)).ok()?.signed))
        });
        self.write(event, &detail, None, |writer| {
            let Some((agent, signed)) = &signed else { return Ok(None) };
            let keys = writer.keys_in_force().keyring.clone().map_err(Fault::Registry);
            let key = keys.and_then(|keys| keys.key(agent, signed.public_key.id(), signed.time));
            Ok(key.inspect_err(|cause| unsigned(cause)).ok().map(|_| signed))
        })
    }

    /// Checks and logs an event that `agent` has signed elsewhere. If it is here already, this
    /// returns where.
    pub fn record(&self, agent: &AgentId, given: &SignedEvent) -> Result<u64, Error> {
        let SignedEvent { action, detail, session, seq, flagged, signed } = given;
        let event = AppEvent {
            action,
            agent: Some(agent.own().map_err(|it| Error::Event(it.to_string()))?),
            session: session.as_deref(),
            seq: *seq,
            flagged: *flagged,
        };
        let detail = event.checked(detail)?;
        signed.check(&event.body(agent, &detail)).map_err(Error::EventSignature)?;
        let window = self.0.ledger.source.settings().replay_limits().window;
        self.write(event, &detail, Some(&event_nonce(agent.as_str(), &signed.nonce)), |writer| {
            let (timestamp, now) = (signed.time, writer.now());
            // Or a key that was retired long ago could date it back.
            if timestamp.distance(now) > window {
                return Err(Error::EventSignature(Fault::Stale { timestamp, now, window }));
            }
            signed
                .verify(agent, &*writer.keys_in_force().keyring.clone()?)
                .map_err(Error::EventSignature)?;
            Ok(Some(signed))
        })
    }

    /// `signature` is asked under the lock. An event with the nonce `once` is not logged twice.
    fn write<'s>(
        &self,
        event: AppEvent<'_>,
        detail: &RawValue,
        once: Option<&str>,
        signature: impl Fn(&Writer<'_>) -> Result<Option<&'s EventSignature>, Error>,
    ) -> Result<u64, Error> {
        let write = |seq: u64, writer: &mut Writer<'_>| {
            let signed = signature(writer)?
                .map(|it| to_raw_value(it).expect("a signature has string keys only"));
            writer.append(&Event {
                outcome: event.outcome(),
                identity: event.agent.map(AgentId::as_str),
                session: event.session.map(|session_id| InSession { session_id, session_seq: seq }),
                signed: signed.as_deref(),
                ..Event::new(event.action, &detail)
            })
        };
        if (event.session.is_none() || event.seq.is_some()) && once.is_none() {
            let mut writer = self.0.ledger.begin()?;
            let position = write(event.seq.unwrap_or_default(), &mut writer)?;
            return writer.commit().map(|_| position);
        }
        let read = |lookup: &mut Lookup<'_>| {
            let mut last = |term: Option<Term<'_>>| {
                Ok::<_, Error>(
                    term.map(|term| lookup.lines(term, 1)).transpose()?.and_then(|mut it| it.pop()),
                )
            };
            Ok([last(once.map(Term::Nonce))?, last(event.session.map(Term::Session))?])
        };
        self.0.look_up_and_write(read, |lines, writer| {
            let [first_copy, last] =
                lines.each_ref().map(|line| Record::parse(&line.as_ref()?.bytes).ok());
            match (first_copy, last) {
                (Some(first), _) => Ok(first.seq),
                (_, Some(last))
                    if once.is_some()
                        && last.identity.as_deref() != event.agent.map(AgentId::as_str) =>
                {
                    Err(Error::Event(
                        "that event session is not this agent's: give yours another id".into(),
                    ))
                }
                (_, last) => {
                    let next =
                        last.and_then(|it| it.session_seq).map_or(0, |seq| seq.saturating_add(1));
                    write(event.seq.unwrap_or(next), writer)
                }
            }
        })
    }

    /// Settles who came first to `action`, among all the processes that share the log, and returns
    /// that holder. If the log has no event of no agent with this action, in any letter case, `contender` wins
    /// and is logged as `{"holder": contender}`. Otherwise the claim logs nothing. A prune carries it over.
    pub fn claim(&self, action: &str, contender: &str) -> Result<String, Error> {
        self.settle(action, Claim { holder: contender.into(), until_pruned: false })
    }

    /// The same, but a prune forgets it.
    pub fn claim_until_pruned(&self, action: &str, contender: &str) -> Result<String, Error> {
        self.settle(action, Claim { holder: contender.into(), until_pruned: true })
    }

    fn settle(&self, action: &str, claim: Claim) -> Result<String, Error> {
        AppEvent::new(action).validate().map_err(Error::Event)?;
        self.0.look_up_and_write(
            |lookup| first_holder(lookup, action),
            |holder, writer| {
                if let Some(holder) = holder {
                    return Ok(holder);
                }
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

fn first_holder(lookup: &mut Lookup<'_>, action: &str) -> Result<Option<String>, Error> {
    // Any agent can hand a gateway an event of any action, but only in its own name.
    let is_nobodys = |record: &Record<'_>| record.identity.is_none();
    let Some(line) = lookup.first_line(action, is_nobodys)? else { return Ok(None) };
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
