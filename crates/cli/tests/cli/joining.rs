//! Homes that join a gateway. Each site is a machine: no file of one home is given to another.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use rustix::process::Signal;

use crate::support::{ANY_PORT, CONFIG, LOG, Ran, Running, Site, run, until};

const TLS: &str = "--tls-cert tls.pem --tls-key tls.key";

struct Team {
    owner: Site,
    owner_key: String,
    gateway: Site,
    server: Mutex<Option<Running>>,
    url: String,
}

impl Team {
    /// An owner and a gateway that have never heard of each other, but for the owner's public key.
    fn new(rules: &str) -> Self {
        let (owner, gateway) = (Site::empty(), Site::empty());
        owner.run("init").exits(0);
        let owner_key = owner.run("keys public --owner").exits(0).out.trim().to_owned();
        gateway.run(&format!("init --owner {owner_key}")).exits(0);
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        gateway.write("tls.pem", &made.cert.pem());
        gateway.write("tls.key", &made.signing_key.serialize_pem());
        set_rules(&gateway, rules);
        let (server, url) = gateway.serve(&format!("{ANY_PORT} {TLS}"));
        let url = url.replace("127.0.0.1", "localhost");
        Self { owner, owner_key, gateway, server: Some(server).into(), url }
    }

    fn ca(&self) -> String {
        format!("--ca {}", self.gateway.path("tls.pem").display())
    }

    fn at_owner(&self, args: &str) -> Ran {
        self.owner.run(&format!("{args} --gateway {} {}", self.url, self.ca()))
    }

    fn ask_to_join(&self, site: &Site, name: &str) -> (Running, String) {
        let Self { url, owner_key, .. } = self;
        let join =
            site.start(&format!("join {url} --owner {owner_key} --agent {name} {}", self.ca()));
        let code = join.line();
        (join, code)
    }

    /// The two commands for an agent.
    fn join(&self, name: &str) -> Site {
        let site = Site::empty();
        let (join, code) = self.ask_to_join(&site, name);
        self.at_owner(&format!("keys approve {code}")).exits(0).prints("The gateway has logged it");
        assert_eq!(join.wait(), Some(0));
        site
    }

    fn stop(&self) {
        assert_eq!(self.server.lock().unwrap().take().unwrap().signal(Signal::TERM), Some(0));
    }

    fn restart(&self) {
        let port = self.url.rsplit(':').next().unwrap();
        *self.server.lock().unwrap() =
            Some(self.gateway.serve(&format!("--listen 127.0.0.1:{port} {TLS}")).0);
    }
}

fn set_rules(gateway: &Site, rules: &str) {
    let messaging = format!("signing: {{ mode: 'enforce' }}, rules: [{rules}]");
    gateway.write(CONFIG, &format!("{{ agents: {{ messaging: {{ {messaging} }} }} }}"));
}

fn agent(site: &Site, name: &str, reply: &str) -> Running {
    let agent = site.start(&format!("agent {name} -- echo {reply}"));
    assert_eq!(agent.line(), "ready");
    agent
}

fn send(site: &Site, from: &str, to: &str) -> Ran {
    site.run(&format!("send --from {from} --to {to} hello"))
}

fn new_code(site: &Site, name: &str) -> String {
    site.run(&format!("keys rotate {name}")).exits(0).out.trim().to_owned()
}

