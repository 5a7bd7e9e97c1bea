//! One run at a time in a session, and sessions side by side.

use std::collections::{HashMap, HashSet, VecDeque};

use handseal_core::{AgentId, Digest, SessionKey, Timestamp};

use super::{connection::Connection, exchange::Exchange, keys::KeyIds, limits::CallChain};
use crate::{Refusal, Step};

const MAX_QUEUED_IN_SESSION: usize = 1024;
/// Of all runs, and of one agent's, counting [`RUN_OVERHEAD`] for each.
const MAX_BYTES: usize = 128 << 20;
const MAX_AGENT_BYTES: usize = 64 << 20;
const RUN_OVERHEAD: usize = 1024;
/// A connection is given no more while it has this many runs, or this many bytes of them.
const MAX_RUNS_OF_WORKER: usize = 64;
const MAX_BYTES_OF_WORKER: usize = 16 << 20;

pub(super) struct Run {
    pub(super) id: u64,
    pub(super) step: Step,
    pub(super) session: SessionKey,
    pub(super) sender: Option<AgentId>,
    pub(super) keys: KeyIds,
    pub(super) chain: CallChain,
    pub(super) purpose: Purpose,
    /// The announces that it was given while going.
    pub(super) steered: Vec<u64>,
    pub(super) worker: Option<Connection>,
    pub(super) deadline: Option<Timestamp>,
    /// The event that starts it, until that is sent.
    pub(super) frame: String,
    pub(super) bytes: usize,
}

/// What is to be done with a run's reply. Each digest is the key of an idempotency record.
pub(super) enum Purpose {
    /// It answers a message, and may open a ping-pong. The operator's requests have no exchange.
    Message(Digest, Option<Box<Exchange>>),
    Turn(Box<Exchange>),
    /// It is announced to the task's parent.
    Task(Digest),
    /// It goes to the operator. These are the queued announces that the run is for.
    Announce(Vec<u64>),
    /// It goes nowhere, but the sender learns that the run ended.
    Sibling(Digest),
    /// It comes too late.
    Abandoned,
}

impl Purpose {
    /// The session that a reply from `session` is for. One for the operator stays in its own.
    pub(super) fn reply_to<'a>(&'a self, session: &'a SessionKey) -> Option<&'a SessionKey> {
        match self {
            Self::Message(_, Some(exchange)) | Self::Turn(exchange) => {
                Some(exchange.other_than(session))
            }
            Self::Message(_, None) | Self::Announce(_) => Some(session),
            Self::Task(_) | Self::Sibling(_) | Self::Abandoned => None,
        }
    }

    pub(super) fn announces(&self) -> &[u64] {
        if let Self::Announce(items) = self { items } else { &[] }
    }
}

#[derive(Default)]
pub(super) struct Runs {
    all: HashMap<u64, Run>,
    /// The first of each is running or, if not, listed in its agent's `ready`.
    sessions: HashMap<SessionKey, VecDeque<u64>>,
    agents: HashMap<AgentId, Agent>,
    loads: HashMap<Connection, Load>,
    bytes: usize,
}

#[derive(Default)]
struct Agent {
    workers: Vec<Connection>,
    ready: VecDeque<u64>,
    bytes: usize,
}

#[derive(Default)]
struct Load {
    runs: HashSet<u64>,
    bytes: usize,
}

impl Runs {
    pub(super) fn add_worker(&mut self, agent: &AgentId, worker: Connection) {
        self.agents.entry(agent.clone()).or_default().workers.push(worker);
        self.loads.insert(worker, Load::default());
    }

    /// Returns the runs that end with it: its own and, if it was the last, all of its agent's.
    pub(super) fn remove_worker(&mut self, agent: &AgentId, worker: Connection) -> Vec<Run> {
        self.agents.entry(agent.clone()).or_default().workers.retain(|other| *other != worker);
        let was_last = self.any_worker(agent).is_none();
        let ended = self.remove_where(|run| {
            run.worker == Some(worker) || (was_last && run.session.agent() == agent)
        });
        self.loads.remove(&worker);
        ended
    }

    pub(super) fn remove_all(&mut self) -> Vec<Run> {
        self.remove_where(|_| true)
    }

