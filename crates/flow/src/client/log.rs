//! An agent's handoff steps and events, in the log of its gateway. It needs no log of its own.

use std::{io, thread, time::Instant};

use handseal_core::AgentId;
use handseal_gateway::flow::protocol::{
    encode,
    frame::Cause,
    log::{Alert, HandoffName, LogCall, Position, Tokens},
};
use handseal_handoff::{
    Body, Error as Refusal, Handoff, HandoffId, Next, Opening, Payload, Record, Reply,
};
use handseal_identity::Fault;
use handseal_ledger::{AppEvent, Error as LedgerError};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{Client, RECONNECT_TIME, SILENCE, connection::ClientConnection};
use crate::{Backoff, Error};

const NOT_OURS: &str = "this gateway is a partner's, or has no log key that our owner has endorsed, so it is given no event, and only the steps of handoffs with that partner";

impl Client {
    /// Whether the gateway is of this agent's own organisation.
    pub fn is_at_own_gateway(&self) -> Result<bool, Error> {
        Ok(self.connection()?.is_own(&self.trust))
    }

    /// Signs an event, and has the gateway log it. Returns its position in that log.
    pub fn event(&self, action: &str, detail: impl Serialize) -> Result<u64, Error> {
        self.append_event(AppEvent::new(action), &detail)
    }

    /// The same for an event of an event session. It is in this client's name, whichever it gives.
    pub fn append_event(&self, event: AppEvent<'_>, detail: &impl Serialize) -> Result<u64, Error> {
        let credentials = &self.trust.credentials;
        if !self.is_at_own_gateway()? {
            return Err(Error::Usage(NOT_OURS));
        }
        let event =
            event.sign(self.agent()?, detail, &*credentials.signer()?, credentials.now())?;
        Ok(self.call::<Position>(&LogCall::Event(event.into()))?.record)
    }

    /// The handoff with this id, if the gateway has it and this agent has a part in it. The client
    /// checks each step itself.
    pub fn handoff(&self, id: &HandoffId) -> Result<Option<Handoff>, Error> {
        let theirs = self.fetch(id)?;
        if self.is_at_own_gateway()? {
            return Ok(theirs);
        }
        // A partner could hide a step of ours, to have it signed in two ways.
        let credentials = &self.trust.credentials;
        theirs.iter().try_for_each(|it| credentials.keep_steps(it.records()))?;
        Ok(credentials.kept_handoff(theirs.as_ref().map_or(id, Handoff::id)).or(theirs))
    }

    fn fetch(&self, id: &HandoffId) -> Result<Option<Handoff>, Error> {
        let connection = self.connection()?;
        let own = self.trust.credentials.org().filter(|_| connection.partner.is_some());
        let named =
            own.filter(|_| id.org().is_none()).map_or(Ok(id.clone()), |own| id.in_full(&own))?;
        let Tokens { tokens } = self.call(&LogCall::Get(HandoffName { id: named.to_string() }))?;
        let mut steps = tokens.iter().map(|token| self.read_step(&connection, token));
        let Some(request) = steps.next().transpose()? else { return Ok(None) };
        let mut handoff = Handoff::open(request).map_err(Refusal::from)?;
        steps.try_for_each(|step| Ok::<_, Error>(handoff.push(step?).map_err(Refusal::from)?))?;
        handoff.apply_revocations(&*self.trust.keyring().map_err(LedgerError::from)?, None);
        let org = self.trust.credentials.org();
        if handoff.id() != id && org.is_none_or(|org| *handoff.id() != id.seen_from(&org)) {
            return Err(
                Refusal::Malformed(format!("the gateway gave another handoff than {id}")).into()
            );
        }
        Ok(Some(handoff))
    }

    /// Has the gateway check and log these steps, in order. This agent must have a part in each.
    pub fn record(&self, steps: &[Record]) -> Result<(), Error> {
        let connection = self.connection()?;
        if !connection.is_own(&self.trust) {
            let is_with_it = |Body { author, counterparty, .. }: &Body| {
                let partner = connection.partner.as_ref();
                partner.is_some_and(|it| author.org().or(counterparty.org()) == Some(it.as_str()))
            };
            if !steps.iter().map(Record::body).all(is_with_it) {
                return Err(Error::Usage(NOT_OURS));
            }
            // First, so that the partner gets no step that our own log would refuse.
            self.trust.credentials.keep_steps(steps)?;
        }
        let tokens = steps.iter().map(Record::token).collect();
        self.call::<IgnoredAny>(&LogCall::Record(Tokens { tokens })).map(drop)
    }

    /// Opens a handoff. Its steps for a partner also sign that these plain `texts` are in the task.
    #[doc(hidden)]
    pub fn open_handoff(&self, opening: &Opening, texts: &[Payload]) -> Result<Record, Error> {
        let request = self.sign_request(opening, texts)?;
        self.record(std::slice::from_ref(&request)).map(|()| request)
    }

