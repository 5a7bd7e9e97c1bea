//! The parsers, each with its seeds.

use std::{fs, path::Path, sync::Arc};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use handseal::{
    Caller, ChainKey, Checker, Checkpoint, Config, Draft, Home, Keys, Observer, Owners, Registry,
    Report, Request, Seen, Severity, SigningKey, Timestamp, Verdict, Verifier,
    handoff::Record,
    identity::{Keyring, Statement},
    store::MemoryStore,
};
use handseal_gateway::flow::{
    Connection, Conversations,
    protocol::{
        encode,
        frame::{FromGateway, Routing},
        handshake::{Challenge, Role},
        incoming::Incoming,
    },
};
use handseal_identity::Nonce;
use handseal_postgres::PostgresStore;
use handseal_replay::{Guard, NonceEntry};
use serde_json::json;

use super::target::{Target, target};
use crate::support::*;

pub(super) fn all(site: &Site) -> Vec<Target> {
    let home = site.open();
    let (ann, bob) = (home.agent("ann").unwrap(), home.agent("bob").unwrap());
    let request = ann.request("bob", "task").unwrap();
    let work = bob.ack(&request, "task").unwrap();
    let records = [work.ack().clone(), work.result("output").unwrap(), request];
    deliver(&home, hello(&home)).unwrap();
    home.add_key(&id("cat"), None).unwrap();
    home.revoke_key(&id("cat"), None, None).unwrap();
    home.rotate_owner(&[]).unwrap();
    [messages(&home), evidence(site, &home, &records), files(site, &home), frames(site, &home)]
        .into_iter()
        .flatten()
        .chain([air_trust_rows(), database_url(site)])
        .collect()
}

fn keyring(home: &Home) -> Keyring {
    Keyring::new(
        &Registry::from_json(&home.export_keys().unwrap(), &home.owners().unwrap()).unwrap(),
    )
}

fn requests(home: &Home) -> [Request; 3] {
    let (ann, to) = (home.agent("ann").unwrap(), home.session("agent:bob:side").unwrap());
    let drafts = [
        Draft::new(to.clone(), "hello"),
        Draft::with_context(to, "こんにちは\n\"you\"", Some("a context".into())),
        Draft::sibling(id("bob"), "hi", Vec::new()),
    ];
    drafts.map(|draft| ann.sign_draft(draft).unwrap())
}

fn messages(home: &Home) -> Vec<Target> {
    let seeds = requests(home).map(|request| request.to_json());
    let (settings, registry) = (home.config().settings.clone(), home.export_keys().unwrap());
    let owner = home.local_owner().unwrap().unwrap();
    // A new one each time, or all but the first copy would be refused as replays.
    let clock = Arc::new(handseal::ManualClock::new(handseal::Clock::now(&handseal::SystemClock)));
    let checker = move || {
        let keys = Keys::new(&[owner.0], &registry, &[7; 32]).unwrap();
        Checker::with_clock((*settings).clone(), keys, MemoryStore::default(), clock.clone())
            .unwrap()
    };
    let delivered = |verdict: &Verdict| verdict.delivery().map(|delivery| format!("{delivery:?}"));
    let sound = seeds.each_ref().map(|seed| delivered(&checker().check_json(seed)));
    let (for_stream, pretty) = (checker.clone(), seeds[0].replace(',', ",\r\n  "));
    let stream = move |bytes: &[u8]| {
        let mut all = Vec::new();
        let _ = for_stream().check_stream(Caller::Agent, bytes, |batch| {
            all.extend(batch.iter().filter_map(delivered));
            Ok(())
        });
        let other = all.iter().find(|said| !sound.iter().flatten().any(|sound| sound == *said));
        other.cloned().or((!all.is_empty()).then(String::new))
    };
    let streams = vec![seeds.join("\n").into(), format!("\u{feff}{pretty}\n\n{}", seeds[1]).into()];
    vec![
        Target { name: "stream", seeds: streams, is_signed: true, read: Box::new(stream) },
        target("request", seeds, move |text| delivered(&checker().check_json(text))),
    ]
}

/// The handoff records that a verifier found valid.
#[derive(Default)]
struct Valid(Vec<String>);

impl Observer for Valid {
    fn see(&mut self, at: u64, time: Timestamp, seen: Seen<'_>) {
        if let Seen::Handoff { record, valid: true } = seen {
            self.0.push(format!("{at} {time} {}", record.token()));
        }
    }

    fn restart(&mut self) {
        self.0.clear();
    }
}

fn passes(report: &Report) -> bool {
    report.severity() != Some(Severity::Fail)
}

