//! A home's handoffs, and the steps that its agents take in them.

mod calls;

use handseal_flow::{Client, Transport};
use handseal_handoff::{
    Error as Refusal, Handoff, HandoffId, Kind, Opening, Payload, Record, Reply, Status, Summary,
    Violation,
};
use handseal_ledger::{Family, Handoffs};
use handseal_policy::Party;

use crate::{Agent, Error, Home, LedgerError};

type Result<T> = std::result::Result<T, Error>;

/// Names a handoff: by its id, or by one of its records or tokens, which is recorded first.
#[derive(Clone, Copy, Debug)]
pub enum Reference<'a> {
    /// An id or a token.
    Text(&'a str),
    /// A record, from this home or another.
    Record(&'a Record),
}

impl<'a> From<&'a str> for Reference<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a String> for Reference<'a> {
    fn from(text: &'a String) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a HandoffId> for Reference<'a> {
    fn from(id: &'a HandoffId) -> Self {
        Self::Text(id.as_str())
    }
}

impl<'a> From<&'a Record> for Reference<'a> {
    fn from(record: &'a Record) -> Self {
        Self::Record(record)
    }
}

impl Home {
    /// The id that `handoff` names. A record or a token is checked and logged first.
    pub fn handoff_id<'a>(&self, handoff: impl Into<Reference<'a>>) -> Result<HandoffId> {
        let record = match handoff.into() {
            Reference::Text(token) if Record::is_token(token) => &Record::from_token(token)?,
            Reference::Text(id) => return Ok(self.checker.handoffs().own_id(id.parse()?)?),
            Reference::Record(record) => record,
        };
        let record = &self.as_known(record)?;
        match self.record(record) {
            // A handoff under a revoked key can still be named, to show, prove or cancel it.
            Err(Error::Ledger(LedgerError::Handoff(Refusal::KeyRevoked(_))))
                if self.has(record) => {}
            recorded => drop(recorded?),
        }
        Ok(record.id().clone())
    }

    /// The same for what a person types, who may leave a partner's name out of its handoff's id.
    pub fn typed_handoff_id(&self, typed: &str) -> Result<HandoffId> {
        Ok(self.checker.handoffs().typed_id(self.handoff_id(typed)?)?)
    }

    /// A record from another organisation, with the names and the id that it has here.
    pub fn as_known(&self, record: &Record) -> Result<Record> {
        Ok(self.checker.handoffs().as_known(record)?)
    }

    fn has(&self, record: &Record) -> bool {
        self.handoff(record.id()).is_ok_and(|handoff| handoff.has(record))
    }

    /// Checks a record made in another home, and logs it here. Returns false if it was here already.
    pub fn record(&self, record: &Record) -> Result<bool> {
        Ok(self.checker.handoffs().record(record)?)
    }

    /// The handoff with this id.
    pub fn handoff(&self, id: &HandoffId) -> Result<Handoff> {
        Ok(self.checker.handoffs().get(id)?)
    }

    /// The handoff with this id, and the tree of its children.
    pub fn handoff_family(&self, id: &HandoffId) -> Result<Family> {
        Ok(self.checker.handoffs().family(id)?)
    }

    /// Every handoff, in the order of the requests. This reads the whole log.
    pub fn handoffs(&self) -> Result<Vec<Summary>> {
        Ok(self.checker.handoffs().list()?)
    }

    /// Those that wait for an ack or a result. This reads only what is new since the last call.
    pub fn open_handoffs(&self) -> Result<Vec<Summary>> {
        Ok(self.checker.handoffs().list_open()?)
    }
}

impl Agent {
    /// The same agent, whose steps for a partner also sign that these plain `texts` are in the task
    /// or the output. An auditor can then find one with no more than the text itself.
    pub fn quoting(self, texts: impl IntoIterator<Item: Into<Payload>>) -> Self {
        let mut agent = self;
        agent.texts = texts.into_iter().map(Into::into).collect();
        agent
    }

