//! The thread that drives the board. All that arrives during one commit shares the next.

use std::{
    collections::HashMap,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use handseal_gateway::{
    Reasons,
    flow::{Board, Census, Connection, Incoming, Peer, frame},
};

use super::{
    Sink,
    cipher::Cipher,
    gateway::{REFRESH, Shared},
};
use crate::{Error, lock, store::Desk};

const MAX_ROUND: usize = 1024;

pub(super) enum Input {
    Connected { connection: Connection, peer: Peer, outbox: Box<dyn Sink>, hello: String },
    Request(Connection, Incoming, Box<dyn Send>),
    Disconnected(Connection),
    Settle(mpsc::Sender<()>),
    Stop(Duration),
}

pub(super) struct Hub {
    shared: Arc<Shared>,
    cipher: Cipher,
    clients: HashMap<Connection, (Peer, Box<dyn Sink>)>,
    /// `None` while the state cannot be kept. Every request is then refused.
    lead: Option<Lead>,
    tended: Instant,
    stop_at: Option<Instant>,
}

struct Lead {
    board: Board,
    desk: Box<dyn Desk>,
}

impl Hub {
    pub(super) fn new(shared: Arc<Shared>) -> Result<Self, Error> {
        let cipher = Cipher::new(shared.checker.ledger().begin()?.chain_key());
        let mut hub = Self {
            shared,
            cipher,
            clients: HashMap::new(),
            lead: None,
            tended: Instant::now(),
            stop_at: None,
        };
        hub.take_lead()?;
        Ok(hub)
    }

    pub(super) fn run(mut self, inputs: &mpsc::Receiver<Input>) {
        while !self.is_done() {
            let first = inputs.recv_timeout(self.idle_time()).ok();
            // The clock is read after these, so that none is judged by a time before it was sent.
            let batch: Vec<_> =
                first.into_iter().chain(inputs.try_iter()).take(MAX_ROUND).collect();
            let source = &self.shared.checker.ledger().source;
            if let Some(lead) = &mut self.lead {
                lead.board.advance(source.clock().now(), source.settings());
            }
            let (mut permits, mut settling) = (Vec::new(), Vec::new());
            for input in batch {
                self.take(input, &mut permits, &mut settling);
            }
            if self.tended.elapsed() >= REFRESH || !settling.is_empty() {
                self.tend();
            }
            self.round();
            while !settling.is_empty() && self.has_effects() {
                self.round();
            }
        }
        self.lead.iter_mut().for_each(|lead| lead.board.stop());
        self.round();
        *lock(&self.shared.outage) = Some("the gateway has stopped".into());
    }

    fn is_done(&self) -> bool {
        let is_idle = |lead: &Lead| lead.board.census().running + lead.board.census().pending == 0;
        self.stop_at.is_some_and(|deadline| {
            Instant::now() >= deadline || self.lead.as_ref().is_none_or(is_idle)
        })
    }

    fn has_effects(&self) -> bool {
        self.lead.as_ref().is_some_and(|lead| lead.board.has_effects())
    }

    fn idle_time(&self) -> Duration {
        let now = self.shared.checker.ledger().source.clock().now();
        let timer = self
            .lead
            .as_ref()
            .and_then(|lead| lead.board.next_timer())
            .map(|due| due.max(now).distance(now));
        if self.has_effects() { Duration::ZERO } else { timer.unwrap_or(REFRESH).min(REFRESH) }
    }

    fn take(
        &mut self,
        input: Input,
        permits: &mut Vec<Box<dyn Send>>,
        settling: &mut Vec<mpsc::Sender<()>>,
    ) {
        match input {
            Input::Connected { connection, peer, outbox, hello } => {
                let role = peer.role();
                tracing::info!(
                    connection = connection.0,
                    agent = role.agent_id.as_ref().map(|id| id.as_str()),
                    receive = role.receive,
                    "connected"
                );
                outbox.send(hello);
                self.lead
                    .iter_mut()
                    .for_each(|lead| lead.board.connected(connection, peer.clone()));
                self.clients.insert(connection, (peer, outbox));
            }
            Input::Request(connection, incoming, permit) => {
                permits.push(permit);
                match (&mut self.lead, self.clients.get(&connection)) {
                    (Some(lead), _) => lead.board.request(connection, incoming),
                    (None, Some((_, outbox))) => {
                        outbox.send(frame::refusal(
                            incoming.id(),
                            "unavailable",
                            lock(&self.shared.outage).clone().unwrap_or_default(),
                        ));
                    }
                    (None, None) => {}
                }
            }
            Input::Disconnected(connection) => self.close(connection, "it ended"),
            Input::Settle(done) => settling.push(done),
            Input::Stop(grace) => {
                self.stop_at = Some(Instant::now() + grace);
                self.lead.iter_mut().for_each(|lead| lead.board.wind_down());
            }
        }
    }

    fn close(&mut self, connection: Connection, cause: &str) {
        if self.clients.remove(&connection).is_some() {
            tracing::info!(connection = connection.0, cause, "disconnected");
            self.lead.iter_mut().for_each(|lead| lead.board.disconnected(connection));
        }
    }

    /// Closes connections whose key no longer counts, and looks after the desk.
    fn tend(&mut self) {
        self.tended = Instant::now();
        let keys = self.shared.keys();
        let untrusted = self
            .clients
            .iter()
            .filter(|(_, (peer, _))| !peer.is_trusted(keys.agents.as_deref(), &keys.owners));
        for connection in untrusted.map(|(connection, _)| *connection).collect::<Vec<_>>() {
            self.close(connection, "its key is no longer in force");
        }
        let kept = match &mut self.lead {
            Some(lead) => lead.desk.check().map_err(Error::from),
            None => self.take_lead(),
        };
        kept.unwrap_or_else(|error| self.lose_lead(&error));
    }

    fn take_lead(&mut self) -> Result<(), Error> {
        let ledger = self.shared.checker.ledger();
        let mut desk = ledger.store.desk()?.ok_or(Error::GatewayRunning)?;
        let stored = desk.load()?.into_iter().filter_map(|(name, sealed)| {
            let opened = self.cipher.open(&name, sealed);
            if opened.is_none() {
                tracing::warn!("{name:?} in the gateway's state was not written under this chain key, and is ignored");
            }
            Some((name, opened?))
        });
        let mut board = Board::new(ledger.source.settings(), ledger.source.clock().now(), stored);
        self.clients
            .iter()
            .for_each(|(connection, (peer, _))| board.connected(*connection, peer.clone()));
        self.lead = Some(Lead { board, desk });
        *lock(&self.shared.outage) = None;
        Ok(())
    }

    /// What the board knows beyond its desk must not get out, so this is treated as a crash.
    fn lose_lead(&mut self, error: &Error) {
        if self.lead.take().is_some() {
            tracing::warn!(
                "the gateway's state cannot be kept, so it refuses messages until it can: {error}"
            );
            self.clients.clear();
            lock(&self.shared.stats).census = Census::default();
        }
        *lock(&self.shared.outage) = Some(error.to_string());
    }

    fn round(&mut self) {
        let Some(lead) = &mut self.lead else { return };
        match lead.commit(&self.shared, &self.cipher) {
            Ok(()) => {
                lock(&self.shared.stats).census = lead.board.census();
                for (connection, frame) in lead.board.frames() {
                    if let Some((_, outbox)) = self.clients.get(&connection) {
                        outbox.send(frame);
                    }
                }
            }
            Err(error) => self.lose_lead(&error),
        }
    }
}

impl Lead {
    /// Logs what the board has decided, and then stores what it must remember.
    fn commit(&mut self, shared: &Shared, cipher: &Cipher) -> Result<(), Error> {
        let effects = self.board.effects();
        let ((checked, checks), (noted, notes)): ((Vec<_>, Vec<_>), (Vec<_>, Vec<_>)) =
            (effects.checks.into_iter().unzip(), effects.notes.into_iter().unzip());
        let (verdicts, logged) = shared.checker.conclude_with_notes(checks, &notes);
        for (job, verdict) in checked.into_iter().zip(verdicts) {
            lock(&shared.stats).count(&verdict);
            if !verdict.reasons().is_empty() {
                let sender = verdict.claimed_sender().map(|id| id.as_str());
                tracing::info!(decision = %verdict.decision(), sender, reasons = %Reasons(verdict.reasons()), "a message failed a check");
            }
            self.board.checked(job, verdict);
        }
        noted.into_iter().flatten().for_each(|job| self.board.noted(job, logged));

        let seal = |(name, value): (String, Option<Vec<u8>>)| {
            Ok((name.clone(), value.map(|value| cipher.seal(&name, value)).transpose()?))
        };
        let changes =
            self.board.changes().into_iter().map(seal).collect::<Result<Vec<_>, Error>>()?;
        if changes.is_empty() { Ok(()) } else { Ok(self.desk.write(&changes)?) }
    }
}
