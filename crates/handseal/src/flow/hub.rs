//! The thread that drives the board. All that arrives during one commit shares the next.

mod role;

use std::{
    collections::HashMap,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use handseal_gateway::flow::{Board, Connection, Incoming, Peer, frame};
use role::Role;

use super::{
    Sink,
    cipher::Cipher,
    gateway::{REFRESH, Shared},
    relay::{Op, Packet, Relay, Tie},
};
use crate::{Error, lock};

const MAX_ROUND: usize = 1024;
/// As good as for ever, and safe to add to an instant.
const MAX_GRACE: Duration = Duration::from_secs(365 * 86_400);

pub(super) enum Input {
    Connected {
        connection: Connection,
        peer: Peer,
        outbox: Box<dyn Sink>,
        hello: String,
    },
    Request(Connection, Incoming, Box<dyn Send>),
    /// A frame that has to go to another gateway, or has come from one.
    Unread(Connection, String, Box<dyn Send>),
    Disconnected(Connection),
    Relayed(Packet),
    Settle(mpsc::Sender<()>),
    Stop(Duration),
}

pub(super) struct Hub {
    shared: Arc<Shared>,
    cipher: Arc<Cipher>,
    clients: HashMap<Connection, (Peer, Box<dyn Sink>)>,
    role: Role,
    /// Only on a store that gateways share.
    relay: Option<Relay>,
    /// A tie to a new leader, which has yet to answer on it.
    offer: Option<Box<Tie>>,
    /// Inputs that wait for a leader, or for the end of its pause.
    held: Vec<Input>,
    paused_until: Instant,
    /// What is dropped at the end of this round: permits, and the wishes of `settle`.
    permits: Vec<Box<dyn Send>>,
    settling: Vec<mpsc::Sender<()>>,
    tended: Instant,
    stop_at: Option<Instant>,
}

impl Hub {
    pub(super) fn new(shared: Arc<Shared>) -> Result<Self, Error> {
        let (cipher, now) =
            (Arc::new(Cipher::new(shared.checker.ledger().begin()?.chain_key())), Instant::now());
        let (clients, held, permits, settling) = Default::default();
        let mut hub = Self {
            shared,
            cipher,
            clients,
            role: Role::Down,
            relay: None,
            offer: None,
            held,
            paused_until: now,
            permits,
            settling,
            tended: now,
            stop_at: None,
        };
        hub.keep_role().map(|()| hub)
    }

    pub(super) fn run(mut self, inputs: &mpsc::Receiver<Input>) {
        while !self.is_done() {
            let first = inputs.recv_timeout(self.idle_time()).ok();
            // The clock is read after these, so that none is judged by a time before it was sent.
            let fresh = first.into_iter().chain(inputs.try_iter()).take(MAX_ROUND);
            let batch: Vec<_> = std::mem::take(&mut self.held).into_iter().chain(fresh).collect();
            let source = self.shared.checker.ledger().source.clone();
            self.with_board(|board| board.advance(source.clock().now(), source.settings()));
            batch.into_iter().for_each(|input| self.take(input));
            if self.tended.elapsed() >= REFRESH || !self.settling.is_empty() {
                self.tend();
            }
            self.round();
            while !self.settling.is_empty() && self.board().is_some_and(Board::has_effects) {
                self.round();
            }
            self.permits.clear();
            self.settling.clear();
        }
        self.with_board(Board::stop);
        self.round();
        for connection in self.clients.keys().copied().collect::<Vec<_>>() {
            self.close(connection, "the gateway stopped");
        }
        self.round();
        *lock(&self.shared.outage) = Some("the gateway has stopped".into());
    }

    fn board(&self) -> Option<&Board> {
        if let Role::Leading(lead, _) = &self.role { Some(&lead.board) } else { None }
    }

    fn with_board(&mut self, act: impl FnOnce(&mut Board)) {
        if let Role::Leading(lead, _) = &mut self.role {
            act(&mut lead.board);
        }
    }

    fn is_done(&self) -> bool {
        let is_idle = |board: &Board| board.census().running + board.census().pending == 0;
        self.stop_at
            .is_some_and(|deadline| Instant::now() >= deadline || self.board().is_none_or(is_idle))
    }

    fn idle_time(&self) -> Duration {
        let now = self.shared.checker.ledger().source.clock().now();
        let timer = self.board().and_then(Board::next_timer).map(|due| due.max(now).distance(now));
        let next_tending = REFRESH.saturating_sub(self.tended.elapsed());
        if self.board().is_some_and(Board::has_effects) {
            Duration::ZERO
        } else {
            timer.unwrap_or(REFRESH).min(next_tending)
        }
    }

    fn take(&mut self, input: Input) {
        let is_paused = !self.held.is_empty() || Instant::now() < self.paused_until;
        match (input, &mut self.role) {
            (Input::Relayed(packet), _) => self.relayed(packet),
            (Input::Settle(done), _) => self.settling.push(done),
            (Input::Stop(grace), _) => {
                self.stop_at = Some(Instant::now() + grace.min(MAX_GRACE));
                self.with_board(Board::wind_down);
            }
            (input, Role::Listening(_)) => self.held.push(input),
            (input @ (Input::Request(..) | Input::Unread(..)), Role::Leading(..)) if is_paused => {
                self.held.push(input)
            }
            (Input::Connected { connection, peer, outbox, hello }, role) => {
                let (agent, receive) =
                    (peer.role().agent_id.as_ref().map(|id| id.as_str()), peer.role().receive);
                tracing::info!(connection = connection.0, agent, receive, "connected");
                match role {
                    Role::Following(tie) => {
                        tie.push(Op::Open(connection.0, peer.clone(), hello), None)
                    }
                    _ => outbox.send(hello),
                }
                self.with_board(|board| board.connected(connection, peer.clone()));
                self.clients.insert(connection, (peer, outbox));
            }
            (Input::Disconnected(connection), _) => self.close(connection, "it ended"),
            (Input::Unread(connection, frame, permit), Role::Following(tie)) => {
                tie.push(Op::Frame(connection.0, frame), Some(permit))
            }
            (Input::Unread(connection, frame, permit), _) => {
                match self.clients.get(&connection).map(|(peer, _)| self.shared.read(&frame, peer))
                {
                    Some(Ok(incoming)) => self.take(Input::Request(connection, incoming, permit)),
                    _ => self.close(connection, "it sent something that is not a request"),
                }
            }
            (Input::Request(connection, incoming, permit), Role::Leading(lead, _)) => {
                self.permits.push(permit);
                lead.board.request(connection, incoming);
            }
            (Input::Request(connection, ..), Role::Following(_)) => {
                self.close(connection, "another gateway took over")
            }
            (Input::Request(connection, incoming, _), Role::Down) => {
                let refusal = frame::refusal(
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
            (Packet::Tied(packet), _)
                if self.offer.as_ref().is_some_and(|tie| tie.expects(&packet)) =>
            {
                self.follow(packet)
            }
            (Packet::Tied(packet), Role::Leading(_, followers)) => {
                followers.take(packet, &self.shared).into_iter().for_each(|input| self.take(input))
            }
            (Packet::Tied(packet), Role::Following(tie)) => {
                for op in tie.take(packet) {
                    match op {
                        Op::Frame(number, frame) => self.send(Connection(number), frame),
                        Op::Close(number) | Op::Open(number, ..) => {
                            self.close(Connection(number), "the leading gateway closed it")
                        }
                    }
                }
            }
            (Packet::Lead { name, term }, _) => self.offer_to_follow(name, term),
            (Packet::Tied(_), _) => {}
        }
    }

    fn send(&self, connection: Connection, frame: String) {
        if let Some((_, outbox)) = self.clients.get(&connection) {
            outbox.send(frame);
        }
    }

    fn close(&mut self, connection: Connection, cause: &str) {
        if self.clients.remove(&connection).is_some() {
            tracing::info!(connection = connection.0, cause, "disconnected");
            match &mut self.role {
                Role::Leading(lead, _) => lead.board.disconnected(connection),
                Role::Following(tie) => tie.push(Op::Close(connection.0), None),
                Role::Listening(_) | Role::Down => {}
            }
        }
    }

    /// Closes connections whose key no longer counts, and looks after the desk.
    fn tend(&mut self) {
        let keys = self.shared.keys();
        let untrusted = self
            .clients
            .iter()
            .filter(|(_, (peer, _))| !peer.is_trusted(keys.agents.as_deref(), &keys.owners));
        for connection in untrusted.map(|(connection, _)| *connection).collect::<Vec<_>>() {
            self.close(connection, "its key is no longer in force");
        }
        self.keep_role().unwrap_or_else(|error| self.go_down(&error));
        self.tended = Instant::now();
    }

    fn round(&mut self) {
        self.try_round().unwrap_or_else(|error| self.go_down(&error));
    }

    fn try_round(&mut self) -> Result<(), Error> {
        if let Role::Leading(lead, _) = &mut self.role {
            lead.commit(&self.shared, &self.cipher)?;
            lock(&self.shared.stats).census = lead.board.census();
            lead.board
                .frames()
                .into_iter()
                .for_each(|(connection, frame)| self.send(connection, frame));
        }
        let Some(relay) = &mut self.relay else { return Ok(()) };
        self.offer.iter_mut().try_for_each(|tie| tie.flush(relay))?;
        match &mut self.role {
            Role::Leading(_, followers) => followers.flush(relay),
            Role::Following(tie) => tie.flush(relay),
            Role::Listening(_) | Role::Down => Ok(()),
        }
    }
}
