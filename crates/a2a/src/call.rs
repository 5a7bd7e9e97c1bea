//! A call on the server. Its checks are in `admission`, and its signatures in `replies`.

use std::sync::Arc;

use crate::{
    body::Body,
    ends::Ends,
    error::{Error, Result},
    owners::Owners,
    party::Party,
    seal::Exchange,
    text::Cleaner,
};

/// A call whose seal has passed.
///
/// The errors of its methods are fit to be shown to the caller. One with the rule `no-task` is
/// A2A's `TaskNotFoundError`, and any other refusal its `InvalidParamsError`.
pub struct ServerCall {
    pub(crate) party: Arc<Party>,
    pub(crate) owners: Arc<Owners>,
    pub(crate) exchange: Exchange,
    pub(crate) caller: String,
    pub(crate) note: String,
    pub(crate) task_id: String,
    pub(crate) message_id: String,
    pub(crate) wraps: bool,
    /// Whether the caller can read no finer times.
    pub(crate) milliseconds: bool,
    /// The handoff's task, if this call opens one.
    pub(crate) task: Option<String>,
    /// Its claim to the message's id, while it holds one.
    pub(crate) attempt: Option<String>,
    pub(crate) tokens_sent: usize,
    /// The task as the caller has been shown it.
    pub(crate) sent: Body,
    pub(crate) cleaner: Cleaner,
    pub(crate) ends: Ends,
}

impl ServerCall {
    /// The agent that signed it.
    pub fn caller(&self) -> &str {
        &self.caller
    }

    /// The provenance note, for the model's system context.
    pub fn note(&self) -> &str {
        &self.note
    }

    /// The task that it is about, if any. A new task must be given this id.
    pub fn task_id(&self) -> &str {
        &self.task_id
    }

    /// Whether it is the first message of a task.
    pub fn opens(&self) -> bool {
        self.task.is_some()
    }

    /// Whether its stream holds an event back, until the next comes or it has been quiet.
    pub fn holds(&self) -> bool {
        self.ends.holds()
    }

    /// A step whose error the caller will be shown.
    pub(crate) fn step<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.party.clone().step(|| work(self)).map_err(Error::for_caller)
    }
}