#[test]
fn three_agents_join_talk_by_the_rules_rotate_under_traffic_and_hear_of_a_revocation() {
    let team = Team::new("{ from: 'planner', to: ['researcher', 'writer'] }");
    let [planner, researcher, writer] = ["planner", "researcher", "writer"].map(|it| team.join(it));
    let _researching = agent(&researcher, "researcher", "Found.");
    let writing = agent(&writer, "writer", "Written.");
    let _planning = agent(&planner, "planner", "REPLY_SKIP");
    send(&planner, "planner", "researcher").exits(0).prints("Found.");
    send(&planner, "planner", "writer").exits(0).prints("Written.");
    send(&researcher, "researcher", "writer").exits(1).warns("not-allowed");
    send(&writer, "writer", "planner").exits(1).warns("not-allowed");

    assert!(!team.gateway.path("home/secrets/policy-owner.json").exists());
    let chain_key = |site: &Site| site.read("home/secrets/audit-chain.key");
    assert!(
        [&planner, &researcher, &writer].iter().all(|it| chain_key(it) != chain_key(&team.gateway))
    );
    writer.run("doctor").exits(0);

    // The very next message goes by a changed config, at its sender and at its recipient.
    set_rules(&team.gateway, "{ from: ['planner', 'researcher'], to: ['researcher', 'writer'] }");
    send(&researcher, "researcher", "writer").exits(0).prints("Written.");

    let (is_done, sent) = (AtomicBool::new(false), AtomicUsize::new(0));
    thread::scope(|scope| {
        let traffic = [(); 2].map(|()| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    send(&planner, "planner", "writer").exits(0).prints("Written.");
                    sent.fetch_add(1, Relaxed);
                }
            })
        });
        let rotations = scope.spawn(|| {
            for (site, name) in [(&planner, "planner"), (&writer, "writer")] {
                let old = site.run(&format!("keys public {name}")).exits(0).out;
                let code = new_code(site, name);
                team.at_owner(&format!("keys approve {code}"))
                    .exits(0)
                    .prints("which signed the code");
                until(|| site.run(&format!("keys public {name}")).exits(0).out != old);
                let so_far = sent.load(Relaxed);
                until(|| sent.load(Relaxed) > so_far + 4);
            }
        });
        until(|| rotations.is_finished() || traffic.iter().any(|it| it.is_finished()));
        is_done.store(true, Relaxed);
    });
    let log = team.gateway.read(LOG);
    assert!(!log.contains("unknown-sender") && !log.contains("gateway.drop"), "{log}");

    let signed = writer.run("sign --from writer --to writer hello").exits(0).out;
    team.at_owner("keys revoke writer").exits(0);
    for site in [&planner, &researcher] {
        until(|| site.read("home/identity/statements.json").contains("revoked"));
        site.pipe("check", &signed).exits(1).prints("revoked");
    }
    assert_eq!(writing.wait(), Some(1));

    let code = new_code(&writer, "writer");
    team.at_owner(&format!("keys approve {code}")).exits(1).warns("--replace");
    team.at_owner(&format!("keys approve {code} --replace")).exits(0);
    let _writing = agent(&writer, "writer", "Back.");
    send(&planner, "planner", "writer").exits(0).prints("Back.");

    let log_key = team.gateway.run("keys public --log").exits(0).out;
    let endorse = format!("keys add --log --public {}", log_key.trim());
    assert!(team.gateway.read("serve.log").contains(&endorse));
    team.at_owner("keys sync").exits(0).warns(&endorse);
    team.at_owner(&endorse).exits(0);
    team.at_owner("owners rotate").exits(0);
    send(&planner, "planner", "writer").exits(0).prints("Back.");
    let new_owner = team.owner.run("keys public --owner").exits(0).out;
    planner.run("owners list").exits(0).prints(new_owner.trim());
    team.gateway.run("export evidence").exits(0);
    team.gateway.run(&format!("verify evidence --owner {}", team.owner_key)).exits(0);
}