    fn remove_where(&mut self, ends: impl Fn(&Run) -> bool) -> Vec<Run> {
        let mut ids: Vec<_> = self.all.values().filter(|run| ends(run)).map(|run| run.id).collect();
        ids.sort_unstable();
        ids.into_iter().filter_map(|id| self.remove(id)).collect()
    }

    /// The agent's least busy connection and, of those, the newest.
    pub(super) fn any_worker(&self, agent: &AgentId) -> Option<Connection> {
        self.agents
            .get(agent)?
            .workers
            .iter()
            .rev()
            .copied()
            .min_by_key(|worker| self.load(*worker))
    }

    pub(super) fn load(&self, worker: Connection) -> usize {
        self.loads.get(&worker).map_or(0, |load| load.runs.len())
    }

    /// `coming` has the session of each message that is still being checked.
    pub(super) fn has_room<'a>(
        &self,
        session: &SessionKey,
        coming: impl ExactSizeIterator<Item = Option<&'a SessionKey>>,
    ) -> Result<(), Refusal> {
        let held = self.sessions.get(session).map_or(0, |runs| runs.len());
        // They are counted only when they could matter.
        let is_over = |more| held + more > MAX_QUEUED_IN_SESSION;
        if is_over(coming.len()) && is_over(coming.filter(|to| *to == Some(session)).count()) {
            Err(Refusal::Busy("that session has its limit of 1,024 messages waiting"))
        } else if self
            .agents
            .get(session.agent())
            .is_some_and(|agent| agent.bytes > MAX_AGENT_BYTES)
        {
            Err(Refusal::Busy("that agent has its limit of 64 MiB of messages waiting"))
        } else {
            (self.bytes <= MAX_BYTES)
                .then_some(())
                .ok_or(Refusal::Busy("the gateway has its limit of 128 MiB of messages waiting"))
        }
    }

    pub(super) fn add(&mut self, mut run: Run) {
        run.bytes = run.frame.len() + RUN_OVERHEAD;
        let (queue, agent) = (
            self.sessions.entry(run.session.clone()).or_default(),
            self.agents.entry(run.session.agent().clone()).or_default(),
        );
        agent.ready.extend(queue.is_empty().then_some(run.id));
        queue.push_back(run.id);
        agent.bytes += run.bytes;
        self.bytes += run.bytes;
        self.all.insert(run.id, run);
    }

    /// Gives one of `agent`'s runs whose turn has come to a connection that has room.
    pub(super) fn start_next(&mut self, agent: &AgentId) -> Option<(Connection, &mut Run)> {
        let worker = self.any_worker(agent)?;
        let load = self.loads.get_mut(&worker).filter(|load| {
            load.runs.len() < MAX_RUNS_OF_WORKER && load.bytes < MAX_BYTES_OF_WORKER
        })?;
        let ready = &mut self.agents.get_mut(agent)?.ready;
        let id = std::iter::from_fn(|| ready.pop_front()).find(|id| self.all.contains_key(id))?;
        let run = self.all.get_mut(&id)?;
        run.worker = Some(worker);
        load.runs.insert(id);
        load.bytes += run.bytes;
        Some((worker, run))
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Run> {
        let run = self.all.remove(&id)?;
        let (queue, agent) =
            (self.sessions.get_mut(&run.session)?, self.agents.get_mut(run.session.agent())?);
        let place = queue.iter().position(|queued| *queued == id)?;
        queue.remove(place);
        match queue.front() {
            Some(next) => agent.ready.extend((place == 0).then_some(*next)),
            None => drop(self.sessions.remove(&run.session)),
        }
        if let Some(load) = run.worker.and_then(|worker| self.loads.get_mut(&worker)) {
            load.runs.remove(&id);
            load.bytes -= run.bytes;
        }
        agent.bytes -= run.bytes;
        self.bytes -= run.bytes;
        Some(run)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Run> {
        self.all.values()
    }

    pub(super) fn get(&self, id: u64) -> Option<&Run> {
        self.all.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: u64) -> Option<&mut Run> {
        self.all.get_mut(&id)
    }

    /// The run that holds the session, or is next to.
    pub(super) fn first_in(&self, session: &SessionKey) -> Option<&Run> {
        self.all.get(self.sessions.get(session)?.front()?)
    }

    /// How many are running, and how many wait.
    pub(super) fn counts(&self) -> (usize, usize) {
        let running = self.loads.values().map(|load| load.runs.len()).sum();
        (running, self.all.len() - running)
    }
}
