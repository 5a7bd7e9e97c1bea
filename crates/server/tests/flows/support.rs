//! A gateway whose clock moves only when told to.
//!
//! `ann`, `bob` and `cat` may message each other, and `ann` may spawn `bob` and `cat`. `outsider`
//! has a key and no rights.

mod expect;
mod keys;
mod puppet;
mod raw;
mod relay;
mod store;
mod wire;

pub(crate) use std::time::Duration;
use std::{
    fs,
    path::PathBuf,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Instant,
};

pub(crate) use expect::*;
pub(crate) use handseal::flow::{Answer, Client, Message, Run, Status, Step, Task};
use handseal::{
    Clock, Draft, Home, HomeOptions, ManualClock, Request, SigningKey, Timestamp,
    flow::{Gateway, Gauges},
};
pub(crate) use keys::key;
use keys::seed;
pub(crate) use puppet::{Puppet, Turn};
pub(crate) use raw::Raw;
pub(crate) use relay::Relay;
pub(crate) use serde_json::{Value, json};
pub(crate) use store::Fault;
use store::Flaky;
use tempfile::TempDir;
pub(crate) use wire::Wire;
use wire::{Route, Running};

const START: Timestamp = Timestamp(1_790_000_000_000);
const AGENTS: [&str; 4] = ["ann", "bob", "cat", "outsider"];

pub(crate) const STATE: &str = "state/gateway.jsonl";

pub(crate) const MODE: &str = "agents.messaging.signing.mode";
pub(crate) const TURNS: &str = "session.agentToAgent.maxPingPongTurns";

pub(crate) struct World {
    pub(crate) home: Home,
    pub(crate) store: Flaky,
    running: Running,
    route: Route,
    clock: Arc<ManualClock>,
    folder: TempDir,
}

impl World {
    pub(crate) fn new(wire: Wire) -> Self {
        Self::with(wire, &[])
    }

