//! Joined homes and their owners, around a gateway in this process.

use std::{
    fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    time::Duration,
};

use handseal::{
    Clock, Error, GatewayAddress, Home, HomeOptions, Joining, KeyState, ManualClock, Mode,
    OutsideSigner, SigningKey, Timestamp,
    flow::{Client, Gateway, Message, Run, Sink, Status, Transport},
};
use handseal_gateway::flow::protocol::{encode, handshake::Challenge, sync::Access};
use handseal_identity::Nonce;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Site, assert_delivered, assert_rejected, id, key};

const HOUR: Duration = Duration::from_secs(3600);

struct Team {
    folder: TempDir,
    clock: Arc<ManualClock>,
    owner: Home,
    keeper: Home,
    gateway: Gateway,
}

impl Team {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let clock = Arc::new(ManualClock::new(Timestamp(1_790_000_000_000)));
        let init = |name, owner| {
            Home::at(folder.path().join(name)).clock(clock.clone()).init([""; 0], owner).unwrap()
        };
        let owner = init("owner", None);
        let keeper = init("gateway", owner.local_owner().unwrap());
        let config = "{agents:{messaging:{signing:{mode:'enforce',maxAgeSeconds:200},\
            rules:[{from:'planner',to:'writer'}]}},session:{mainKey:'desk'}}";
        fs::write(folder.path().join("gateway/handseal.json"), config).unwrap();
        Self { gateway: Gateway::start(&keeper).unwrap(), folder, clock, owner, keeper }
    }

    fn options(&self, name: &str) -> HomeOptions {
        Home::at(self.folder.path().join(name)).clock(self.clock.clone())
    }

    fn open(&self, name: &str) -> Home {
        self.options(name).open().unwrap()
    }

    fn ask_to_join(&self, options: HomeOptions, name: &str) -> Joining {
        let address = GatewayAddress { url: "ws://localhost".into(), ca: None };
        options.join(address, self.owner.local_owner().unwrap().unwrap(), &id(name)).unwrap()
    }

    fn join(&self, name: &str) -> Home {
        self.join_in(self.options(name), name)
    }

    fn join_in(&self, options: HomeOptions, name: &str) -> Home {
        let joining = self.ask_to_join(options, name);
        assert!(joining.poll(&self.gateway).unwrap().is_none());
        self.change(&self.owner, |owner| owner.approve(joining.code(), false)).unwrap();
        joining.poll(&self.gateway).unwrap().unwrap()
    }

    fn change<T>(
        &self,
        at: &Home,
        change: impl FnOnce(&Home) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.clock.advance(Duration::from_secs(1));
        at.change_keys_at(&self.gateway, || change(at)).map(|(changed, _)| changed)
    }

    /// A back-up of the owner's home as it is now.
    fn second_owner(&self) -> Home {
        copy(&self.folder.path().join("owner"), &self.folder.path().join("second"));
        self.open("second")
    }
}

fn copy(from: &Path, to: &Path) {
    assert!(
        std::process::Command::new("cp").arg("-Rp").args([from, to]).status().unwrap().success()
    );
}

fn active(home: &Home) -> Vec<String> {
    let keys = home.keys().unwrap().into_iter().filter(|key| key.state == KeyState::Active);
    keys.map(|key| key.agent_id.to_string()).collect()
}

/// A gateway that takes no new connection while it is cut off.
#[derive(Clone)]
struct Line(Gateway, Arc<AtomicBool>);

impl Transport for Line {
    fn host(&self) -> &str {
        self.0.host()
    }

    fn open(&self, inbox: Box<dyn Sink>) -> std::io::Result<Box<dyn Sink>> {
        if self.1.load(Relaxed) {
            Err(std::io::Error::other("cut off"))
        } else {
            self.0.open(inbox)
        }
    }
}