    /// The same agent, whose handoffs are in the log of this gateway in place of the home's. Each step
    /// is logged there before its call returns, and the home needs nothing but the agent's key.
    pub fn through(self, gateway: impl Transport + 'static) -> Self {
        let mut agent = self;
        agent.gateway = None;
        agent.gateway = Some(Client::new(agent.clone(), gateway));
        agent
    }

    /// The client of the gateway that it goes [through](Self::through), if any.
    pub fn client(&self) -> Option<&Client> {
        self.gateway.as_ref()
    }

    /// The id that `handoff` names. A record or a token is checked and logged first.
    pub fn handoff_id<'a>(&self, handoff: impl Into<Reference<'a>>) -> Result<HandoffId> {
        if self.gateway.is_none() {
            return self.home.handoff_id(handoff);
        }
        let record = match handoff.into() {
            Reference::Text(token) if Record::is_token(token) => &Record::from_token(token)?,
            Reference::Text(id) => return Ok(id.parse()?),
            Reference::Record(record) => record,
        };
        let record = record.clone().seen_from(self.home.checker.keys_in_force().org());
        self.record(&record).map(|_| record.id().clone())
    }

    /// Checks and logs a step that was made elsewhere. Returns false if it was there already.
    pub fn record(&self, record: &Record) -> Result<bool> {
        let Some(gateway) = &self.gateway else { return self.home.record(record) };
        let record = record.clone().seen_from(self.home.checker.keys_in_force().org());
        let is_new = !gateway.handoff(record.id())?.is_some_and(|it| it.has(&record));
        is_new.then(|| gateway.record(&[record])).transpose()?;
        Ok(is_new)
    }

    /// The handoff with this id, from the log that has this agent's.
    pub fn handoff(&self, id: &HandoffId) -> Result<Handoff> {
        let Some(gateway) = &self.gateway else { return self.home.handoff(id) };
        Ok(gateway.handoff(id)?.ok_or_else(|| LedgerError::NoHandoff(id.clone()))?)
    }

    fn steps(&self) -> Handoffs {
        self.home.checker.handoffs().quoting(self.texts.clone())
    }

    /// Asks another agent to do `task`. The access policy must let this agent message that one.
    pub fn request(&self, to: &str, task: impl Into<Payload>) -> Result<Record> {
        self.request_with(&Opening::new(self.recipient(to)?.agent().clone(), task))
    }

    /// Whether the access policy lets this agent ask that one. Nothing is signed or logged.
    pub fn may_request(&self, to: &str) -> Result<()> {
        let (to, policy) = (self.recipient(to)?, &self.home.config().settings.policy);
        let allowed = policy.check(Party::agent(self.id()), Party::agent(to.agent()));
        Ok(allowed.map_err(LedgerError::NotAllowed)?)
    }

    /// [`request`](Self::request) with an id, a parent, a deadline or a hop budget.
    pub fn request_with(&self, opening: &Opening) -> Result<Record> {
        if let Some(gateway) = &self.gateway {
            return Ok(gateway.open_handoff(opening, &self.texts)?);
        }
        match self.key() {
            Ok(key) => Ok(self.steps().request(self.id(), &*key, opening)?),
            Err(no_key) => {
                let named = opening.id.iter().chain(&opening.parent);
                for handoff in named.filter_map(|id| self.home.handoff(id).ok()) {
                    handoff.check_keys(Kind::Request)?;
                }
                Err(no_key)
            }
        }
    }

    /// Takes on a task, given as it was received. If it is not the one that was signed, this logs
    /// an alert and signs nothing.
    pub fn ack<'a>(
        &self,
        handoff: impl Into<Reference<'a>>,
        task: impl Into<Payload>,
    ) -> Result<Work> {
        let ack = self.reply(&self.handoff_id(handoff)?, Reply::Ack(task.into()))?;
        Ok(Work { agent: self.clone(), ack })
    }

    /// Picks up work that this agent acknowledged earlier, perhaps in another process.
    pub fn resume<'a>(&self, handoff: impl Into<Reference<'a>>) -> Result<Work> {
        let handoff = self.handoff(&self.handoff_id(handoff)?)?;
        let kind = Kind::Result;
        handoff.check_author(self.id(), kind)?;
        handoff.check_keys(kind)?;
        let ack = handoff
            .record(Kind::Ack)
            .ok_or(Violation::OutOfOrder { kind, state: handoff.state() })?;
        Ok(Work { agent: self.clone(), ack: ack.clone() })
    }

    /// Turns a request down. The reason is logged as text.
    pub fn decline<'a>(
        &self,
        handoff: impl Into<Reference<'a>>,
        reason: Option<&str>,
    ) -> Result<Record> {
        let reply = Reply::Decline(reason.map(str::parse).transpose()?);
        self.reply(&self.handoff_id(handoff)?, reply)
    }

    /// Confirms a result, given as it was received. If it is not the one that was signed, this
    /// logs an alert and signs nothing.
    pub fn accept<'a>(
        &self,
        handoff: impl Into<Reference<'a>>,
        output: impl Into<Payload>,
    ) -> Result<Record> {
        self.reply(&self.handoff_id(handoff)?, Reply::Accept(output.into()))
    }

    /// Withdraws a request that has no result. The reason is logged as text.
    pub fn cancel<'a>(
        &self,
        handoff: impl Into<Reference<'a>>,
        reason: Option<&str>,
    ) -> Result<Record> {
        let reply = Reply::Cancel(reason.map(str::parse).transpose()?);
        self.reply(&self.handoff_id(handoff)?, reply)
    }

    fn reply(&self, id: &HandoffId, reply: Reply) -> Result<Record> {
        if let Some(gateway) = &self.gateway {
            return Ok(gateway.reply(id, reply, &self.texts)?);
        }
        match self.key() {
            Ok(key) => Ok(self.steps().reply(self.id(), &*key, id, reply)?),
            Err(no_key) => {
                // That no key of this agent's could take the step says more than that it has none.
                let handoff = self.home.handoff(id)?;
                handoff.check_author(self.id(), reply.kind())?;
                handoff.check_keys(reply.kind())?;
                Err(no_key)
            }
        }
    }
}

