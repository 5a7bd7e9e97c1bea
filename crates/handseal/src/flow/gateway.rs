use std::{
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
        mpsc,
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use handseal_gateway::flow::{Connection, Incoming, NotAFrame, Peer};
use handseal_identity::{Keyring, Nonce, Owners};

use super::{
    Link, Sink, Stats, Transport,
    hub::{Hub, Input},
};
use crate::{Checker, Error, Home, lock, source::Trust};

const IN_PROCESS: &str = "in-process";

/// How often the keys in force are looked at again, and so how soon a revocation bites.
pub(super) const REFRESH: Duration = Duration::from_millis(200);

/// A running gateway. Clones share it, and it stops when the last one is dropped.
#[derive(Clone)]
pub struct Gateway(Arc<Running>);

struct Running {
    shared: Arc<Shared>,
    hub: Mutex<Option<JoinHandle<()>>>,
}

/// What the hub's thread and the connections' threads both see.
pub(super) struct Shared {
    pub(super) id: Nonce,
    pub(super) checker: Checker,
    pub(super) inputs: mpsc::Sender<Input>,
    pub(super) stats: Mutex<Stats>,
    /// Why the gateway's own state cannot be kept, if it cannot.
    pub(super) outage: Mutex<Option<String>>,
    /// Whether frames go on to another gateway, and so are not read here.
    pub(super) relays: AtomicBool,
    keys: Mutex<Arc<InForce>>,
    connections: AtomicU64,
}

/// Whose keys count, as of a moment ago.
pub(super) struct InForce {
    pub(super) agents: Option<Arc<Keyring>>,
    pub(super) owners: Arc<Owners>,
    /// Why the log could not be asked, if it could not.
    problem: Option<String>,
    from: Arc<Trust>,
    taken: Instant,
}

impl Gateway {
    /// Starts a gateway on a home's keys, config and store, in a thread of its own.
    ///
    /// Fails if the store cannot be written, or if it is a folder that another gateway is using.
    pub fn start(home: &Home) -> Result<Self, Error> {
        Self::with_checker(home.checker()?)
    }

    /// The same for a host that has no home.
    pub fn with_checker(checker: Checker) -> Result<Self, Error> {
        let (inputs, received) = mpsc::channel();
        let keys = Mutex::new(InForce::ask(&checker, None));
        let shared = Arc::new(Shared {
            id: Nonce::random()?,
            checker,
            inputs,
            stats: Mutex::default(),
            outage: Mutex::default(),
            keys,
            relays: false.into(),
            connections: 0.into(),
        });
        let hub = Hub::new(shared.clone())?;
        let hub = thread::Builder::new()
            .name("handseal-gateway".into())
            .spawn(move || hub.run(&received))
            .map_err(Error::Thread)?;
        Ok(Self(Arc::new(Running { shared, hub: Mutex::new(Some(hub)) })))
    }

    /// Takes a new connection, and sends it a challenge through `outbox`.
    ///
    /// `is_own_host` says whether a name that a client dialled is this gateway's.
    pub fn accept(
        &self,
        outbox: Box<dyn Sink>,
        is_own_host: impl Fn(&str) -> bool + Send + 'static,
    ) -> Result<Link, Error> {
        Link::new(self.0.shared.clone(), outbox, Box::new(is_own_host))
    }

    /// The most bytes in one frame, under the settings now in force.
    pub fn max_frame_bytes(&self) -> usize {
        self.0.shared.checker.ledger().source.settings().max_frame_bytes()
    }

    /// `Err` with the cause while messages cannot be logged or kept.
    pub fn health(&self) -> Result<(), String> {
        let shared = &self.0.shared;
        let outage = lock(&shared.outage).clone();
        outage
            .or_else(|| shared.last_keys().problem.clone())
            .or_else(|| shared.checker.recent_failure())
            .map_or(Ok(()), Err)
    }

    /// Its counters.
    pub fn stats(&self) -> Stats {
        lock(&self.0.shared.stats).clone()
    }

    /// Returns once the gateway has read its clock and dealt with all that it had been sent.
    pub fn settle(&self) {
        let (done, settled) = mpsc::channel();
        let _ = self.0.shared.inputs.send(Input::Settle(done));
        let _ = settled.recv();
    }

    /// Takes no more messages, gives runs up to `grace` to end, tells whoever still waits, and
    /// closes every connection.
    pub fn stop(&self, grace: Duration) {
        self.0.stop(grace);
    }
}

impl Running {
    fn stop(&self, grace: Duration) {
        let _ = self.shared.inputs.send(Input::Stop(grace));
        if let Some(hub) = lock(&self.hub).take() {
            let _ = hub.join();
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop(Duration::ZERO);
    }
}

impl Shared {
    pub(super) fn next_connection(&self) -> Connection {
        Connection(self.connections.fetch_add(1, Ordering::Relaxed))
    }

    /// Reads a client's frame, and does the arithmetic of its signature.
    pub(super) fn read(&self, frame: &str, peer: &Peer) -> Result<Incoming, NotAFrame> {
        Incoming::read(
            frame,
            peer,
            &self.checker.ledger().source.settings(),
            self.last_keys().agents.as_deref(),
        )
    }

    pub(super) fn last_keys(&self) -> Arc<InForce> {
        lock(&self.keys).clone()
    }

    /// Asks the log again if the key files have changed or the last answer is old. A stranger who
    /// keeps connecting therefore costs the store next to nothing.
    pub(super) fn keys(&self) -> Arc<InForce> {
        let last = self.last_keys();
        // With no answer yet, a sound key would be turned away as unknown.
        let has_answer = last.agents.is_some() || last.problem.is_none();
        if has_answer
            && last.taken.elapsed() < REFRESH
            && Arc::ptr_eq(&last.from, &self.checker.ledger().source.trust())
        {
            return last;
        }
        let now = InForce::ask(&self.checker, Some(&last));
        *lock(&self.keys) = now.clone();
        now
    }
}

impl InForce {
    fn ask(checker: &Checker, last: Option<&Self>) -> Arc<Self> {
        let (ledger, from) = (checker.ledger(), checker.ledger().source.trust());
        if ledger.store.is_shared() {
            // Whatever is wrong is found again under the lock.
            let _ = ledger.read_ahead(|_, _| Ok(()));
        }
        let asked = ledger.begin().and_then(|writer| {
            let writer = writer.commit()?;
            Ok((writer.keys_in_force().ok(), writer.in_force().owners.clone()))
        });
        let problem = asked.as_ref().err().map(Error::to_string);
        let (agents, owners) = asked.unwrap_or_else(|_| {
            // What the log last said of the owners holds until their file changes.
            let unchanged = last.filter(|last| last.from.owners == from.owners);
            let pinned = || Arc::new(from.owners.clone().unwrap_or_default());
            let owners = unchanged.map_or_else(pinned, |last| last.owners.clone());
            (last.and_then(|last| last.agents.clone()), owners)
        });
        Arc::new(Self { agents, owners, problem, from, taken: Instant::now() })
    }
}

impl Transport for Gateway {
    fn host(&self) -> &str {
        IN_PROCESS
    }

    fn open(&self, inbox: Box<dyn Sink>) -> io::Result<Box<dyn Sink>> {
        let link = self.accept(inbox, |host| host == IN_PROCESS).map_err(io::Error::other)?;
        Ok(Box::new(InProcess(Mutex::new(Some(link)))))
    }
}

struct InProcess(Mutex<Option<Link>>);

impl Sink for InProcess {
    fn send(&self, frame: String) {
        lock(&self.0).take_if(|link| link.submit(&frame, ()).is_err());
    }
}