#[test]
fn a_joined_home_takes_the_rules_but_neither_the_mode_nor_the_window() {
    let team = Team::new();
    let writer = team.join("writer");
    let path = team.folder.path().join("gateway/handseal.json");
    fs::write(&path, fs::read_to_string(&path).unwrap().replace("enforce", "off")).unwrap();
    writer.sync_keys(&team.gateway).unwrap();
    let (own, theirs) = (&team.open("writer").config().settings, &team.keeper.config().settings);
    assert_eq!((&own.policy, &own.sessions), (&theirs.policy, &theirs.sessions));
    assert_eq!((own.mode, own.max_age_seconds), (Mode::Enforce, 300));
}

#[test]
fn expiry_holds_on_every_path_through_a_restart_and_a_clock_set_back() {
    let team = Team::new();
    let (writer, planner) = (team.join("writer"), team.join("planner").agent("planner").unwrap());
    writer.sync_keys(&team.gateway).unwrap();
    let heard = team.clock.now();
    let codes = |home: &Home| {
        let verdict = home.check(planner.sign("writer", "hello").unwrap());
        let request = planner.request("writer", "a task").unwrap();
        [
            verdict.reasons().first().map(|reason| reason.code()),
            home.record(&request).err().map(|error| error.code().as_str()),
            home.enclose("planner", "hello").err().map(|error| error.code().as_str()),
        ]
    };
    let (trusted, expired) = ([None; 3], [Some("keys-expired"); 3]);
    let has_finding =
        |id| team.options("writer").doctor().unwrap().iter().any(|finding| finding.id == id);
    assert!(!has_finding("keys.expiring"));
    team.clock.advance(23 * HOUR);
    assert_eq!(codes(&writer), trusted);
    assert!(has_finding("keys.expiring"));
    team.clock.advance(HOUR);
    assert_eq!([codes(&writer), codes(&team.open("writer"))], [expired; 2]);

    // A process that runs has counted the time, and one that starts finds the poll that failed.
    team.clock.set(heard.after(23 * HOUR));
    assert_eq!(codes(&writer), expired);
    team.clock.set(heard.after(24 * HOUR));
    writer.sync_keys(&Line(team.gateway.clone(), Arc::new(true.into()))).unwrap_err();
    team.clock.set(heard.after(23 * HOUR));
    assert_eq!(codes(&team.open("writer")), expired);

    team.clock.set(heard.after(25 * HOUR));
    writer.sync_keys(&team.gateway).unwrap();
    assert_eq!(codes(&writer), trusted);
    team.clock.set(heard.after(24 * HOUR));
    assert_eq!(codes(&team.open("writer")), expired);
}

#[test]
fn a_run_waits_while_the_keys_are_expired() {
    let team = Team::new();
    let (writer, planner) = (team.join("writer"), team.join("planner"));
    let (line, (ran, runs)) = (Line(team.gateway.clone(), Arc::default()), mpsc::channel());
    let (home, writer) =
        (writer.clone(), Client::new(writer.agent("writer").unwrap(), line.clone()));
    let respond =
        move |_: &Run| Ok(ran.send(home.enclose("planner", "hi").is_ok()).map(|()| None)?);
    let _serving = writer.serve(respond).unwrap();
    line.1.store(true, Relaxed);
    team.clock.advance(25 * HOUR);

    let planner = Client::new(planner.agent("planner").unwrap(), team.gateway.clone());
    let message = Message { timeout: Duration::ZERO, ..Message::new("writer", "hello") };
    assert_eq!(planner.send_with(message).unwrap().status, Status::Accepted);
    assert_eq!(runs.recv_timeout(Duration::from_millis(300)), Err(mpsc::RecvTimeoutError::Timeout));
    line.1.store(false, Relaxed);
    team.clock.advance(Duration::from_secs(5));
    assert_eq!(runs.recv_timeout(Duration::from_secs(60)), Ok(true));
}

#[test]
fn a_replaced_key_signs_until_its_agent_has_heard_and_no_longer() {
    let team = Team::new();
    let planner = team.join("planner");
    let code = planner.request_rotation(&id("planner"), &team.gateway).unwrap();
    team.change(&team.owner, |owner| owner.approve(&code, false)).unwrap();
    let reason = || {
        let verdict =
            team.keeper.check(planner.agent("planner").unwrap().sign("writer", "hi").unwrap());
        verdict.reasons().first().map(|reason| reason.code())
    };
    team.clock.advance(Duration::from_secs(59));
    assert_eq!(reason(), None);
    team.clock.advance(Duration::from_secs(2));
    assert_eq!(reason(), Some("unknown-sender"));
    planner.sync_keys(&team.gateway).unwrap();
    assert_eq!((reason(), planner.public_key(&id("planner")).unwrap()), (None, code.key()));
}

