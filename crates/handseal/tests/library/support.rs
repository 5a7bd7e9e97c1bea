//! A home whose clock and keys are known, and the means to tamper with its log.

pub(crate) mod forger;
pub(crate) mod orgs;
mod stored;
pub(crate) mod tapped;
pub(crate) mod witness;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use handseal::{
    AgentId, Caller, ChainKey, Checker, Clock, Draft, Home, HomeOptions, ManualClock, Reason,
    Report, Request, SigningKey, Timestamp, Verdict, store::Store,
};
use handseal_identity::sha256;
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) const START: Timestamp = Timestamp(1_790_000_000_000);
pub(crate) const AGENTS: [&str; 3] = ["main", "ops", "qa"];

pub(crate) const CONFIG: &str = "handseal.json";
pub(crate) const LOG: &str = "chain/0000000000000000.jsonl";
pub(crate) const NONCES: &str = "identity/agent-message-nonces.jsonl";
pub(crate) const REGISTRY: &str = "identity/agent-keys.json";
pub(crate) const STATEMENTS: &str = "identity/statements.json";
pub(crate) const WATERMARK: [&str; 2] = ["identity/watermark.json", "identity/watermark-latest"];
pub(crate) const CHECKPOINT: &str = "chain/checkpoint";
pub(crate) const LOG_KEY: &str = "secrets/log-key.json";
pub(crate) const CHAIN_KEY: &str = "secrets/audit-chain.key";
pub(crate) const OWNER_KEY: &str = "secrets/policy-owner.json";

pub(crate) fn seed(name: &str) -> [u8; 32] {
    sha256(format!("fixture key {name}").as_bytes()).0
}

pub(crate) fn key(name: &str) -> SigningKey {
    SigningKey::from_seed(&seed(name))
}

pub(crate) fn id(name: &str) -> AgentId {
    name.parse().unwrap()
}

pub(crate) type Damage = fn(&Site);

/// A folder and a clock that moves only when told to.
pub(crate) struct Site {
    folder: TempDir,
    pub(crate) clock: Arc<ManualClock>,
}

impl Site {
    pub(crate) fn empty() -> Self {
        Self::by(&Arc::new(ManualClock::new(START)))
    }

    pub(crate) fn by(clock: &Arc<ManualClock>) -> Self {
        Self { folder: tempfile::tempdir().unwrap(), clock: clock.clone() }
    }

    /// A home of [`AGENTS`], with fixture keys, in enforce mode.
    pub(crate) fn new() -> (Self, Home) {
        let site = Self::empty();
        site.write_key(OWNER_KEY, "owner");
        site.write(CHAIN_KEY, &*ChainKey::file_for(&seed("chain")));
        for agent in AGENTS {
            site.write_key(&format!("secrets/agent-keys/{agent}.json"), agent);
        }
        let home = site.options().init(AGENTS, None).unwrap();
        (site, home)
    }

    pub(crate) fn options(&self) -> HomeOptions {
        Home::at(self.folder.path()).secrets(self.path("secrets")).clock(self.clock.clone())
    }

    /// A home of [`AGENTS`] whose log is in `store`, and a way to open it as a new process would.
    pub(crate) fn on<S: Store + Clone + 'static>(
        store: &S,
    ) -> (Self, impl Fn(&Self) -> Home + use<S>) {
        let store = store.clone();
        (Self::new().0, move |site: &Self| site.options().store(store.clone()).open().unwrap())
    }

    /// The home as a new process would find it.
    pub(crate) fn restart(&self) -> Home {
        self.options().open().unwrap()
    }

    pub(crate) fn path(&self, file: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(file)
    }

    pub(crate) fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    pub(crate) fn write(&self, file: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), bytes).unwrap();
    }

    pub(crate) fn write_key(&self, file: &str, name: &str) {
        self.write(file, &*SigningKey::file_for_seed(&seed(name), START));
    }

    pub(crate) fn remove(&self, file: &str) {
        fs::remove_file(self.path(file)).unwrap();
    }

    pub(crate) fn edit_lines(&self, file: &str, edit: impl FnOnce(&mut Vec<String>)) {
        let mut lines = self.read(file).lines().map(|line| format!("{line}\n")).collect();
        edit(&mut lines);
        self.write(file, lines.concat());
    }

    /// Sets `agents.messaging.signing`.
    pub(crate) fn configure(&self, signing: Value) {
        let mut config: Value = serde_json::from_str(&self.read(CONFIG)).unwrap();
        config["agents"]["messaging"]["signing"] = signing;
        self.write(CONFIG, config.to_string());
    }

    pub(crate) fn wait(&self, seconds: u64) {
        self.clock.advance(Duration::from_secs(seconds));
    }

    /// A message to `ops` that claims to be from `sender`, under the fixture key `key_name`.
    pub(crate) fn signed_with(&self, sender: &str, key_name: &str) -> Request {
        let policy = handseal::Policy::default().allow(["*"]);
        let settings = handseal::Settings { policy, ..Default::default() };
        let draft = Draft::new(settings.sessions.main_of(id("ops")), "hello");
        draft.review(id(sender), &settings).unwrap().sign(&key(key_name), self.clock.now()).unwrap()
    }
}

