//! Conversations between agents, with no I/O: the state, and the calls by which a host drives it.
//!
//! The data types are in `connection`, `entry`, `exchange`, `idempotency`, `keys`, `limits`,
//! `note`, `pending`, `queues`, `runs`, `spent`, `stored` and `waiters`, none of which knows of
//! [`Conversations`]. The steps that change them are its methods in `sends`, `work`, `losses`,
//! `answers`, `ping_pong`, `announces`, `revocation` and `restore`.

mod announces;
mod answers;
mod connection;
mod entry;
mod exchange;
mod idempotency;
mod keys;
mod limits;
mod losses;
pub(super) mod note;
mod pending;
mod ping_pong;
mod queues;
mod restore;
mod revocation;
mod runs;
mod sends;
pub(super) mod spent;
pub(super) mod stored;
mod waiters;
mod work;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

pub use connection::Connection;
use handseal_core::{AgentId, Clock, SessionKey, Timestamp};
use handseal_identity::Fault;
use idempotency::IdempotencyRecords;
use keys::Revoked;
use limits::Limits;
use note::Note;
use pending::{Pending, Signing, Timer, Unsent};
use queues::Queues;
use runs::{Run, Runs};
use spent::Logged;
use stored::{Stored, Unreadable};
use waiters::Waiters;

use crate::{
    Inspection, Request, Settings, Step, Verdict,
    flow::protocol::{
        encode,
        handshake::Peer,
        incoming::{Call, Incoming},
    },
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// Names something that the state machine is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Job(u64);

/// What the state machine needs checked and logged, in one commit.
#[derive(Debug, Default)]
pub struct Effects {
    /// Answer each with [`Conversations::checked`].
    pub checks: Vec<(Job, Inspection)>,
    /// Answer each that has a job with [`Conversations::noted`].
    pub notes: Vec<(Option<Job>, Note)>,
}

/// How much the state machine holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gauges {
    /// Clients that have proved a key.
    pub connections: usize,
    /// Runs that an agent is working on.
    pub running: usize,
    /// Runs that wait for their session.
    pub queued: usize,
    /// Announces that wait for their parent.
    pub announces: usize,
    /// Checks and signatures that are awaited.
    pub pending: usize,
}

/// The gateway's state machine.
///
/// A host works in rounds: [`advance`](Self::advance) the time, report what clients did, carry out
/// the [`effects`](Self::effects) and report their results, store the
/// [`changes`](Self::changes), [`apply_revocations`](Self::apply_revocations), and only then send
/// the [`frames`](Self::frames). If the changes
/// cannot be stored, it drops this value and every connection, and starts again from the store.
pub struct Conversations {
    settings: Arc<Settings>,
    /// The wall clock, for the dates that clients are told.
    date: Timestamp,
    /// The time by which every span is measured. It goes on from the latest stored time by the
    /// monotonic clock, so time for which no gateway ran does not count: a long stop cannot be told
    /// from a wrong clock.
    now: Timestamp,
    /// `now` at the start, and the monotonic clock then.
    origin: (Timestamp, Duration),
    revoked: Revoked,
    serial: u64,
    /// The number of the last write to the store. Each logged message bears it, so a later gateway
    /// can tell whether the store is as new as the log.
    round: Option<u64>,
    swept: Timestamp,
    stopping: bool,
    peers: HashMap<Connection, Peer>,
    runs: Runs,
    idempotency: IdempotencyRecords,
    waiters: Waiters,
    queues: Queues,
    limits: Limits,
    pending: HashMap<Job, Pending>,
    /// Replies that wait for the log to work again.
    unlogged: Vec<(Run, Request)>,
    /// Whether the last reply could not be logged.
    is_held_up: bool,
    signing: HashMap<u64, (Connection, Signing)>,
    timers: BTreeSet<(Timestamp, Timer)>,
    effects: Effects,
    frames: Vec<(Connection, String)>,
    /// The frames that carry an agent's words, by their place in `frames`.
    unsent: Vec<(usize, Unsent)>,
}

impl Conversations {
    /// Carries on from what an earlier gateway `stored`, and from the authentic records of its
    /// `log`, the last first. It reads those of the last 24 hours.
    pub fn new(
        settings: Arc<Settings>,
        clock: &dyn Clock,
        stored: impl IntoIterator<Item = (String, Vec<u8>)>,
        log: &mut dyn Iterator<Item = Logged>,
    ) -> Result<Self, Unreadable> {
        let (stored, date) = (Stored::read(stored)?, clock.now());
        let now = stored.latest().unwrap_or(date);
        let mut conversations = Self {
            // So that an id from before a restart means nothing after it.
            serial: stored.highest_id().max(date.0.saturating_mul(1000)),
            round: None,
            swept: now,
            settings,
            date,
            now,
            origin: (now, clock.monotonic()),
            revoked: Revoked::default(),
            stopping: false,
            peers: HashMap::new(),
            runs: Runs::default(),
            idempotency: IdempotencyRecords::default(),
            waiters: Waiters::default(),
            queues: Queues::default(),
            limits: Limits::default(),
            pending: HashMap::new(),
            signing: HashMap::new(),
            unlogged: Vec::new(),
            is_held_up: false,
            timers: BTreeSet::new(),
            effects: Effects::default(),
            frames: Vec::new(),
            unsent: Vec::new(),
        };
        conversations.restore(stored, log);
        Ok(conversations)
    }