#[test]
fn a_replaced_key_has_its_time_at_a_gateway_in_the_owners_own_home_too() {
    let mut team = Team::new();
    team.gateway = Gateway::start(&team.owner).unwrap();
    let planner = team.join("planner");
    let code = planner.request_rotation(&id("planner"), &team.gateway).unwrap();
    team.owner.approve(&code, false).unwrap();
    let note = || planner.agent("planner").unwrap().sign("planner", "hi").unwrap();
    team.clock.advance(Duration::from_secs(9));
    assert_delivered(&team.owner.check(note()));
    team.clock.advance(Duration::from_secs(2));
    assert_rejected(&team.owner.check(note()), "unknown-sender");
}

#[test]
fn an_idle_agent_is_not_away_while_it_reconnects_with_its_new_key() {
    let team = Team::new();
    let (writer, planner) = (team.join("writer"), team.join("planner"));
    let (line, (ran, runs)) = (Line(team.gateway.clone(), Arc::default()), mpsc::channel());
    let client = Client::new(writer.agent("writer").unwrap(), line.clone());
    let _serving = client.serve(move |_: &Run| Ok(ran.send(()).map(|()| None)?)).unwrap();
    let planner = Client::new(planner.agent("planner").unwrap(), team.gateway.clone());
    planner.catch_up();
    let code = writer.request_rotation(&id("writer"), &team.gateway).unwrap();
    line.1.store(true, Relaxed);
    team.change(&team.owner, |owner| owner.approve(&code, false)).unwrap();
    team.gateway.wait_until_idle();

    let message = Message { timeout: Duration::ZERO, ..Message::new("writer", "hello") };
    assert_eq!(planner.send_with(message).unwrap().status, Status::Accepted);
    line.1.store(false, Relaxed);
    assert_eq!(runs.recv_timeout(Duration::from_secs(60)), Ok(()));
}

#[test]
fn an_owner_that_is_behind_drops_no_agent_and_undoes_nothing() {
    let team = Team::new();
    let [_, _, editor] = ["planner", "writer", "editor"].map(|name| team.join(name));
    let behind = team.second_owner();
    team.join("newcomer");
    team.change(&team.owner, |owner| owner.revoke_key(&id("writer"), None, None)).unwrap();
    let code = editor.request_rotation(&id("editor"), &team.gateway).unwrap();
    team.change(&team.owner, |owner| owner.approve(&code, false)).unwrap();

    // Its registry is now the later one, and still lacks all three changes.
    team.clock.advance(HOUR);
    let cut_off = Line(team.gateway.clone(), Arc::new(true.into()));
    let revoked = behind.revoke_at(&cut_off, || behind.revoke_key(&id("planner"), None, None));
    assert!(matches!(revoked, Err(Error::NotPublished(_))));
    let owner_key = handseal::flow::Credentials::signer(&behind).unwrap();
    let export = Some(behind.export_keys().unwrap());
    handseal::flow::sync(&team.gateway, (None, &*owner_key), &[], export, None).unwrap();
    assert_eq!(active(&team.keeper), ["editor", "newcomer", "planner"]);

    behind.sync_keys(&team.gateway).unwrap();
    team.owner.sync_keys(&team.gateway).unwrap();
    for home in [&behind, &team.keeper, &team.owner] {
        assert_eq!(active(home), ["editor", "newcomer"]);
        assert_eq!(home.public_key(&id("editor")).unwrap(), code.key());
    }
}

#[test]
fn of_two_keys_for_one_name_the_gateways_stays() {
    let team = Team::new();
    let second = team.second_owner();
    let key = team.join("writer").public_key(&id("writer")).unwrap();
    second.add_key(&id("writer"), Some(SigningKey::from_seed(&[1; 32]).public())).unwrap();
    assert!(matches!(second.sync_keys(&team.gateway), Err(Error::KeyDisplaced(_))));
    assert_eq!([&second, &team.keeper].map(|it| it.public_key(&id("writer")).unwrap()), [key; 2]);
}