/// A new message from `main` to `ops`.
pub(crate) fn hello(home: &Home) -> Request {
    home.agent("main").unwrap().sign("ops", "hello").unwrap()
}

pub(crate) const TASK: &str = "Summarise the notes";

/// The [`AGENTS`], in their order.
pub(crate) fn agents(home: &Home) -> [handseal::Agent; 3] {
    AGENTS.map(|name| home.agent(name).unwrap())
}

/// A request for [`TASK`], with the id `name`.
pub(crate) fn opening(name: &str, to: &str) -> handseal::handoff::Opening {
    let mut opening = handseal::handoff::Opening::new(id(to), TASK);
    opening.id = Some(name.parse().unwrap());
    opening
}

pub(crate) fn codes(verdict: &Verdict) -> Vec<&'static str> {
    verdict.reasons().iter().map(Reason::code).collect()
}

#[track_caller]
pub(crate) fn assert_delivered(verdict: &Verdict) {
    let sound = verdict.is_verified() && verdict.reasons().is_empty();
    assert!(sound && verdict.delivery().is_some(), "{verdict:?}");
}

#[track_caller]
pub(crate) fn assert_rejected(verdict: &Verdict, code: &str) {
    assert!(codes(verdict) == [code] && verdict.delivery().is_none(), "not {code}: {verdict:?}");
}

/// Returns the number of envelopes that verified again.
#[track_caller]
pub(crate) fn assert_verifies(home: &Home) -> u64 {
    let report = home.verify().unwrap();
    assert!(report.is_clean(), "{report:?}");
    report.messages.messages_valid
}

/// Each finding's name and record.
pub(crate) fn findings(report: &Report) -> Vec<(&'static str, u64)> {
    report.findings().map(|finding| (finding.issue, finding.record)).collect()
}

pub(crate) fn records(store: &dyn Store) -> Vec<Value> {
    let log = store.snapshot().unwrap();
    log.read(0).map(|line| serde_json::from_slice(&line.unwrap().bytes).unwrap()).collect()
}

/// The records of decisions on messages.
pub(crate) fn decisions(store: &dyn Store) -> Vec<Value> {
    let actions = [json!("agent.message.verify"), json!("sibling.message.verify")];
    records(store).into_iter().filter(|record| actions.contains(&record["action"])).collect()
}

/// The verdicts on a stream, and how it ended.
pub(crate) fn stream(
    checker: &Checker,
    input: impl std::io::Read,
) -> (Vec<Verdict>, Result<(), handseal::StreamError>) {
    let mut verdicts = Vec::new();
    let end = checker.check_stream(Caller::Agent, input, |batch| {
        verdicts.extend_from_slice(batch);
        Ok(())
    });
    (verdicts, end)
}

/// Each finding's name.
pub(crate) fn issues(report: &Report) -> Vec<&'static str> {
    report.findings().map(|finding| finding.issue).collect()
}

/// Logs a handoff from `main` to `ops` in three records. Its result is `done`.
pub(crate) fn finish(home: &Home, name: &str) {
    let [main, ops, _] = agents(home);
    main.request_with(&opening(name, "ops")).unwrap();
    ops.ack(name, TASK).unwrap().result("done").unwrap();
}

/// Logs events that mean nothing.
pub(crate) fn pad(home: &Home, events: u64) {
    for _ in 0..events {
        home.append_event(handseal::AppEvent::new("padding"), &()).unwrap();
    }
}

/// An auditor who has one public key.
pub(crate) fn outsider<'a>(owner: handseal::PublicKey) -> handseal::Verifier<'a> {
    handseal::Verifier::new([owner].into_iter().collect(), START)
}

/// What that auditor makes of a new export.
pub(crate) fn exported(site: &Site, home: &Home, owner: handseal::PublicKey) -> Report {
    let folder = tempfile::tempdir_in(&site.folder).unwrap();
    home.export(folder.path()).unwrap();
    handseal::verify_path(outsider(owner), folder.path()).unwrap()
}