    /// Moves the time on, and takes the settings now in force.
    pub fn advance(&mut self, clock: &dyn Clock, settings: Arc<Settings>) {
        let now = self.time_by(clock);
        (self.date, self.now, self.settings) = (clock.now(), now, settings);
        let mut queues_are_due = false;
        while let Some(&(due, timer)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.timers.remove(&(due, timer));
            match timer {
                Timer::Waiter(waiter) => self.waiter_timed_out(waiter),
                Timer::Run(run) => self.run_timed_out(run),
                Timer::Signing(id) => self.not_signed(id, "it did not answer in time"),
                Timer::Queues => queues_are_due = true,
                Timer::Replies => self.retry_replies(),
            }
        }
        // Once for all their timers, since it looks at every queue.
        if queues_are_due {
            self.drain_queues();
        }
        if now.distance(self.swept) >= SWEEP_INTERVAL {
            self.swept = now;
            self.expire_runs();
        }
        self.idempotency.expire(now);
        self.limits.expire(now);
    }

    /// How long until [`advance`](Self::advance) next has something to do.
    pub fn next_timer(&self, clock: &dyn Clock) -> Option<Duration> {
        let now = self.time_by(clock);
        self.timers.first().map(|(due, _)| now.max(*due).distance(now))
    }

    /// The latest date on which a message that is still remembered was accepted.
    pub fn last_accepted(&self) -> Option<Timestamp> {
        let answers = self.idempotency.iter().filter_map(|(_, record)| record.answer.as_ref());
        answers.filter_map(|answer| answer.accepted_at).max().map(Timestamp)
    }

    /// A client has proved its key.
    pub fn connected(&mut self, connection: Connection, peer: Peer) {
        let worker = peer.role.agent_id.clone().filter(|_| peer.role.receive);
        self.peers.insert(connection, peer);
        if let Some(agent) = worker {
            self.runs.add_worker(&agent, connection);
            self.dispatch(&agent);
            self.drain_queues();
        }
    }

    /// A connection has ended. The runs that it had started are cut short.
    pub fn disconnected(&mut self, connection: Connection) {
        let Some(peer) = self.peers.remove(&connection) else { return };
        self.forget_waiters(connection);
        let Some(agent) = peer.role.agent_id.filter(|_| peer.role.receive) else { return };
        for id in self.runs.remove_worker(&agent, connection) {
            self.take_back(id, &format!("agent \"{agent}\" disconnected"));
        }
        self.give_up_signatures(|asked| asked == connection, "it disconnected");
        self.dispatch(&agent);
        self.drain_queues();
    }

    /// A connection's key has been replaced. It gets no new run, and may end those that it has.
    /// Returns whether it has any.
    pub fn retire(&mut self, connection: Connection) -> bool {
        let Some(agent) = self.peers.get(&connection).and_then(|it| it.role.agent_id.clone())
        else {
            return false;
        };
        if self.runs.retire(&agent, connection) {
            self.frames.push((connection, encode::event("retired", &serde_json::Map::new())));
            self.give_up_signatures(|asked| asked == connection, "its key was replaced");
        }
        self.runs.load(connection) > 0
    }

    /// Whether a retired connection is all that keeps its agent from being away.
    pub fn awaits_successor(&self, connection: Connection) -> bool {
        let agent = self.peers.get(&connection).and_then(|it| it.role.agent_id.as_ref());
        agent.is_some_and(|it| self.runs.is_retired(it, connection) && !self.runs.has_worker(it))
    }

    /// A client has made a request.
    pub fn request(&mut self, from: Connection, Incoming { id, call }: Incoming) {
        let Some(agent) = self.peers.get(&from).map(|peer| peer.role.agent_id.clone()) else {
            return;
        };
        let done = match call {
            Ok(Call::Send(message, routing)) => {
                return self.send((from, id), agent, *message, routing);
            }
            Ok(Call::Refusal(unsent)) => {
                // What a partner does not send is for its own log.
                for own in agent.iter().filter(|it| it.org().is_none()) {
                    self.note(Note::refused(own, &unsent.to, &unsent.codes));
                }
                Ok(())
            }
            Ok(Call::Log(_)) => {
                Err(("malformed", "this gateway keeps no handoffs or events".into()))
            }
            Ok(Call::Start(run)) => self.started(from, run),
            Ok(Call::Finish(completion)) => self.finish(from, completion),
            Ok(Call::Signed(completion)) => self.signed(from, completion),
            Err(malformed) => Err(("malformed", malformed)),
        };
        let response = done.map_or_else(
            |(code, cause)| encode::refusal(&id, code, cause),
            |()| encode::success(&id, &serde_json::Map::new()),
        );
        self.frames.push((from, response));
    }

