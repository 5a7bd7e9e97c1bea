//! The thread that drives the conversations. All that arrives during one commit shares the next.

use std::{
    collections::HashMap,
    ops::ControlFlow,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use handseal_core::lock;
use handseal_gateway::flow::{
    Connection, Conversations,
    protocol::{encode, handshake::Peer},
};
use handseal_handoff::HandoffId;
use handseal_ledger::KeysInForce;

use super::{
    cipher::Cipher,
    clock_watch::ClockWatch,
    leader::Leader,
    log_calls::{Job, LogCalls},
    packet::{Op, Packet},
    relay::{Followers, Relay, RelayStream},
    shared::{Input, REFRESH, Shared},
};
use crate::{Error, Sink};

const MAX_ROUND: usize = 1024;
/// How long an agent whose key was replaced has to connect with the new one, before it is away.
const RECONNECT_TIME: Duration = Duration::from_secs(3);
/// As good as for ever, and safe to add to an instant.
const MAX_GRACE: Duration = Duration::from_secs(365 * 86_400);

pub(super) enum ClusterRole {
    Leading(Box<Leader>, Followers),
    Following(Box<RelayStream>),
    /// Another gateway holds the stored state, and has not been heard from since this moment.
    Listening(Instant),
    /// The state cannot be kept or reached. Every request is refused.
    Down,
}

pub(super) struct EventLoop {
    pub(super) shared: Arc<Shared>,
    pub(super) cipher: Arc<Cipher>,
    pub(super) clients: HashMap<Connection, (Peer, Box<dyn Sink>)>,
    /// When each connection was first found to have a replaced key.
    retired: HashMap<Connection, Instant>,
    pub(super) role: ClusterRole,
    /// Only on a store that gateways share.
    pub(super) relay: Option<Relay>,
    /// A stream to a new leader, which has yet to answer on it.
    pub(super) offer: Option<Box<RelayStream>>,
    /// Inputs that wait for a leader, or for the end of its pause.
    held: Vec<Input>,
    pub(super) paused_until: Instant,
    /// What is dropped at the end of this round: permits, and the wishes of `wait_until_idle`.
    permits: Vec<Box<dyn Send>>,
    idle_waiters: Vec<mpsc::Sender<()>>,
    tended: Instant,
    clock_watch: ClockWatch,
    log_calls: LogCalls,
    stop_at: Option<Instant>,
}

impl EventLoop {
    pub(super) fn new(shared: Arc<Shared>) -> Result<Self, Error> {
        let (cipher, now) =
            (Arc::new(Cipher(shared.checker.derive_secret(Cipher::PURPOSE)?)), Instant::now());
        let (clients, held, permits, idle_waiters) = Default::default();
        let mut event_loop = Self {
            clock_watch: ClockWatch::new(shared.checker.clock()),
            log_calls: LogCalls::start(shared.clone()).map_err(Error::Thread)?,
            shared,
            cipher,
            clients,
            retired: HashMap::new(),
            role: ClusterRole::Down,
            relay: None,
            offer: None,
            held,
            paused_until: now,
            permits,
            idle_waiters,
            tended: now,
            stop_at: None,
        };
        event_loop.keep_role().map(|()| event_loop)
    }

    pub(super) fn run(mut self, inputs: &mpsc::Receiver<Input>) {
        let checker = self.shared.checker.clone();
        while !self.is_done() {
            *lock(&self.shared.last_round) = Instant::now();
            let first = inputs.recv_timeout(self.idle_time()).ok();
            // The clock is read after these, so that none is judged by a time before it was sent.
            let fresh = first.into_iter().chain(inputs.try_iter()).take(MAX_ROUND);
            let batch: Vec<_> = std::mem::take(&mut self.held).into_iter().chain(fresh).collect();
            let (clock, settings) = (checker.clock(), checker.settings());
            self.clock_watch.check(clock);
            self.with_conversations(|conversations| conversations.advance(clock, settings));
            batch.into_iter().for_each(|input| self.take(input));
            if self.tended.elapsed() >= REFRESH || !self.idle_waiters.is_empty() {
                self.tend();
            }
            self.round();
            while !self.idle_waiters.is_empty()
                && self.conversations().is_some_and(Conversations::has_effects)
            {
                self.round();
            }
            self.permits.clear();
            self.idle_waiters.clear();
        }
        self.with_conversations(Conversations::stop);
        self.round();
        for connection in self.clients.keys().copied().collect::<Vec<_>>() {
            self.close(connection, "the gateway stopped");
        }
        self.round();
        *lock(&self.shared.outage) = Some("the gateway has stopped".into());
    }

    fn conversations(&self) -> Option<&Conversations> {
        if let ClusterRole::Leading(leader, _) = &self.role {
            Some(&leader.conversations)
        } else {
            None
        }
    }

    fn with_conversations(&mut self, act: impl FnOnce(&mut Conversations)) {
        if let ClusterRole::Leading(leader, _) = &mut self.role {
            act(&mut leader.conversations);
        }
    }

    fn is_done(&self) -> bool {
        let is_idle = |conversations: &Conversations| {
            conversations.gauges().running + conversations.gauges().pending == 0
        };
        self.stop_at.is_some_and(|deadline| {
            Instant::now() >= deadline || self.conversations().is_none_or(is_idle)
        })
    }

    fn idle_time(&self) -> Duration {
        let clock = self.shared.checker.clock();
        let timer = self.conversations().and_then(|conversations| conversations.next_timer(clock));
        let next_tending = REFRESH.saturating_sub(self.tended.elapsed());
        if self.conversations().is_some_and(Conversations::has_effects) {
            Duration::ZERO
        } else {
            timer.unwrap_or(REFRESH).min(next_tending)
        }
    }

    fn take(&mut self, input: Input) {
        let is_paused = !self.held.is_empty() || Instant::now() < self.paused_until;
        match (input, &mut self.role) {
            (Input::Relayed(packet), _) => self.relayed(packet),
            (Input::Response(connection, frame), _) => self.send(connection, frame),
            (Input::Cancelled(requester, id), _) => self.with_conversations(|conversations| {
                let names = |link| HandoffId::of_message(link, &requester).is_ok_and(|it| it == id);
                conversations.cancel_task(&requester, names)
            }),
            (Input::WaitUntilIdle(done), _) => self.idle_waiters.push(done),
            (Input::Stop(grace), _) => {
                self.stop_at = Some(Instant::now() + grace.min(MAX_GRACE));
                self.with_conversations(Conversations::wind_down);
            }
            (input, ClusterRole::Listening(_)) => self.held.push(input),
            (input @ (Input::Request(..) | Input::Unread(..)), ClusterRole::Leading(..))
                if is_paused =>
            {
                self.held.push(input)
            }
            // It was let in just before its key was revoked. Dropping its outbox closes it.
            (Input::Connected { peer, .. }, ClusterRole::Leading(leader, _))
                if leader.conversations.is_revoked(&peer) => {}
            (Input::Connected { connection, mut peer, outbox, hello }, role) => {
                let (agent, receive) =
                    (peer.role().agent_id.as_ref().map(|id| id.as_str()), peer.role().receive);
                tracing::info!(connection = connection.0, agent, receive, "connected");
                match role {
                    ClusterRole::Following(stream) => {
                        stream.push(Op::Open(connection.0, peer.clone(), hello), None)
                    }
                    ClusterRole::Leading(leader, _) => {
                        if leader.meet(&peer) {
                            offer_to_all(leader, &mut self.clients);
                        }
                        let offer = leader.offers(&mut peer);
                        [hello].into_iter().chain(offer).for_each(|frame| outbox.send(frame));
                    }
                    _ => outbox.send(hello),
                }
                self.with_conversations(|conversations| {
                    conversations.connected(connection, peer.clone())
                });
                self.clients.insert(connection, (peer, outbox));
            }
            (Input::Disconnected(connection), _) => self.close(connection, "it ended"),
            (Input::Unread(connection, frame, permit), ClusterRole::Following(stream)) => {
                stream.push(Op::Frame(connection.0, frame), Some(permit))
            }
            (Input::Unread(connection, frame, permit), _) => {
                match self.clients.get(&connection).map(|(peer, _)| {
                    self.shared.read(&frame, peer, &self.shared.checker.settings())
                }) {
                    Some(Ok(incoming)) => self.take(Input::Request(connection, incoming, permit)),
                    _ => self.close(connection, "it sent something that is not a request"),
                }
            }
            (Input::Request(connection, incoming, permit), ClusterRole::Leading(leader, _)) => {
                match incoming.into_log_call() {
                    ControlFlow::Continue(incoming) => {
                        self.permits.push(permit);
                        leader.conversations.request(connection, incoming);
                    }
                    ControlFlow::Break((id, call)) => {
                        let peer = self.clients.get(&connection).map(|(peer, _)| peer.role());
                        let refusal = match peer.and_then(|role| role.agent_id.clone()) {
                            Some(agent) => self.log_calls.submit(Job {
                                connection,
                                agent,
                                id,
                                call,
                                _permit: permit,
                            }),
                            None => Some(encode::refusal(
                                &id,
                                "not-allowed",
                                "only an agent has handoffs and events",
                            )),
                        };
                        refusal.into_iter().for_each(|frame| self.send(connection, frame));
                    }
                }
            }
            (Input::Request(connection, ..), ClusterRole::Following(_)) => {
                self.close(connection, "another gateway took over")
            }
            (Input::Request(connection, incoming, _), ClusterRole::Down) => {
                let refusal = encode::refusal(
                    incoming.id(),
                    "unavailable",
                    lock(&self.shared.outage).clone().unwrap_or_default(),
                );
                self.send(connection, refusal);
            }
        }
    }

    fn relayed(&mut self, packet: Packet) {
        match (packet, &mut self.role) {
            (Packet::Stream(packet), _)
                if self.offer.as_ref().is_some_and(|stream| stream.expects(&packet)) =>
            {
                self.follow(packet)
            }
            (Packet::Stream(packet), ClusterRole::Leading(_, followers)) => {
                followers.take(packet, &self.shared).into_iter().for_each(|input| self.take(input))
            }
            (Packet::Stream(packet), ClusterRole::Following(stream)) => {
                for op in stream.take(packet) {
                    match op {
                        Op::Frame(number, frame) => self.send(Connection(number), frame),
                        Op::Close(number) | Op::Open(number, ..) => {
                            self.close(Connection(number), "the leading gateway closed it")
                        }
                    }
                }
            }
            (Packet::Lead { name, term }, _) => self.offer_to_follow(name, term),
            (Packet::Stream(_), _) => {}
        }
    }

    fn send(&self, connection: Connection, frame: String) {
        if let Some((_, outbox)) = self.clients.get(&connection) {
            outbox.send(frame);
        }
    }

    pub(super) fn close(&mut self, connection: Connection, cause: &str) {
        self.retired.remove(&connection);
        if self.clients.remove(&connection).is_some() {
            tracing::info!(connection = connection.0, cause, "disconnected");
            match &mut self.role {
                ClusterRole::Leading(leader, _) => leader.conversations.disconnected(connection),
                ClusterRole::Following(stream) => stream.push(Op::Close(connection.0), None),
                ClusterRole::Listening(_) | ClusterRole::Down => {}
            }
        }
    }

    /// Closes connections whose key no longer counts, and looks after the stored state.
    fn tend(&mut self) {
        let keys = self.shared.keys();
        // Keys that have changed are passed on first, which the next commit does.
        if !matches!(&self.role, ClusterRole::Leading(leader, _) if !leader.has_applied(&keys)) {
            self.close_untrusted(&keys);
        }
        self.keep_role().unwrap_or_else(|error| self.go_down(&error));
        self.tended = Instant::now();
    }

    /// A connection under a key that was only replaced may first end its runs, and be succeeded.
    fn close_untrusted(&mut self, keys: &KeysInForce) {
        let (keyring, mut closing) = (keys.keyring.as_deref().ok(), Vec::new());
        for (connection, (peer, _)) in &self.clients {
            let is_retired = keyring.is_some_and(|keys| peer.is_retired(keys));
            let stays = peer.is_trusted(keyring, &keys.owners)
                || match &mut self.role {
                    ClusterRole::Leading(leader, _) => {
                        is_retired && {
                            let since =
                                self.retired.entry(*connection).or_insert_with(Instant::now);
                            leader.conversations.retire(*connection)
                                || leader.conversations.awaits_successor(*connection)
                                    && since.elapsed() < RECONNECT_TIME
                        }
                    }
                    // The log tells the leader too, which passes the new keys on first.
                    ClusterRole::Following(_) => keyring.is_some_and(|keys| peer.is_spent(keys)),
                    ClusterRole::Listening(_) | ClusterRole::Down => false,
                };
            if !stays {
                let fate =
                    if is_retired { "was replaced" } else { "is revoked, or no longer in force" };
                closing.push((*connection, format!("the key of {peer} {fate}")));
            }
        }
        closing.into_iter().for_each(|(connection, cause)| self.close(connection, &cause));
    }

    fn round(&mut self) {
        self.try_round().unwrap_or_else(|error| self.go_down(&error));
    }

    /// Commits the round. The keys are looked at last, so that only the sending comes after.
    fn commit(&mut self) -> Result<(), Error> {
        while let ClusterRole::Leading(leader, _) = &mut self.role {
            let has_read_log = leader.commit(&self.shared, &self.cipher)?;
            let keys = leader.apply_keys(&self.shared, has_read_log)?;
            if leader.apply_settings(self.shared.checker.settings()) || keys.is_some() {
                offer_to_all(leader, &mut self.clients);
            }
            let Some(keys) = keys else { break };
            self.close_untrusted(&keys);
            // What that dropped is to be logged and stored before anybody hears of it.
            if self.conversations().is_none_or(Conversations::is_committed) {
                break;
            }
        }
        Ok(())
    }

    fn try_round(&mut self) -> Result<(), Error> {
        self.commit()?;
        if let ClusterRole::Leading(leader, _) = &mut self.role {
            lock(&self.shared.stats).gauges = leader.conversations.gauges();
            leader
                .conversations
                .frames()
                .into_iter()
                .for_each(|(connection, frame)| self.send(connection, frame));
        }
        let Some(relay) = &mut self.relay else { return Ok(()) };
        self.offer.iter_mut().try_for_each(|stream| stream.flush(relay))?;
        match &mut self.role {
            ClusterRole::Leading(_, followers) => followers.flush(relay),
            ClusterRole::Following(stream) => stream.flush(relay),
            ClusterRole::Listening(_) | ClusterRole::Down => Ok(()),
        }
    }
}

fn offer_to_all(leader: &Leader, clients: &mut HashMap<Connection, (Peer, Box<dyn Sink>)>) {
    for (peer, outbox) in clients.values_mut() {
        leader.offers(peer).into_iter().for_each(|event| outbox.send(event));
    }
}
