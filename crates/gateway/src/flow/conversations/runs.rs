//! One run at a time in a session, and sessions side by side.

use std::collections::{HashMap, HashSet, VecDeque};

use handseal_core::{AgentId, Digest, SessionKey, Timestamp};
use handseal_identity::Nonce;
use serde::{Deserialize, Serialize};

use super::{
    connection::Connection,
    entry::{Version, json, session},
    exchange::Exchange,
    keys::KeyIds,
    limits::CallChain,
};
use crate::{Refusal, Request, Step, flow::protocol::frame::Signed, passed::Passed};

pub(super) const NAME_PREFIX: &str = "run/";
/// An entry of its own, so that giving a run out does not write its message again.
pub(super) const GIVEN_PREFIX: &str = "given/";

const MAX_QUEUED_IN_SESSION: usize = 1024;
/// Of one agent's runs, counting [`RUN_OVERHEAD`] for each. No agent takes another's room.
const MAX_AGENT_BYTES: usize = 64 << 20;
const RUN_OVERHEAD: usize = 1024;
/// A connection is given no more while it has this many runs, or this many bytes of them.
const MAX_RUNS_OF_WORKER: usize = 64;
const MAX_BYTES_OF_WORKER: usize = 8 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Run {
    pub(super) v: Version,
    #[serde(skip)]
    pub(super) id: u64,
    pub(super) step: Step,
    #[serde(with = "session")]
    pub(super) session: SessionKey,
    pub(super) message: Passed,
    /// All but the request, which is in `message`.
    pub(super) signed: Signed,
    pub(super) keys: KeyIds,
    pub(super) chain: CallChain,
    pub(super) purpose: Purpose,
    pub(super) arrived: Timestamp,
    pub(super) deadline: Option<Timestamp>,
    #[serde(skip)]
    pub(super) progress: Progress,
    /// When its reply was first found to be under a key that is not in its partner's bundle.
    #[serde(skip)]
    pub(super) awaits_bundle: Option<Timestamp>,
}

impl Run {
    /// Whether it is the gateway's or the operator's, which its client may have taken as unsigned.
    pub(super) fn is_from_no_agent(&self) -> bool {
        self.message.sender.is_none()
    }
}

/// How far a run has got with its agent.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) worker: Option<Connection>,
    /// It has been given out, on this connection or an earlier one.
    pub(super) given: Option<Given>,
    /// It was given out before, and may have started then.
    pub(super) is_in_doubt: bool,
    /// Its agent has said so, or keeps no record and so cannot be asked.
    pub(super) has_started: bool,
    /// The announces that it was given while going.
    pub(super) steered: Vec<u64>,
    bytes: usize,
}

/// To whom a run was given.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Given {
    pub(super) v: Version,
    /// The record in which that client notes what it starts, if it keeps one.
    pub(super) record: Option<Nonce>,
}