#[test]
fn a_replaced_owner_key_hands_in_nothing_and_its_successor_drops_what_it_added() {
    let team = Team::new();
    let writer = team.join("writer");
    let thief = team.second_owner();
    team.owner.rotate_owner(&[]).unwrap();
    team.change(&thief, |thief| thief.add_key(&id("rogue"), None)).unwrap();
    team.owner.sync_keys(&team.gateway).unwrap();
    writer.sync_keys(&team.gateway).unwrap();
    assert_eq!([active(&team.keeper), active(&writer)], [["writer"]; 2]);
    let refused = team.change(&thief, |thief| thief.add_key(&id("other"), None)).unwrap_err();
    assert_eq!(refused.code().as_str(), "unauthenticated");
}

#[test]
fn an_agent_hands_in_only_the_owners_word_and_another_owners_gateway_is_not_heard() {
    let team = Team::new();
    let writer = team.join("writer");
    let key = handseal::flow::Credentials::signer(&writer.agent("writer").unwrap()).unwrap();
    let own = handseal::Registry::try_sign(
        [(&id("spy"), key.public())],
        &*key,
        team.clock.now().after(HOUR),
    );
    let forged = Some(own.unwrap().to_json_with(&[]));
    handseal::flow::sync(&team.gateway, (Some(id("writer")), &*key), &[], forged, None).unwrap();
    assert_eq!(active(&team.keeper), ["writer"]);

    let other = Team::new();
    other.clock.advance(HOUR);
    other.change(&other.owner, |it| it.add_key(&id("writer"), Some(key.public()))).unwrap();
    team.clock.advance(25 * HOUR);
    assert!(matches!(writer.sync_keys(&other.gateway), Err(Error::KeysRefused(_))));
    assert_eq!(writer.enclose("writer", "hi").unwrap_err().code().as_str(), "keys-expired");
}

#[test]
fn an_agent_that_lost_its_key_gets_another_by_a_code() {
    let team = Team::new();
    let writer = team.join("writer");
    fs::remove_file(team.folder.path().join("writer/secrets/agent-keys/writer.json")).unwrap();
    let code = writer.request_rotation(&id("writer"), &team.gateway).unwrap();
    assert!(matches!(team.owner.approve(&code, false), Err(Error::NameHasHadKey(_))));
    team.change(&team.owner, |owner| owner.approve(&code, true)).unwrap();
    let client = Client::new(writer.agent("writer").unwrap(), team.gateway);
    let _serving = client.serve(|_: &Run| Ok(None)).unwrap();
    assert_eq!(writer.agent("writer").unwrap().public_key().unwrap(), code.key());
}

#[test]
fn a_joined_home_and_a_code_of_version_1_are_read() {
    let site = Site::stored(".");
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/stored/3/joined");
    copy(&stored.join("gateway"), &site.path("gateway"));
    let home = site.restart();
    assert_eq!(home.gateway().unwrap().unwrap().url, "wss://gw.example");
    assert_delivered(&home.check(site.signed_with("main", "main")));
    assert_eq!(home.config().settings.policy.rules().len(), 1);
    site.wait(86_400);
    assert_rejected(&home.check(site.signed_with("main", "main")), "keys-expired");

    let code = fs::read_to_string(stored.join("code")).unwrap().parse().unwrap();
    let approval = home.review_code(&code, false).unwrap();
    assert_eq!((approval.public_key, approval.countersigned), (key("next").public(), true));
}

/// A gateway that lets everybody in, and shows each this export.
struct Showing(String);

struct Shown(String, Box<dyn Sink>);

impl Transport for Showing {
    fn host(&self) -> &str {
        "localhost"
    }

    fn open(&self, inbox: Box<dyn Sink>) -> std::io::Result<Box<dyn Sink>> {
        inbox.send(Challenge::new(Nonce::random().unwrap(), None).unwrap().frame());
        Ok(Box::new(Shown(self.0.clone(), inbox)))
    }
}