    /// With these config keys set.
    pub(crate) fn with(wire: Wire, settings: &[(&str, Value)]) -> Self {
        let mut config = json!({
            "agents": { "list": AGENTS.map(|id| json!({ "id": id })) },
            "tools": { "agentToAgent": { "enabled": true, "allow": AGENTS[..3] } },
        });
        config["agents"]["list"][0]["subagents"] = json!({ "allowAgents": ["bob", "cat"] });
        for (path, value) in settings {
            *path.split('.').fold(&mut config, |section, key| &mut section[key]) = value.clone();
        }
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("handseal.json"), config.to_string()).unwrap();
        let keys = folder.path().join("secrets/agent-keys");
        fs::create_dir_all(&keys).unwrap();
        for agent in AGENTS {
            let file = SigningKey::file_for_seed(&seed(agent), START);
            fs::write(keys.join(format!("{agent}.json")), &*file).unwrap();
        }
        let (clock, store) = (Arc::new(ManualClock::new(START)), Flaky::new(folder.path()));
        let home = options(&folder, &clock, &store).init(AGENTS, None).unwrap();
        let running = Running::start(wire, &home);
        Self { route: Route::to(&running), home, store, running, clock, folder }
    }

    pub(crate) fn gateway(&self) -> &Gateway {
        &self.running.gateway
    }

    /// Stops the gateway, calls `meanwhile`, and starts another on the same folder.
    pub(crate) fn restart_after(&mut self, meanwhile: impl FnOnce(&Self)) {
        self.gateway().stop(Duration::ZERO);
        meanwhile(self);
        let home = options(&self.folder, &self.clock, &self.store).open().unwrap();
        let next = Running::start(self.running.wire, &home);
        self.route.switch(&next);
        self.running = next;
    }

    pub(crate) fn restart(&mut self) {
        self.restart_after(|_| {});
    }

    /// Restarts from the state as it is now, which is all that a killed gateway leaves.
    pub(crate) fn crash(&mut self) {
        let state = fs::read(self.path(STATE)).unwrap();
        let torn = [&state[..], br#"{"v":1,"changes":{"tick"#].concat();
        self.restart_after(|world| fs::write(world.path(STATE), torn).unwrap());
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// Moves the clock, and lets the gateway act on it.
    pub(crate) fn pass(&self, seconds: u64) {
        self.clock.advance(Duration::from_secs(seconds));
        self.gateway().wait_until_idle();
    }

    /// Sets the clock this far off, with no time passing.
    pub(crate) fn jump(&self, seconds: i64) {
        self.clock.set(Timestamp(self.now().0.saturating_add_signed(seconds * 1000)));
        self.gateway().wait_until_idle();
    }

    /// A client of an agent or a session. It receives nothing.
    pub(crate) fn client(&self, name: &str) -> Client {
        Client::new(self.home.agent(name).unwrap(), self.route.clone())
    }

    /// A way to the gateway on which a test can change what a client is told.
    pub(crate) fn relay(&self) -> Relay {
        Relay::new(self.route.clone())
    }

    /// A home elsewhere that pins the same owner, and holds this agent's key and today's registry.
    pub(crate) fn far_home(&self, agent: &str) -> (TempDir, Home) {
        let (folder, key) =
            (tempfile::tempdir().unwrap(), format!("secrets/agent-keys/{agent}.json"));
        for file in ["handseal.json", "policy/owners.json", "identity/agent-keys.json", &key] {
            fs::create_dir_all(folder.path().join(file).parent().unwrap()).unwrap();
            fs::copy(self.path(file), folder.path().join(file)).unwrap();
        }
        let home = Home::at(folder.path()).clock(self.clock.clone()).open().unwrap();
        (folder, home)
    }

    pub(crate) fn operator(&self) -> Client {
        Client::operator(self.home.clone(), self.route.clone())
    }

    /// An agent whose runs the test does by hand.
    pub(crate) fn puppet(&self, name: &str) -> Puppet {
        Puppet::serve(&self.client(name), false)
    }

    /// A connection that only sends, and sends whatever it is told to.
    pub(crate) fn raw(&self, name: &str) -> Raw {
        Raw::connect(&self.route, name, false)
    }

    /// The same, but it also takes runs.
    pub(crate) fn raw_worker(&self, name: &str) -> Raw {
        Raw::connect(&self.route, name, true)
    }

    /// A signed message that no sender's check has seen.
    pub(crate) fn signed(&self, from: &str, to: &str, text: &str) -> Request {
        self.signed_at(from, to, text, self.now())
    }

    pub(crate) fn signed_at(&self, from: &str, to: &str, text: &str, at: Timestamp) -> Request {
        let [from, to] = [from, to].map(|name| self.home.session(name).unwrap());
        let key = key(from.agent().as_str());
        Draft::new(to, text).into_reply(from, &self.home.config().settings).sign(&key, at).unwrap()
    }

    pub(crate) fn unsigned(&self, to: &str, text: &str) -> Request {
        Draft::new(self.home.session(to).unwrap(), text).unsigned()
    }

    pub(crate) fn gauges(&self) -> Gauges {
        self.gateway().wait_until_idle();
        self.gateway().stats().gauges
    }

    #[track_caller]
    pub(crate) fn until(&self, holds: impl Fn(Gauges) -> bool) {
        let began = Instant::now();
        while !holds(self.gauges()) {
            assert!(began.elapsed() < PATIENCE, "still {:?}", self.gauges());
            thread::park_timeout(Duration::from_millis(1));
        }
    }

    /// Waits until just these runs are going and announces are held, and nothing is awaited.
    #[track_caller]
    pub(crate) fn rests_at(&self, running: usize, announces: usize) {
        self.until(|now| (now.running, now.announces, now.pending) == (running, announces, 0));
    }

    #[track_caller]
    pub(crate) fn rests(&self) {
        self.rests_at(0, 0);
        assert_eq!(self.gauges().queued, 0);
    }

    pub(crate) fn records(&self, action: &str) -> Vec<Value> {
        let log = self.home.store().snapshot().unwrap();
        let all = log.read(0).map(|line| serde_json::from_slice(&line.unwrap().bytes).unwrap());
        all.filter(|record: &Value| record["action"] == action).collect()
    }

    pub(crate) fn decisions(&self) -> Vec<Value> {
        self.records("agent.message.verify")
    }

    /// Each decision, as `<sender> <step> <outcome or first reason>`.
    pub(crate) fn hops(&self) -> Vec<String> {
        let hop = |record: &Value| {
            let detail = &record["detail"];
            let reason = detail["reasons"][0].as_str().and_then(|text| text.split(':').next());
            let [sender, step] = [&record["identity"], &detail["step"]].map(text);
            format!("{sender} {step} {}", reason.unwrap_or(text(&record["outcome"])))
        };
        self.decisions().iter().map(hop).collect()
    }

    /// How many of the gateway's records of this action have these words.
    pub(crate) fn notes(&self, action: &str, words: &str) -> usize {
        let says = |record: &&Value| text(&record["detail"]["message"]).contains(words);
        self.records(action).iter().filter(says).count()
    }
}

/// Whatever a test did, its log verifies.
impl Drop for World {
    fn drop(&mut self) {
        self.gateway().stop(Duration::ZERO);
        if !thread::panicking() {
            let report = self.home.verify().unwrap();
            assert_ne!(report.severity(), Some(handseal::Severity::Fail), "{report:?}");
        }
    }
}

fn options(folder: &TempDir, clock: &Arc<ManualClock>, store: &Flaky) -> HomeOptions {
    let secrets = folder.path().join("secrets");
    Home::at(folder.path()).secrets(secrets).clock(clock.clone()).store(store.clone())
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("-")
}

pub(crate) fn keyed(to: &str, text: &str, key: &str) -> Message {
    Message { idempotency_key: Some(key.into()), ..Message::new(to, text) }
}

/// Sends without waiting for a reply.
pub(crate) fn post(client: &Client, to: &str, text: &str) -> Answer {
    client.send_with(Message { timeout: Duration::ZERO, ..Message::new(to, text) }).unwrap()
}

/// Sends and waits, on another thread.
pub(crate) fn ask(client: &Client, message: Message) -> Asked {
    let client = client.clone();
    Asked(thread::spawn(move || client.send_with(message).unwrap()))
}

pub(crate) struct Asked(JoinHandle<Answer>);

impl Asked {
    pub(crate) fn answer(self) -> Answer {
        let began = Instant::now();
        while !self.0.is_finished() {
            assert!(began.elapsed() < PATIENCE, "no answer came");
            thread::park_timeout(Duration::from_millis(1));
        }
        self.0.join().unwrap()
    }
}