fn evidence(site: &Site, home: &Home, records: &[Record]) -> Vec<Target> {
    let (proof, keys) = (home.prove(records[0].id()).unwrap(), keyring(home));
    let (note, log_key) = (home.checkpoint().unwrap().to_string(), home.log_key().unwrap());
    let token = move |text: &str| {
        let record = Record::from_token(text).ok()?;
        record.verify(&keys).ok().map(|()| record.token())
    };
    let inside = token.clone();
    let owners = home.owners().unwrap();
    let proved = move |text: &str| {
        let mut valid = Valid::default();
        let report = Verifier::new(owners.clone(), Timestamp(0))
            .observe(&mut valid)
            .verify_proof(text)
            .ok()?;
        passes(&report).then_some(valid.0)
    };
    let sound = proved(&proof).unwrap();
    let log: Vec<_> = site.log_files().iter().flat_map(|file| fs::read(file).unwrap()).collect();
    let (owners, copy) = (home.owners().unwrap(), Site::empty());
    fs::write(copy.path("checkpoint"), &note).unwrap();
    let export = move |bytes: &[u8]| {
        fs::write(copy.path("0.jsonl"), bytes).unwrap();
        let report =
            handseal::verify_path(Verifier::new(owners.clone(), Timestamp(0)), copy.root()).ok()?;
        report.is_clean().then(|| String::from_utf8_lossy(bytes).into())
    };
    vec![
        target("token", records.iter().map(Record::token), token),
        target(
            "token's JSON",
            records.iter().map(|record| serde_json::to_vec(record).unwrap()),
            move |json| inside(&format!("hs1.{}", URL_SAFE_NO_PAD.encode(json))),
        ),
        target("checkpoint", [note], move |text| {
            let note = Checkpoint::parse(text).ok().filter(|note| note.is_signed_by(log_key))?;
            Some(format!("{} {} {}", note.origin(), note.size(), note.root()))
        }),
        // A proof may show fewer records, and never another one.
        target("proof", [proof], move |text| {
            Some(proved(text)?.into_iter().filter(|record| !sound.contains(record)).collect())
        }),
        Target { name: "log", seeds: vec![log], is_signed: true, read: Box::new(export) },
    ]
}

fn files(site: &Site, home: &Home) -> Vec<Target> {
    let file = |name| [fs::read(site.path(name)).unwrap()];
    let owners = home.owners().unwrap();
    let stated = fs::read_to_string(site.path("identity/statements.json")).unwrap();
    let sound = Statement::list_from_json(&stated).unwrap();
    let config = "// A comment\n{session:{mainKey:'main'},agents:{list:[{id:'ann'}],messaging:\
        {signing:{mode:'warn',maxAgeSeconds:60,maxNonces:9,maxPayloadBytes:2048}}}}";
    let nonces = move |text: &str| {
        let (mut guard, now, mut written) = (Guard::default(), Timestamp(1 << 40), Vec::new());
        text.lines()
            .filter_map(|line| NonceEntry::parse(line.as_bytes()))
            .for_each(|line| guard.load(&line, now));
        guard.lines(now).for_each(|line| line.write(&mut written));
        String::from_utf8(written).ok()
    };
    let state_site = Site::empty();
    fs::create_dir(state_site.path("state")).unwrap();
    vec![
        target("registry", file("identity/agent-keys.json"), move |text| {
            let registry = Registry::from_json(text, &owners).ok()?;
            let keys: Vec<_> = registry.keys().collect();
            Some(format!("{keys:?} {}", registry.signed_at()))
        }),
        target("statements", [stated], move |text| {
            let all = Statement::list_from_json(text).ok()?;
            Some(format!("{:?}", all.iter().find(|said| !sound.contains(said))))
        }),
        target("key file", file("secrets/agent-keys/ann.json"), |text| {
            SigningKey::from_file(text).ok().map(|key| key.public().to_string())
        })
        .unsigned(),
        target("chain key", file("secrets/audit-chain.key"), |text| {
            ChainKey::from_file(text).ok().map(|_| String::new())
        })
        .unsigned(),
        target("owners", file("policy/owners.json"), |text| {
            Owners::from_json(text).ok().map(|owners| owners.to_json())
        })
        .unsigned(),
        target("config", file(CONFIG).into_iter().chain([config.into()]), |text| {
            Config::parse(text).ok().map(|config| config.settings.max_frame_bytes().to_string())
        })
        .unsigned(),
        target("nonces", file(NONCES), nonces).unsigned(),
        target("gateway state", [r#"{"v":1,"changes":{"a":"AAAA","b":null}}"#], move |text| {
            fs::write(state_site.path("state/gateway.jsonl"), text).unwrap();
            Some(format!(
                "{:?}",
                state_site.open().store().claim_gateway_state().unwrap()?.load().ok()?
            ))
        })
        .unsigned(),
    ]
}

