//! What a gateway's threads have in common, and what they tell its event loop.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use handseal_core::{AgentId, lock};
use handseal_gateway::{
    Settings,
    flow::{
        Connection,
        protocol::{
            handshake::Peer,
            incoming::{Incoming, NotAFrame},
        },
    },
};
use handseal_handoff::HandoffId;
use handseal_identity::Nonce;
use handseal_ledger::{Checker, KeysInForce};

use super::{packet::Packet, stats::Stats};
use crate::{Error, KeyFiles, Sink};

/// How often an idle gateway looks at the keys in force. A busy one does so in every round.
pub(super) const REFRESH: Duration = Duration::from_millis(200);
/// How long a client with an unknown key waits for a second look at the log.
const SECOND_LOOK: Duration = Duration::from_millis(50);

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
    /// The answer to a call that needed only the log.
    Response(Connection, String),
    /// This requester's cancel of this handoff is in the log.
    Cancelled(AgentId, HandoffId),
    Disconnected(Connection),
    Relayed(Packet),
    WaitUntilIdle(mpsc::Sender<()>),
    Stop(Duration),
}

/// What the event loop's thread and the connections' threads both see.
pub(super) struct Shared {
    pub(super) id: Nonce,
    pub(super) checker: Checker,
    pub(super) key_files: Option<Box<dyn KeyFiles>>,
    /// Held while an owner's keys are judged and taken in.
    pub(super) taking_keys: Mutex<()>,
    pub(super) inputs: mpsc::Sender<Input>,
    pub(super) stats: Mutex<Stats>,
    /// Why the gateway's own state cannot be kept, if it cannot.
    pub(super) outage: Mutex<Option<String>>,
    /// When the event loop last began a round. It does so every [`REFRESH`], even when idle.
    pub(super) last_round: Mutex<Instant>,
    /// Whether frames go on to another gateway, and so are not read here.
    pub(super) relays: AtomicBool,
    keys: Mutex<CachedKeys>,
    connections: AtomicU64,
}

/// The checker's keys in force as of a moment ago, so that no frame has to look at their files.
#[derive(Clone)]
pub(super) struct CachedKeys {
    pub(super) in_force: Arc<KeysInForce>,
    /// Why the log could not be asked, if it could not.
    pub(super) problem: Option<String>,
    asked: Instant,
    taken: Instant,
}

impl Shared {
    pub(super) fn new(
        checker: Checker,
        key_files: Option<Box<dyn KeyFiles>>,
        inputs: mpsc::Sender<Input>,
    ) -> Result<Self, Error> {
        let (stats, outage, relays, connections, taking_keys) = Default::default();
        let (id, keys) = (Nonce::random()?, CachedKeys::ask(&checker).into());
        let last_round = Instant::now().into();
        Ok(Self {
            id,
            checker,
            key_files,
            taking_keys,
            inputs,
            stats,
            outage,
            last_round,
            relays,
            keys,
            connections,
        })
    }

    pub(super) fn next_connection(&self) -> Connection {
        Connection(self.connections.fetch_add(1, Ordering::Relaxed))
    }

    /// Reads a client's frame, and does the arithmetic of its signature.
    pub(super) fn read(
        &self,
        frame: &str,
        peer: &Peer,
        settings: &Arc<Settings>,
    ) -> Result<Incoming, NotAFrame> {
        Incoming::read(frame, peer, settings, self.last_keys().in_force.keyring.as_deref().ok())
    }

    pub(super) fn last_keys(&self) -> CachedKeys {
        lock(&self.keys).clone()
    }

    /// Asks the log again if the key files have changed or the last answer is old. A stranger who
    /// keeps connecting therefore costs the store next to nothing.
    pub(super) fn keys(&self) -> Arc<KeysInForce> {
        let mut keys = self.last_keys();
        if keys.taken.elapsed() >= REFRESH
            || !Arc::ptr_eq(&keys.in_force, &self.checker.keys_in_force())
        {
            keys = CachedKeys::ask(&self.checker);
            *lock(&self.keys) = keys.clone();
        }
        keys.in_force
    }

    /// Asks the log if the peer's key is not known here. The gateway that let it in may have read
    /// further, and the peer would be cut off for a key that is only new.
    pub(super) fn learn_key_of(&self, peer: &Peer) {
        let keys = self.last_keys().in_force;
        if !peer.is_trusted(keys.keyring.as_deref().ok(), &keys.owners) {
            let keys = CachedKeys::ask(&self.checker);
            *lock(&self.keys) = keys;
        }
    }

    /// The keys with every change that other machines had logged before this call. `None` if there
    /// can be no such change, or the log cannot be asked.
    pub(super) fn latest_keys(&self) -> Option<Arc<KeysInForce>> {
        let last = self.last_keys();
        // A partner's keys are in the log alone, wherever that is.
        let may_be_logged = self.checker.store().is_shared() || last.in_force.org().is_some();
        if !may_be_logged || last.problem.is_some() {
            return None;
        }
        let called = Instant::now();
        // Those who wait share an answer, so strangers cannot keep the store busy.
        thread::sleep(SECOND_LOOK);
        let mut keys = self.last_keys();
        if keys.asked < called {
            keys = CachedKeys::ask(&self.checker);
            *lock(&self.keys) = keys.clone();
        }
        Some(keys.in_force)
    }
}

impl CachedKeys {
    fn ask(checker: &Checker) -> Self {
        let asked = Instant::now();
        let problem = checker.sync_keys().err().map(|error| error.to_string());
        Self { in_force: checker.keys_in_force(), problem, asked, taken: Instant::now() }
    }
}
