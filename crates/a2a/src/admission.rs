//! The server's checks on a call, which decide whether it runs.

use std::sync::Arc;

use handseal::handoff::{Kind, Record, State};

use crate::{
    body::{Body, CANCEL, TASK},
    call::ServerCall,
    ends::Ends,
    error::{Error, Result, logging, unless_refused},
    json::Json,
    owners::Owners,
    party::{Party, handoff_of},
    seal::{Exchange, Seal, task_of},
    stopped::check_open,
    text::{Boundaries, Cleaner},
};

/// What the SDK knows of a message that it is about to run.
#[derive(Debug, Default)]
pub struct Start {
    /// The context that it will run in.
    pub context: String,
    /// Whether the caller chose that.
    pub names_context: bool,
    /// If the caller did, for a new task: the id of any task that the store has in it. Such a task
    /// may be older than the log's claims. It is not needed if the caller
    /// [owns the context](ServerCall::owns_context).
    pub neighbour: Option<String>,
    /// The JSON of the stored task with the [call's id](ServerCall::task_id).
    pub stored: Option<String>,
    /// The ids of the stored tasks that the message refers to.
    pub related: Vec<String>,
}

impl ServerCall {
    /// Checks a call, and encloses its text. Nothing here stops a retry from running.
    pub(crate) fn admit(
        party: &Arc<Party>,
        owners: &Arc<Owners>,
        body: &mut Body,
        seal: &Seal,
    ) -> Result<Self> {
        // The sender is only a claim so far, but the check passes only if it is true.
        let sender = seal.sender();
        let task_id = task_of(body, &sender, &party.as_known_to(&sender)?);
        let mut exchange = Exchange::new(party, handoff_of(&task_id, &sender));
        let (caller, note) = exchange.check(body, seal)?;
        let call = Self {
            party: party.clone(),
            owners: owners.clone(),
            exchange,
            caller,
            note,
            task_id,
            message_id: body.json.get("message").text("messageId").into(),
            wraps: *seal.notes.get("boundary") != Json::Bool(false),
            milliseconds: seal.notes.is_set("milliseconds"),
            task: body.opens().then(|| body.content()),
            attempt: None,
            tokens_sent: 0,
            sent: Body::empty_task(),
            cleaner: Cleaner::default(),
            ends: Ends::default(),
        };
        if call.opens() {
            call.record_request(&seal.tokens)?;
        } else if !call.task_id.is_empty() {
            call.check_owner()?;
            if body.is(CANCEL) {
                call.record_cancel(&seal.tokens)?;
            }
        }
        party.step(|| {
            call.declining(Boundaries::new(&call.caller, true).enclose_call(party, body))
        })?;
        Ok(call)
    }

    /// Whether the log gives the caller this context.
    pub fn owns_context(&mut self, id: &str) -> Result<bool> {
        let owner = self.step(|call| call.owners.of_context(id))?;
        Ok(owner.flatten().as_ref() == Some(&self.caller))
    }

    /// Takes on the call's message, and gives the related tasks that the executor may be shown.
    /// `None` if, in warn mode, it is to run unguarded.
    pub fn start(&mut self, start: &Start) -> Result<Option<Vec<String>>> {
        if self.opens() && start.names_context {
            self.step(|call| {
                let first = start.neighbour.as_ref().map(|id| call.owners.of_task(id));
                let first = first.transpose()?.flatten().unwrap_or_else(|| call.caller.clone());
                call.declining(call.claim_context(&start.context, &first))
            })?;
        }
        self.step(|call| call.take_on(start))
    }

    /// Of these tasks, the caller's own. In warn mode all, with a warning if some are not.
    pub fn visible(&mut self, tasks: &[String]) -> Result<Vec<String>> {
        self.only_own(tasks).map_err(Error::for_caller)
    }

    /// Frees the id of a message that never reached the executor, for a retry.
    pub fn release(&mut self) {
        if let Some(attempt) = self.attempt.take() {
            logging("a message's id could not be freed for a retry", || {
                self.owners.release(&attempt)
            });
        }
    }