fn frames(site: &Site, home: &Home) -> Vec<Target> {
    let key = fs::read_to_string(site.path("secrets/agent-keys/ann.json")).unwrap();
    let challenge = Challenge::new(Nonce::random().unwrap(), None).unwrap();
    let role = Role { agent_id: Some(id("ann")), receive: true, steer: false };
    let connect = challenge
        .answer(&role, &Default::default(), "here", &SigningKey::from_file(&key).unwrap())
        .unwrap()
        .0;
    let from_gateway = [challenge.frame(), encode::refusal("1", "busy", "a cause")];
    let (keys, owners) = (keyring(home), home.owners().unwrap());
    let challenge = serde_json::to_string(&challenge).unwrap();
    let admit = move |text: &str| {
        serde_json::from_str::<Challenge>(&challenge)
            .unwrap()
            .admit(text, |_| true, Some(&keys), &owners, None)
            .1
            .ok()
    };
    let (peer, settings) = (admit(&connect).unwrap(), home.config().settings.clone());

    let routing = Routing {
        idempotency_key: "key".into(),
        timeout_seconds: Some(5.0),
        run_timeout_seconds: Some(5.0),
        ..Routing::default()
    };
    let reply: serde_json::Value = hello(home).to_json().parse().unwrap();
    let completion = json!({ "id": 1, "request": reply, "steered": [2] });
    let calls = requests(home).map(|request| encode::send("1", &request, &routing)).into_iter();
    let calls = calls.chain(
        ["run.finish", "sign.answer"].map(|method| encode::request("2", method, &completion)),
    );
    let call = move |text: &str| {
        let clock = handseal::ManualClock::new(Timestamp(1 << 40));
        let mut conversations =
            Conversations::new(settings.clone(), &clock, [], &mut std::iter::empty()).unwrap();
        conversations.connected(Connection(0), peer.clone());
        conversations.request(Connection(0), Incoming::read(text, &peer, &settings, None).ok()?);
        Some(conversations.effects().checks.len().to_string())
    };
    vec![
        // What a client asks to be sent is not signed.
        target("connect", [connect], move |text| {
            let mut peer = admit(text)?;
            peer.memory = Default::default();
            Some(format!("{peer:?}"))
        }),
        target("client's frame", calls, call).unsigned(),
        target("gateway's frame", from_gateway, |text| {
            serde_json::from_str::<FromGateway<'_>>(text)
                .ok()
                .map(|frame| format!("{:?}", frame.id))
        })
        .unsigned(),
    ]
}

/// One row of a store that air-trust wrote. It passes only if it is the same JSON value.
fn air_trust_rows() -> Target {
    let fixture =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/air-trust/handoffs-clean");
    let copy = Site::empty();
    fs::copy(fixture.join("events.db"), copy.path("events.db")).unwrap();
    let db = rusqlite::Connection::open(copy.path("events.db")).unwrap();
    db.execute_batch("PRAGMA synchronous = OFF").unwrap();
    let first = "SELECT min(id), data FROM events WHERE data LIKE '%handoff_request%'";
    let (row, seed): (i64, String) =
        db.query_row(first, [], |row| Ok((row.get(0)?, row.get(1)?))).unwrap();
    target("air-trust row", [seed], move |text| {
        db.execute("UPDATE events SET data = ? WHERE id = ?", (text, row)).unwrap();
        let verifier =
            handseal_airtrust::Verifier::new("fixture-chain-key").keys(fixture.join("keys"));
        let report = verifier.verify(&copy.path("events.db")).ok()?.report;
        let record: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        passes(&report).then(|| record.to_string())
    })
}

/// A store connects when it is first used, and these never are.
fn database_url(site: &Site) -> Target {
    let folder = site.root().display();
    let seeds = [
        "postgres://me:hunter2%40@127.0.0.1:1,[::1]:2/db?connect_timeout=3&sslmode=disable".into(),
        format!(
            "postgresql:///db?host={folder}&password=hunter2&sslmode=disable&sslrootcert=roots.pem"
        ),
    ];
    target("database URL", seeds, |url| {
        let shows_password = |error: &dyn ToString| error.to_string().contains("hunter2");
        let store = PostgresStore::new(url).inspect_err(|error| assert!(!shows_password(error)));
        store.ok().map(|_| String::new())
    })
    .unsigned()
}