impl Sink for Shown {
    fn send(&self, frame: String) {
        let synced = handseal_gateway::flow::protocol::sync::Synced {
            partners: Default::default(),
            keys: serde_json::from_str(&self.0).unwrap(),
            access: Access::json_of(&handseal::Settings::default()),
            max_age_seconds: 300,
            unendorsed_log_key: None,
        };
        let frame: Value = serde_json::from_str(&frame).unwrap();
        self.1.send(encode::success(frame["id"].as_str().unwrap(), &synced));
    }
}

#[test]
fn a_gateway_that_shows_an_old_registry_brings_no_retired_key_back() {
    let team = Team::new();
    let planner = team.join("planner");
    let before = Showing(team.owner.export_keys().unwrap());
    let code = planner.request_rotation(&id("planner"), &team.gateway).unwrap();
    team.change(&team.owner, |owner| owner.approve(&code, false)).unwrap();
    team.clock.advance(Duration::from_secs(90));

    let stated = team.owner.export_keys().unwrap();
    assert_eq!(team.owner.sync_keys(&before).unwrap_err().code(), handseal::Code::Unavailable);
    let under_old_key = planner.agent("planner").unwrap().sign("planner", "hi").unwrap();
    assert_rejected(&team.owner.check(under_old_key), "unknown-sender");
    assert_eq!(team.owner.export_keys().unwrap(), stated);
}

#[test]
fn another_owners_registry_keeps_no_home_fresh_however_it_is_dated() {
    let (team, other) = (Team::new(), Team::new());
    team.clock.advance(HOUR);
    let writer = team.join("writer");
    team.clock.advance(25 * HOUR);
    let earlier = Showing(other.owner.export_keys().unwrap());
    assert!(matches!(writer.sync_keys(&earlier), Err(Error::KeysRefused(_))));
    assert_eq!(writer.enclose("writer", "hi").unwrap_err().code().as_str(), "keys-expired");
}

#[test]
fn only_the_owners_registry_admits() {
    let team = Team::new();
    let joining = team.ask_to_join(team.options("writer"), "writer");
    let poll = || joining.poll(&Showing(team.owner.export_keys().unwrap())).unwrap();
    assert!(poll().is_none());
    team.owner.approve(joining.code(), false).unwrap();
    assert!(poll().is_some());
}

#[test]
fn one_agents_lost_signer_or_damaged_key_cuts_off_no_other() {
    let team = Team::new();
    let signed_by = |name| {
        let signer = OutsideSigner::host(key(name), Duration::from_secs(60)).unwrap();
        team.options("shared").agent_signer(id(name), signer)
    };
    team.join_in(signed_by("editor"), "editor");
    team.join_in(signed_by("writer"), "writer");
    fs::write(team.folder.path().join("shared/secrets/agent-keys/damaged.json"), "{").unwrap();
    team.clock.advance(25 * HOUR);
    // The editor's signer is another program's.
    let home = signed_by("writer").open().unwrap();
    home.sync_keys(&team.gateway).unwrap();
    assert!(home.enclose("editor", "hi").is_ok());
}

#[test]
fn paused_work_does_not_go_on_while_the_keys_are_expired() {
    let team = Team::new();
    let (planner, writer) = (team.join("planner"), team.join("writer"));
    let request = planner.agent("planner").unwrap().request("writer", "a task").unwrap();
    let work = writer.agent("writer").unwrap().ack(&request, "a task").unwrap();
    team.clock.advance(25 * HOUR);
    assert_eq!(work.check_open().unwrap_err().code().as_str(), "keys-expired");
    writer.sync_keys(&team.gateway).unwrap();
    work.check_open().unwrap();
}

#[test]
fn a_joined_home_says_where_its_rules_are_set() {
    let access = Team::new().join("writer").access("writer", "planner", None).unwrap();
    assert!(!access.allowed && access.reason.contains("gateway at ws://localhost"), "{access:?}");
}