    /// A check has ended.
    pub fn checked(&mut self, job: Job, verdict: Verdict) {
        match self.pending.remove(&job) {
            Some(Pending::Send(opening)) => self.send_checked(*opening, verdict),
            Some(Pending::Reply(run)) => self.reply_checked(*run, verdict),
            Some(Pending::AnnounceStep(exchange, chain)) => {
                self.announce_step_checked(*exchange, chain, verdict)
            }
            Some(Pending::Announce { items, steer }) => {
                self.announce_checked(items, steer, verdict)
            }
            Some(Pending::Announcement(session)) => self.tell_operators(session, verdict),
            Some(Pending::Notice(..)) | None => {}
        }
    }

    /// A note has been logged, or could not be.
    pub fn noted(&mut self, job: Job, logged: bool) {
        if let Some(Pending::Notice(item, text)) = self.pending.remove(&job) {
            self.notice_logged(item, text, logged);
        }
    }

    /// Takes no new message from now on, and starts no run. What is under way goes on.
    pub fn wind_down(&mut self) {
        self.stopping = true;
    }

    /// Cuts short the runs that have started, telling whoever waits. The others stay stored.
    pub fn stop(&mut self) {
        self.stopping = true;
        for id in self.runs.given() {
            self.take_back(id, "the gateway stopped");
        }
        self.retry_replies();
        self.give_up_signatures(|_| true, "the gateway stopped");
    }

    /// Takes what is to be checked and logged.
    pub fn effects(&mut self) -> Effects {
        let mut effects = std::mem::take(&mut self.effects);
        effects.checks.iter_mut().for_each(|(_, message)| message.route.round = self.round);
        effects.notes.iter_mut().for_each(|(_, note)| note.set_round(self.round));
        effects
    }

    /// Whether there are effects to take.
    pub fn has_effects(&self) -> bool {
        !(self.effects.checks.is_empty() && self.effects.notes.is_empty())
    }

    /// Whether nothing is left to check, log or store.
    pub fn is_committed(&self) -> bool {
        !(self.has_effects() || self.has_changes())
    }

    /// Takes what is to be stored, all or nothing: each name, with its new bytes or none.
    pub fn changes(&mut self) -> Vec<(String, Option<Vec<u8>>)> {
        if !self.has_changes() {
            return Vec::new();
        }
        let round = self.next_id();
        self.round = Some(round);
        let changes = self.idempotency.changes().chain(self.queues.changes());
        changes.chain(self.runs.changes()).chain([stored::round(round, self.now)]).collect()
    }

    fn has_changes(&self) -> bool {
        let changed =
            [self.idempotency.has_changes(), self.queues.has_changes(), self.runs.has_changes()];
        self.round.is_none() || changed.contains(&true)
    }

    /// Takes what is to be sent, in order.
    pub fn frames(&mut self) -> Vec<(Connection, String)> {
        self.unsent.clear();
        self.frames.retain(|(_, frame)| !frame.is_empty());
        std::mem::take(&mut self.frames)
    }

    /// Whether a revocation could hold back one of the frames.
    pub fn has_revocable_frames(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// How much it holds.
    pub fn gauges(&self) -> Gauges {
        let (running, queued) = self.runs.counts();
        Gauges {
            connections: self.peers.len(),
            running,
            queued,
            announces: self.queues.len(),
            pending: self.pending.len() + self.signing.len(),
        }
    }

    fn time_by(&self, clock: &dyn Clock) -> Timestamp {
        self.origin.0.after(clock.monotonic().saturating_sub(self.origin.1))
    }

    fn push_revocable(&mut self, to: Connection, frame: String, what: Unsent) {
        self.unsent.push((self.frames.len(), what));
        self.frames.push((to, frame));
    }

    fn next_id(&mut self) -> u64 {
        // It starts from a stored number, which can be any.
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }

    fn check(&mut self, mut message: Inspection, step: Step, pending: Pending) {
        let job = Job(self.next_id());
        message.route.step = Some(step);
        self.pending.insert(job, pending);
        self.effects.checks.push((job, message));
    }

    /// The same for a reply. A client signs none for a message that nobody signed.
    fn check_answer(
        &mut self,
        answer: Inspection,
        is_for_nobody: bool,
        step: Step,
        pending: Pending,
    ) {
        if is_for_nobody
            && answer.is_checked()
            && matches!(answer.request.envelope(), Err(Fault::Unsigned))
        {
            let job = Job(self.next_id());
            self.pending.insert(job, pending);
            self.checked(job, answer.pass_unsigned());
        } else {
            self.check(answer, step, pending);
        }
    }

    fn note(&mut self, note: Note) {
        self.effects.notes.push((None, note));
    }

    /// The session that a stored or canonical key names. Only a stored one can name none.
    fn session(&self, key: &str) -> Option<SessionKey> {
        self.settings.sessions.resolve(key).ok()
    }

    fn is_present(&self, agent: &AgentId) -> bool {
        self.runs.any_worker(agent).is_some()
    }
}