    /// Takes the next step of a handoff. A repeat gives the first record again.
    #[doc(hidden)]
    pub fn reply(&self, id: &HandoffId, reply: Reply, texts: &[Payload]) -> Result<Record, Error> {
        let handoff = self.handoff(id)?.ok_or_else(|| LedgerError::NoHandoff(id.clone()))?;
        self.advance(&handoff, true, reply, texts)
    }

    /// The same for a handoff that is at hand, and that came from [`handoff`](Self::handoff) if it `was_found`.
    pub(super) fn advance(
        &self,
        handoff: &Handoff,
        was_found: bool,
        reply: Reply,
        texts: &[Payload],
    ) -> Result<Record, Error> {
        let step = self.sign_reply(handoff, reply, texts)?;
        let is_there = was_found && self.is_at_own_gateway()?;
        let earlier = if is_there { &[] } else { handoff.records() };
        self.record(&[earlier, std::slice::from_ref(&step)].concat()).map(|()| step)
    }

    /// The request that the gateway has for this opening, or else a new one.
    pub(super) fn sign_request(
        &self,
        opening: &Opening,
        texts: &[Payload],
    ) -> Result<Record, Error> {
        let find = |id: &Option<HandoffId>| id.as_ref().map_or(Ok(None), |id| self.handoff(id));
        let (existing, parent) = (find(&opening.id)?, find(&opening.parent)?);
        let now = self.trust.credentials.now();
        self.signed(opening.prepare(self.agent()?, existing.as_ref(), parent.as_ref(), now)?, texts)
    }

    pub(super) fn sign_reply(
        &self,
        handoff: &Handoff,
        reply: Reply,
        texts: &[Payload],
    ) -> Result<Record, Error> {
        let kind = reply.kind();
        handoff.check_keys(kind)?;
        let content = match &reply {
            Reply::Ack(it) | Reply::Result(it, _) | Reply::Accept(it) => Some(it.0),
            _ => None,
        };
        let next = handoff.prepare(self.agent()?, reply, self.trust.credentials.now());
        if let Err(Refusal::Violation(violation)) = &next
            && let Some(hash) = content
            && violation.is_alarming()
            && self.is_at_own_gateway()?
        {
            let alert = Alert { id: handoff.id().to_string(), step: kind.to_string(), hash };
            self.call::<IgnoredAny>(&LogCall::Alert(alert))?;
        }
        self.signed(next?, texts)
    }

    fn signed(&self, next: Next, texts: &[Payload]) -> Result<Record, Error> {
        let body = match next {
            Next::Repeat(first) => return Ok(first),
            Next::New(body) => body,
        };
        let credentials = &*self.trust.credentials;
        let org = body.is_between_orgs().then(|| credentials.org()).flatten();
        let body = org.iter().try_fold(body, Body::in_full)?;
        Ok(body.try_sign_with_texts(texts, &*credentials.signer()?)?.seen_from(org.as_ref()))
    }

    /// A step that came through a gateway, if its author's key signed it.
    pub(super) fn read_step(&self, from: &ClientConnection, token: &str) -> Result<Record, Error> {
        let step = Record::from_token(token)?;
        if step.body().is_between_orgs() {
            from.keep_partners(&self.trust);
        }
        let keys = self.trust.keyring().map_err(LedgerError::from)?;
        let step = step.seen_from(keys.org());
        match step.verify(&keys) {
            // Its handoff can still be declined or cancelled.
            Ok(()) | Err(Refusal::Key(Fault::Revoked { .. })) => Ok(step),
            Err(refusal) => Err(refusal.into()),
        }
    }

    pub(super) fn agent(&self) -> Result<&AgentId, Error> {
        let session = self.session.as_ref();
        Ok(session
            .ok_or(Error::Usage("only an agent has handoffs and events, and not the operator"))?
            .agent())
    }

    /// Each of these calls can be repeated, so it is made again if the connection ends.
    fn call<Payload: DeserializeOwned>(&self, call: &LogCall) -> Result<Payload, Error> {
        let (mut backoff, mut lost) = (Backoff::default(), None::<Instant>);
        loop {
            let cause = match self.connection() {
                Ok(connection) => {
                    let response = connection
                        .call(|id| encode::request(id, call.method(), call))
                        .next(SILENCE);
                    match response {
                        Ok(Ok(payload)) => {
                            return serde_json::from_str(payload.get())
                                .map_err(|it| Error::Unreachable(it.into()));
                        }
                        Ok(Err(failure)) => {
                            let cause = failure.details.reasons.first().map(Cause::cleaned);
                            return Err(Error::Refused(
                                cause.unwrap_or_else(|| Cause::new("", "it gave no reason")),
                            ));
                        }
                        Err(_) => connection.close(),
                    }
                    Error::Unreachable(io::Error::other(format!(
                        "it did not answer {}",
                        call.method()
                    )))
                }
                Err(error) if lost.is_none() => return Err(error),
                Err(error) => error,
            };
            if lost.get_or_insert_with(Instant::now).elapsed() > RECONNECT_TIME {
                return Err(cause);
            }
            thread::sleep(backoff.pause());
        }
    }
}
