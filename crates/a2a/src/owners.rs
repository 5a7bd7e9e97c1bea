//! Whose each task, context and message id is. The log decides, so all replicas agree.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use handseal::handoff::Kind;
use handseal_core::lock;
use handseal_identity::random;

use crate::{error::Result, json::derived_id, party::Party};

const REMEMBERED_TASKS: usize = 65_536;

/// The owners of what one agent serves.
pub(crate) struct Owners {
    party: Arc<Party>,
    /// A task's owner never changes, and a list asks for that of every task in the store.
    known: Mutex<HashMap<String, String>>,
}

impl Owners {
    pub(crate) fn new(party: Arc<Party>) -> Self {
        Self { party, known: Mutex::default() }
    }

    pub(crate) fn of_task(&self, id: &str) -> Result<Option<String>> {
        // Any other text could be a handoff's token, or name a partner's handoff.
        if id.len() != 32 || base16ct::lower::decode_vec(id).is_err() {
            return Ok(None);
        }
        if let Some(owner) = lock(&self.known).get(id) {
            return Ok(Some(owner.clone()));
        }
        let owner = match self.holder(&["task", id])? {
            None => self.of_unclaimed_task(id)?,
            claimed => claimed,
        };
        let Some(owner) = owner else { return Ok(None) };
        let mut known = lock(&self.known);
        if known.len() >= REMEMBERED_TASKS {
            known.clear();
        }
        known.insert(id.into(), owner.clone());
        Ok(Some(owner))
    }

    /// A stored log may have tasks with no claim. Anybody can make a request, so it takes our ack.
    fn of_unclaimed_task(&self, id: &str) -> Result<Option<String>> {
        let handoff = self.party.look_up(id)?.filter(|it| it.record(Kind::Ack).is_some());
        let request = handoff.as_ref().map(|handoff| handoff.request().body());
        let ours = request.filter(|request| request.counterparty == *self.party.name);
        Ok(ours.map(|request| request.author.to_string()))
    }

    /// Another agent can open a handoff with a task's id, as a partner or after a prune. So only this
    /// says whose a task is.
    pub(crate) fn claim_task(&self, id: &str, caller: &str) -> Result<()> {
        self.claim(&["task", id], caller).map(drop)
    }

    pub(crate) fn of_context(&self, id: &str) -> Result<Option<String>> {
        self.holder(&["context", id])
    }

    /// Its owner, which is `contender` if it had none.
    pub(crate) fn claim_context(&self, id: &str, contender: &str) -> Result<String> {
        self.claim(&["context", id], contender)
    }

    /// A name for this attempt to run the message. `None` if another has it and has not let go.
    pub(crate) fn claim_message(&self, task: &str, id: &str) -> Result<Option<String>> {
        let attempt = base16ct::lower::encode_string(&random::<16>()?);
        let mut holder = self.claim_until_pruned(&["message", task, id], &attempt)?;
        while holder != attempt {
            if self.holder(&["released", &holder])?.is_none() {
                return Ok(None);
            }
            holder = self.claim_until_pruned(&["retry", &holder], &attempt)?;
        }
        Ok(Some(attempt))
    }

    /// Lets one retry claim the message.
    pub(crate) fn release(&self, attempt: &str) -> Result<()> {
        self.claim_until_pruned(&["released", attempt], attempt).map(drop)
    }

    fn claim(&self, facts: &[&str], contender: &str) -> Result<String> {
        Ok(self.party.home()?.claim(&self.action(facts), contender)?)
    }

    /// A message is stale long before a prune, so only tasks and contexts need their claims for good.
    fn claim_until_pruned(&self, facts: &[&str], contender: &str) -> Result<String> {
        Ok(self.party.home()?.claim_until_pruned(&self.action(facts), contender)?)
    }

    fn holder(&self, facts: &[&str]) -> Result<Option<String>> {
        Ok(self.party.home()?.holder(&self.action(facts))?)
    }

    fn action(&self, facts: &[&str]) -> String {
        let facts = ["a2a", &self.party.name].into_iter().chain(facts.iter().copied());
        format!("adapter.claim.{}", derived_id(facts))
    }
}