/// What is to be done with a run's reply. Each digest is the key of an idempotency record.
#[derive(Serialize, Deserialize)]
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

    /// The key of the idempotency record whose sender waits for it.
    pub(super) fn key(&self) -> Option<Digest> {
        match self {
            Self::Message(key, _) | Self::Sibling(key) | Self::Task(key) => Some(*key),
            _ => None,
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
    /// The runs whose entry is to be written, and those whose [`Given`] is.
    changed: HashSet<u64>,
    regiven: HashSet<u64>,
}

#[derive(Default)]
struct Agent {
    workers: Vec<Connection>,
    /// Connections under a replaced key, which only end their runs.
    retired: Vec<Connection>,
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

    /// Returns the runs that it had, which are still to be removed or put back.
    pub(super) fn remove_worker(&mut self, agent: &AgentId, worker: Connection) -> Vec<u64> {
        let Agent { workers, retired, .. } = self.agents.entry(agent.clone()).or_default();
        [workers, retired].into_iter().for_each(|all| all.retain(|other| *other != worker));
        sorted(self.loads.remove(&worker).into_iter().flat_map(|load| load.runs))
    }

    /// Gives a connection no more runs. Returns whether that is news.
    pub(super) fn retire(&mut self, agent: &AgentId, worker: Connection) -> bool {
        let Agent { workers, retired, .. } = self.agents.entry(agent.clone()).or_default();
        let before = retired.len();
        retired.extend(workers.extract_if(.., |other| *other == worker));
        retired.len() > before
    }

    pub(super) fn is_retired(&self, agent: &AgentId, worker: Connection) -> bool {
        self.agents.get(agent).is_some_and(|agent| agent.retired.contains(&worker))
    }

    pub(super) fn has_worker(&self, agent: &AgentId) -> bool {
        self.agents.get(agent).is_some_and(|agent| !agent.workers.is_empty())
    }

    /// Whether the agent has a connection that takes runs, or is about to replace one.
    pub(super) fn is_reachable(&self, agent: &AgentId) -> bool {
        self.agents.get(agent).is_some_and(|it| !(it.workers.is_empty() && it.retired.is_empty()))
    }

    pub(super) fn agents(&self) -> Vec<AgentId> {
        self.agents.keys().cloned().collect()
    }

    /// The runs that some connection has.
    pub(super) fn given(&self) -> Vec<u64> {
        sorted(self.loads.values().flat_map(|load| load.runs.iter().copied()))
    }

    pub(super) fn has_changes(&self) -> bool {
        !(self.changed.is_empty() && self.regiven.is_empty())
    }

    pub(super) fn changes(&mut self) -> impl Iterator<Item = (String, Option<Vec<u8>>)> {
        let all = &self.all;
        let given = move |id| all.get(&id)?.progress.given.as_ref().map(json);
        let runs = self
            .changed
            .drain()
            .map(move |id| (format!("{NAME_PREFIX}{id}"), all.get(&id).map(json)));
        runs.chain(self.regiven.drain().map(move |id| (format!("{GIVEN_PREFIX}{id}"), given(id))))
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
            Ok(())
        }
    }

    /// Adds a new run, which is to be stored.
    pub(super) fn add(&mut self, run: Run) {
        self.changed.insert(run.id);
        self.restore(run);
    }

    /// Adds a run after all that its session has.
    pub(super) fn restore(&mut self, mut run: Run) {
        let quotes = match &run.purpose {
            Purpose::Turn(exchange) => exchange.quotes.as_deref().unwrap_or_default(),
            _ => &run.signed.earlier,
        };
        let requests = quotes.iter().flatten().chain([&run.message.request]);
        run.progress.bytes = RUN_OVERHEAD + requests.map(Request::bytes).sum::<usize>();
        let (queue, agent) = (
            self.sessions.entry(run.session.clone()).or_default(),
            self.agents.entry(run.session.agent().clone()).or_default(),
        );
        agent.ready.extend(queue.is_empty().then_some(run.id));
        queue.push_back(run.id);
        agent.bytes += run.progress.bytes;
        self.all.insert(run.id, run);
    }

    /// One of `agent`'s runs whose turn has come, and a connection that has room for it. The run is
    /// then to be given or removed.
    pub(super) fn next(&mut self, agent: &AgentId) -> Option<(Connection, u64)> {
        let worker = self.any_worker(agent)?;
        self.loads.get(&worker).filter(|load| {
            load.runs.len() < MAX_RUNS_OF_WORKER && load.bytes < MAX_BYTES_OF_WORKER
        })?;
        let ready = &mut self.agents.get_mut(agent)?.ready;
        let id = std::iter::from_fn(|| ready.pop_front()).find(|id| self.all.contains_key(id))?;
        Some((worker, id))
    }

    pub(super) fn give(&mut self, id: u64, worker: Connection, record: Option<Nonce>) {
        let Some((Run { progress, .. }, load)) =
            self.all.get_mut(&id).zip(self.loads.get_mut(&worker))
        else {
            return;
        };
        (progress.worker, progress.has_started) = (Some(worker), record.is_none());
        progress.given = Some(Given { v: Version::Two, record });
        load.runs.insert(id);
        load.bytes += progress.bytes;
        self.regiven.insert(id);
    }

    /// Makes a run that was given out wait again, first in its session.
    pub(super) fn put_back(&mut self, id: u64) {
        self.unload(id);
        if let Some(run) = self.all.get_mut(&id) {
            (run.progress.worker, run.progress.is_in_doubt) = (None, true);
            self.agents.entry(run.session.agent().clone()).or_default().ready.push_front(id);
        }
    }

    fn unload(&mut self, id: u64) -> Option<()> {
        let progress = &self.all.get(&id)?.progress;
        let load = self.loads.get_mut(&progress.worker?)?;
        load.runs.remove(&id);
        load.bytes -= progress.bytes;
        Some(())
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Run> {
        self.unload(id);
        let run = self.all.remove(&id)?;
        self.changed.insert(id);
        self.regiven.extend(run.progress.given.is_some().then_some(id));
        let (queue, agent) =
            (self.sessions.get_mut(&run.session)?, self.agents.get_mut(run.session.agent())?);
        let place = queue.iter().position(|queued| *queued == id)?;
        queue.remove(place);
        match queue.front() {
            Some(next) => agent.ready.extend((place == 0).then_some(*next)),
            None => drop(self.sessions.remove(&run.session)),
        }
        agent.bytes -= run.progress.bytes;
        Some(run)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Run> {
        self.all.values()
    }

    pub(super) fn get(&self, id: u64) -> Option<&Run> {
        self.all.get(&id)
    }

    /// For a change that is to be stored.
    pub(super) fn get_mut(&mut self, id: u64) -> Option<&mut Run> {
        let run = self.all.get_mut(&id)?;
        self.changed.insert(id);
        Some(run)
    }

    pub(super) fn progress(&mut self, id: u64) -> Option<&mut Progress> {
        self.all.get_mut(&id).map(|run| &mut run.progress)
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

fn sorted(ids: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut ids = Vec::from_iter(ids);
    ids.sort_unstable();
    ids
}