    fn record_request(&self, tokens: &[String]) -> Result<()> {
        let (party, id) = (&self.party, &self.exchange.handoff);
        let us = party.as_known_to(&self.caller)?;
        let record = if let [token] = tokens { Some(Record::from_token(token)?) } else { None };
        // Any other id could be one that another caller will need.
        let request = record.filter(|record| {
            let it = record.body();
            (it.id.as_str(), it.step.kind()) == (id, Kind::Request)
                && (it.author.as_str(), it.counterparty.as_str()) == (&self.caller, &us)
        });
        let missing = "the message has no handoff request of its sender's";
        party.home()?.record(&request.ok_or_else(|| Error::refused("no-handoff", missing))?)?;
        self.owners.claim_task(&self.task_id, &self.caller)?;
        let ended = |how| Err(Error::refused(how, format!("its handoff {id} was {how}")));
        match party.handoff(id)?.state() {
            State::Requested | State::Acknowledged => Ok(()),
            State::Declined => ended("declined"),
            State::Cancelled => ended("cancelled"),
            _ => Err(self.duplicate()),
        }
    }

    fn check_owner(&self) -> Result<()> {
        let advice = match self.owners.of_task(&self.task_id)? {
            Some(owner) if owner == self.caller => return Ok(()),
            Some(_) => "",
            None => {
                ", as the log has no handoff with that id. If the task is older than the rollout or \
                 was lost in a restore, send the work as a new task, or serve it in warn mode"
            }
        };
        let Self { caller, task_id, .. } = self;
        Err(Error::refused("no-task", format!("\"{caller}\" has no task '{task_id:.64}'{advice}")))
    }

    /// Only its requester can end a handoff that rests on a revoked key.
    fn record_cancel(&self, tokens: &[String]) -> Result<()> {
        for token in tokens {
            let record = Record::from_token(token)?;
            let it = record.body();
            if (it.id.as_str(), it.step.kind()) == (&self.exchange.handoff, Kind::Cancel) {
                // The result may have come first.
                unless_refused(self.party.record(token))?;
            }
        }
        Ok(())
    }

    /// Declines the handoff that this call opens, if `checked` is a refusal.
    fn declining(&self, checked: Result<()>) -> Result<()> {
        if let Err(refusal) = &checked
            && refusal.rule().is_some()
            && self.opens()
            && !self.party.warns
        {
            self.party.agent()?.decline(&self.exchange.handoff, Some(&refusal.to_string()))?;
        }
        checked
    }

    fn claim_context(&self, id: &str, contender: &str) -> Result<()> {
        if self.owners.claim_context(id, contender)? != self.caller {
            return Err(Error::refused("foreign-context", "the context is another caller's"));
        }
        Ok(())
    }

    fn take_on(&mut self, start: &Start) -> Result<Vec<String>> {
        let (party, id) = (&self.party, &self.exchange.handoff);
        let stored = start.stored.as_ref().map(|json| Body::parse(TASK, json)).transpose()?;
        if let Some(Body { json: stored, .. }) = &stored {
            let is_it = |old: &Json| old.text("messageId") == self.message_id;
            if self.opens() || stored.items("history").iter().any(is_it) {
                return Err(self.duplicate());
            }
            // Not every release of each SDK compares the two.
            if start.names_context && stored.text("contextId") != start.context {
                return Err(Error::refused("foreign-context", "the context is not its task's"));
            }
        }
        let related = self.only_own(&start.related)?;
        if let Some(task) = &self.task {
            if !start.names_context {
                // If the server's ids can be guessed, another caller may have named this one.
                self.claim_context(&start.context, &self.caller)?;
            }
            party.keep(id, "task", task)?;
            drop(party.quoting(&self.caller, task)?.ack(id, task)?);
        } else if stored.is_some_and(|stored| !stored.is_final()) {
            check_open(party, id)?;
        }
        // Last, as every step before it can be repeated.
        let attempt = self.owners.claim_message(&self.task_id, &self.message_id)?;
        self.attempt = Some(attempt.ok_or_else(|| self.duplicate())?);
        Ok(related)
    }

    fn only_own(&self, tasks: &[String]) -> Result<Vec<String>> {
        let own = self.party.step(|| {
            let mut own = Vec::new();
            for id in tasks {
                if self.owners.of_task(id)?.as_ref() == Some(&self.caller) {
                    own.push(id.clone());
                }
            }
            if self.party.warns && own.len() < tasks.len() {
                let problem = format!("\"{}\" is shown tasks of others", self.caller);
                return Err(Error::refused("no-task", problem));
            }
            Ok(own)
        })?;
        Ok(own.unwrap_or_else(|| tasks.to_vec()))
    }

    fn duplicate(&self) -> Error {
        Error::refused("duplicate", format!("it was accepted earlier, as task {}", self.task_id))
    }
}