#[test]
fn a_home_that_is_cut_off_stops_trusting_says_why_and_resumes_by_itself() {
    let team = Team::new("{ from: 'planner', to: 'writer' }");
    let [planner, writer] = ["planner", "writer"].map(|name| team.join(name));
    let signing = "{ mode: 'enforce', keysExpireSeconds: 2 }";
    writer.write(CONFIG, &format!("{{ agents: {{ messaging: {{ signing: {signing} }} }} }}"));
    let hello = || planner.run("sign --from planner --to writer hello").exits(0).out;
    let mut checking = writer.start("check --json");
    assert!(checking.ask(&hello()).contains(r#""decision":"deliver""#));

    team.stop();
    until(|| checking.ask(&hello()).contains("keys-expired"));
    writer.pipe("check", &hello()).exits(1).prints("last heard from its gateway");
    writer.run("doctor").exits(2).prints("keys.expired");
    writer.run("keys sync").exits(3).warns("cannot reach the gateway");

    team.restart();
    until(|| checking.ask(&hello()).contains(r#""decision":"deliver""#));

    // With no process to poll, the keys expire, and a one-shot command fetches them itself.
    drop(checking);
    until(|| writer.run("doctor").out.contains("keys.expired"));
    writer.pipe("check", &hello()).exits(0);

    // An agent that is connected and idle goes on hearing.
    let _writing = agent(&writer, "writer", "Written.");
    for _ in 0..2 {
        let heard = writer.read("home/gateway/heard.json");
        until(|| writer.read("home/gateway/heard.json") != heard);
    }
    send(&planner, "planner", "writer").exits(0).prints("Written.");
}

#[test]
fn a_change_that_misses_the_gateway_fails_and_is_finished_by_running_it_again() {
    let team = Team::new("");
    let (_planner, writer) = (team.join("planner"), Site::empty());
    let (join, code) = team.ask_to_join(&writer, "writer");
    drop(join);
    team.stop();
    let (join, again) = team.ask_to_join(&writer, "writer");
    assert_eq!(again, code);

    let approve = format!("keys approve {code}");
    team.at_owner(&approve).exits(3).warns("nothing was changed");
    team.at_owner("keys revoke planner").exits(3).warns("the change holds in this home");
    let listed = team.owner.run("keys list").exits(0).prints("revoked");
    assert!(!listed.out.contains("writer"));

    team.restart();
    team.at_owner("keys revoke planner").exits(0);
    team.gateway.run("keys list").exits(0).prints("revoked");
    team.at_owner(&approve).exits(0);
    team.at_owner(&approve).exits(0).prints("already");
    assert_eq!(join.wait(), Some(0));
}

#[test]
fn a_bad_code_is_named_and_changes_nothing() {
    let team = Team::new("");
    let (writer, editor) = (Site::empty(), team.join("editor"));
    let (join, first) = team.ask_to_join(&writer, "writer");
    let mut wrapped =
        team.owner.command(&format!("keys approve --gateway {} {}", team.url, team.ca()));
    wrapped.arg(format!("'{}\r\n  {}'", &first[..70], &first[70..]));
    run(wrapped, "").exits(0);
    assert_eq!(join.wait(), Some(0));
    team.at_owner(&format!("keys approve {}", new_code(&writer, "writer"))).exits(0);
    let revoked = team.ask_to_join(&editor, "editor").1;
    team.at_owner("keys revoke editor").exits(0);

    let (name, encoded) = first.rsplit_once('.').unwrap();
    let mut bytes = URL_SAFE_NO_PAD.decode(encoded).unwrap();
    bytes[0] ^= 1;
    let damaged = format!("{name}.{}", URL_SAFE_NO_PAD.encode(&bytes));
    bytes.truncate(bytes.len() - 4);
    let sum = handseal_identity::sha256(&[b"writer", &bytes[..]].concat());
    let forged = format!("{name}.{}", URL_SAFE_NO_PAD.encode([&bytes, &sum.0[..4]].concat()));
    let [usurper, heir] = ["writer", "editor"].map(|it| team.ask_to_join(&Site::empty(), it).1);
    let (stranger, other) = (Site::empty(), handseal::SigningKey::from_seed(&[1; 32]).public());
    let foreign = stranger
        .start(&format!("join {} --owner {other} --agent new {}", team.url, team.ca()))
        .line();

    let state = || [team.owner.files("home"), team.gateway.files("home/identity")];
    let before = state();
    for (code, cause) in [
        ("hello", "not a code"),
        (&first[..70], "cut short"),
        (&damaged, "damaged"),
        (&forged, "forged"),
        (&format!("{first} --replace"), "a key that was retired"),
        (&format!("{revoked} --replace"), "a key that was revoked"),
        (&usurper, "has had a key"),
        (&heir, "has had a key"),
        (&foreign, "another owner"),
    ] {
        team.at_owner(&format!("keys approve {code}")).exits(1).warns(cause);
    }
    assert!(state() == before);

    let join = format!("join {} --owner {other} --agent writer {}", team.url, team.ca());
    writer.run(&join).exits(3).warns("trusts another owner");
    team.owner.run(&join).exits(3).warns("has joined no gateway");
}

#[test]
fn joined_agents_keep_a_task_its_sub_task_and_their_events_in_the_gateways_log() {
    let team =
        Team::new(r#"{ "from": "lead", "to": "writer" }, { "from": "writer", "to": "checker" }"#);
    let [lead, writer, checker] = ["lead", "writer", "checker"].map(|name| team.join(name));
    let handseal = env!("CARGO_BIN_EXE_handseal");
    let work = format!(
        "{handseal} audit append --agent writer --action tool.call >&2 && {handseal} send --to checker --handoff Check >&2 && printf Done"
    );
    let ca = |name| format!("{name} {}", team.ca());
    let _agents = [
        writer.agent(&ca("writer"), &team.url, &work),
        checker.agent(&ca("checker"), &team.url, "true"),
    ];
    let answer = lead.run("send --from lead --to writer --handoff --json Write").exits(0).json();
    let id = answer["handoff"].as_str().unwrap();
    team.gateway.run(&format!("handoff show {id}")).exits(0).prints("writer -> checker  accepted");
    lead.run(&format!("handoff show {id}")).exits(0).prints("lead -> writer  accepted");
    checker.run(&format!("handoff show {id}")).exits(1);

    let token = lead.pipe("handoff request --from lead --to writer --id by-hand", "x").exits(0).out;
    writer.run(&format!("handoff record {token}")).exits(0).prints("Already had");
    writer.run("handoff decline --as writer by-hand").exits(0);
    lead.pipe("handoff request --from lead --to checker", "x").exits(1).warns("not-allowed");
    lead.run("audit append --agent writer --action tool.call").exits(0).warns("home's own log");
    team.gateway.run("audit append --agent lead --action tool.call").exits(0);
    team.gateway
        .run("audit tail --action tool.call")
        .exits(0)
        .prints("tool.call  writer")
        .prints("(unsigned, about lead)");
    team.gateway
        .run("verify")
        .exits(0)
        .prints("3 of 3 valid")
        .prints("1 of 1 signed are valid; 1 only name");
    team.gateway.run("report --out page.html").exits(0);
    team.stop();
    team.gateway.write(LOG, &team.gateway.read(LOG).replace("tool.call", "tool.fall"));
    team.gateway.run("audit tail").exits(0).prints("(signature not valid here, about writer)");
    let page = team.gateway.read("page.html").split_whitespace().collect::<String>();
    assert!(
        page.contains(r#"writer</bdi><spanclass="badge">signed"#)
            && page.contains(r#"lead</bdi><spanclass="badgewarn">claimed"#)
    );
}