/// A task that an agent has acknowledged, and so may answer.
///
/// Nothing else signs a result, and it cannot be made from a request:
///
/// ```compile_fail,E0451
/// use handseal::{Agent, handoff::{Record, Work}};
///
/// fn skip_the_ack(agent: Agent, request: Record) {
///     let _ = Work { agent, ack: request }.result("The summary");
/// }
/// ```
#[derive(Clone)]
#[must_use = "a handoff stays open until it has a result"]
pub struct Work {
    agent: Agent,
    ack: Record,
}

impl Work {
    /// The ack, whose token a requester in another home needs.
    pub fn ack(&self) -> &Record {
        &self.ack
    }

    /// Fails if a result could not be signed and logged now: the handoff has ended or rests on a
    /// revoked key, or the agent's key or the log is out of reach. So it does while a joined home's
    /// keys have expired. Call it before work goes on after a pause.
    pub fn check_open(&self) -> Result<()> {
        match &self.agent.gateway {
            Some(_) => self.agent.handoff(self.ack.id())?.check_open()?,
            None => self.agent.home.checker.handoffs().check_open(self.ack.id())?,
        }
        self.agent.key().map(drop)
    }

    /// Signs `output` as the result.
    pub fn result(&self, output: impl Into<Payload>) -> Result<Record> {
        self.agent.reply(self.ack.id(), Reply::Result(output.into(), Status::Done))
    }

    /// Signs that the work failed, with `output` saying how.
    pub fn fail(&self, output: impl Into<Payload>) -> Result<Record> {
        self.agent.reply(self.ack.id(), Reply::Result(output.into(), Status::Failed))
    }
}

impl std::fmt::Debug for Work {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Work").field("ack", &self.ack).finish_non_exhaustive()
    }
}