#[test]
fn a_strangers_successions_are_read_only_as_far_as_they_lead_from_an_owner() {
    use handseal_gateway::flow::protocol::handshake::{Denied, Memory, Role};
    use handseal_identity::{Owners, Statement};

    let admit = |successions: Value| {
        let (challenge, role) = (
            Challenge::new(Nonce::random().unwrap(), None).unwrap(),
            Role { agent_id: None, receive: false, steer: false },
        );
        let memory = json!({ "sync": { "successions": successions } });
        let memory: Memory = serde_json::from_value(memory).unwrap();
        let connect = challenge.answer(&role, &memory, "localhost", &key("next")).unwrap().0;
        let owners = Owners::from_iter([key("owner").public()]);
        challenge.admit(&connect, |_| true, None, &owners, None).1.err()
    };
    let from = |name| json!(Statement::succession(&key(name), &key("next"), Timestamp(0)).unwrap());
    let forged = |name| {
        let mut said = from("other");
        said["owner"] = json!(key(name).public());
        said
    };
    assert_eq!(admit(json!([forged("stranger"), from("owner")])), None);
    for successions in [json!([from("other")]), json!([forged("owner"), from("owner")])] {
        assert!(matches!(admit(successions), Some(Denied::UnknownKey(_))));
    }
}

#[test]
fn a_rotation_that_reaches_the_gateway_late_fails_nothing_that_it_logged_meanwhile() {
    let team = Team::new();
    let planner = team.join("planner");
    let code = planner.request_rotation(&id("planner"), &team.gateway).unwrap();
    team.owner.approve(&code, false).unwrap();
    team.clock.advance(2 * HOUR);
    let note = || planner.agent("planner").unwrap().sign("writer", "hi").unwrap();
    assert_delivered(&team.keeper.check(note()));
    team.owner.sync_keys(&team.gateway).unwrap();
    assert_delivered(&team.keeper.check(note()));
    team.clock.advance(Duration::from_secs(61));
    assert_rejected(&team.keeper.check(note()), "unknown-sender");
    assert_eq!(team.keeper.verify().unwrap().messages.issues, []);
}

#[test]
fn an_agent_gives_a_restored_gateway_the_revocation_that_it_lost() {
    let team = Team::new();
    let (writer, _planner) = (team.join("writer"), team.join("planner"));
    copy(&team.folder.path().join("gateway"), &team.folder.path().join("restored"));
    team.change(&team.owner, |owner| owner.revoke_key(&id("planner"), None, None)).unwrap();
    writer.sync_keys(&team.gateway).unwrap();

    let restored = team.open("restored");
    assert_eq!(active(&restored), ["planner", "writer"]);
    writer.sync_keys(&Gateway::start(&restored).unwrap()).unwrap();
    assert_eq!(active(&restored), ["writer"]);
}

#[test]
fn doctor_names_a_change_that_no_gateway_has_confirmed_and_a_slip_in_a_rule() {
    let team = Team::new();
    let _agents = (team.join("planner"), team.join("writter"));
    let finds =
        |home, wanted| team.options(home).doctor().unwrap().iter().any(|it| it.id == wanted);
    assert!(finds("gateway", "config.near-miss") && !finds("owner", "keys.unconfirmed"));
    team.owner.revoke_key(&id("writter"), None, None).unwrap();
    assert!(finds("owner", "keys.unconfirmed"));
    team.owner.sync_keys(&team.gateway).unwrap();
    assert!(!finds("owner", "keys.unconfirmed"));
}

#[test]
fn what_a_gateway_confirmed_in_version_1_is_read() {
    let site = Site::stored("../3/confirmed");
    assert!(site.options().doctor().unwrap().iter().any(|it| it.id == "keys.unconfirmed"));
}

#[test]
fn the_owner_moves_to_a_signer_through_a_gateway() {
    let team = Team::new();
    let writer = team.join("writer");
    let signer = handseal::OutsideSigner::host(key("owner-2"), Duration::from_secs(60)).unwrap();
    let owner = team.options("owner").owner_signer(signer).open().unwrap();
    team.change(&owner, |owner| owner.rotate_owner(&[])).unwrap();
    writer.sync_keys(&team.gateway).unwrap();
    assert_eq!(writer.owners().unwrap().keys(), [key("owner-2").public()]);
}
