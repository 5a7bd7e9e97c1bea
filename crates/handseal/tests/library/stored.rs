//! What an earlier handseal stored still opens. Never make `fixtures/stored/1` again: when a format
//! changes, add a folder beside it.

use std::{fs, path::Path};

use handseal::{
    ChainKey, Filter, Home, LogFolder, Request,
    flow::{Answer, Client, Gateway, Message, Run},
};

use crate::support::*;

#[cfg(feature = "index")]
const INDEX: &str = "cache/index-3.sqlite";

fn fixture(file: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/stored").join(file)
}

/// That of the log in `fixtures/stored/1/used`.
#[cfg(feature = "index")]
fn stored_index() -> Vec<u8> {
    fs::read(fixture("5").join(INDEX)).unwrap()
}

#[test]
fn a_home_of_version_1_verifies_and_carries_on() {
    let site = Site::empty();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/stored/1");
    let owners = "policy/owners.json";
    for file in [CONFIG, owners, REGISTRY, STATEMENTS, NONCES, LOG, CHECKPOINT, "request", "proof"]
    {
        site.write(file, fs::read(stored.join(file)).unwrap());
    }
    site.write(CHAIN_KEY, &*ChainKey::file_for(&seed("chain")));
    site.write_key(LOG_KEY, "log");
    site.write_key("secrets/agent-keys/ops.json", "ops");

    let (home, owner) = (site.restart(), key("owner").public());
    let report = home.verify().unwrap();
    assert_eq!(issues(&report), ["missing_result"]);
    assert_eq!((report.messages.messages_valid, report.completeness.sessions_complete), (1, 1));
    let proved = outsider(owner).verify_proof(&site.read("proof")).unwrap();
    assert_eq!((issues(&proved), proved.handoffs.handoffs_valid), (vec!["proof_unsigned"], 1));

    assert_rejected(&home.check(Request::from_json(&site.read("request")).unwrap()), "replay");
    assert_rejected(&home.check(site.signed_with("qa", "qa")), "revoked");
    assert_delivered(&home.check(site.signed_with("main", "main")));
    home.agent("ops").unwrap().resume("open").unwrap().result("done").unwrap();
    let report = exported(&site, &home, owner);
    assert!(report.is_clean() && report.handoffs.handoffs_valid == 2, "{report:?}");
}

#[test]
fn a_log_and_a_proof_of_version_2_verify() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/stored/2");
    for evidence in ["chain", "proof"] {
        let report = handseal::verify_path(outsider(key("owner").public()), &stored.join(evidence));
        let report = report.unwrap();
        assert!(report.is_clean() && report.handoffs.handoffs_valid == 1, "{report:?}");
        assert_eq!(Vec::from_iter(report.handoffs.key_revoked), ["job"]);
    }
}

#[test]
fn a_gateways_state_of_version_1_carries_on() {
    let site = Site::stored("used");
    site.assert_gateway_carries_on(&site.restart());
}

#[test]
#[cfg(feature = "index")]
fn stored_caches_spare_reading_the_log() {
    let site = Site::stored("used");
    site.write(INDEX, stored_index());
    for file in ["cache/head.json", "cache/keys-1", "identity/keys.cache"] {
        site.write(file, fs::read(fixture("6/keys").join(file)).unwrap());
    }
    // Large enough for its cache to be read.
    site.write(STATEMENTS, site.read(STATEMENTS) + &" ".repeat(16 << 10));
    // Whatever goes without its cache stops at this line.
    site.write(LOG, site.read(LOG).replacen("padding", "damaged", 1));
    let home = site.restart();
    let (before, checkpoint) = (records(home.store()).len(), site.read(CHECKPOINT));
    assert_rejected(&home.check(Request::from_json(&site.read("request")).unwrap()), "replay");
    assert_delivered(&home.check(hello(&home)));
    home.agent("ops").unwrap().resume("open").unwrap().result("done").unwrap();
    assert_eq!(records(home.store()).len(), before + 4, "the keys were logged again");
    site.write(LOG, site.read(LOG).replacen("damaged", "padding", 1));
    assert!(exported(&site, &home, key("owner").public()).is_clean());
    assert_eq!(site.read(CHECKPOINT).lines().next(), checkpoint.lines().next(), "the log's name");
}

#[test]
#[cfg(feature = "index")]
fn an_older_index_is_replaced_by_the_stored_one_of_version_3() {
    let site = Site::stored("used");
    site.write("cache/index-2.sqlite", fs::read(fixture("2/cache/index-2.sqlite")).unwrap());
    site.restart().handoff(&"open".parse().unwrap()).unwrap();
    assert!(
        !site.path("cache/index-1.sqlite").exists() && !site.path("cache/index-2.sqlite").exists()
    );

    // A term that is spelled otherwise would only find nothing. The root's hash covers them all.
    site.write("stored.sqlite", stored_index());
    let [rebuilt, stored] = [INDEX, "stored.sqlite"].map(|file| {
        let db = rusqlite::Connection::open(site.path(file)).unwrap();
        db.query_row("SELECT root FROM covered", [], |row| row.get::<_, Vec<u8>>(0)).unwrap()
    });
    assert_eq!(String::from_utf8(rebuilt), String::from_utf8(stored));
}

/// What `main` gets for the message `hi`, which `ops` answered before the state was stored.
fn retry(home: &Home, gateway: &Gateway) -> Answer {
    let message = Message { idempotency_key: Some("hi".into()), ..Message::new("ops", "hi") };
    Client::new(home.agent("main").unwrap(), gateway.clone()).send_with(message).unwrap()
}

#[test]
fn a_gateways_state_of_version_2_carries_on_and_knows_its_keys() {
    let site = Site::stored("../2/gateway");
    let (home, ops) = (site.restart(), id("ops"));
    home.rotate_key(&ops, None).unwrap();
    home.revoke_key(&ops, None, None).unwrap();
    let gateway = Gateway::start(&home).unwrap();
    assert!(retry(&home, &gateway).reply.unwrap().contains("did it"));
    assert_eq!(gateway.stats().gauges.announces, 1);

    home.revoke_key(&ops, Some(&key("ops").public().id().to_string()), None).unwrap();
    assert_eq!(retry(&home, &gateway).reasons[0].code, "revoked");
    let dropped = records(home.store()).into_iter().filter(|it| it["action"] == "gateway.drop");
    assert_eq!(dropped.count(), 2);
}

#[test]
fn a_revocation_reaches_a_gateways_state_of_version_1() {
    let site = Site::stored("used");
    let home = site.restart();
    home.revoke_key(&id("ops"), None, None).unwrap();
    assert_eq!(retry(&home, &Gateway::start(&home).unwrap()).reasons[0].code, "revoked");
    assert!(site.read(LOG).contains("an announce was dropped: key"));
}

#[test]
fn a_restored_home_of_version_2_keeps_its_bars_revocations_and_watermark() {
    let site = Site::stored("../2/restored");
    site.wait(2);
    let home = site.restart();
    let report = home.verify().unwrap();
    assert_eq!(issues(&report), ["log_restored", "missing_result", "key_revoked"]);
    for note in ["counted: 7 (unsigned 7)", "1 of them deliveries: records 4-6"] {
        assert!(report.notes.iter().any(|said| said.contains(note)), "{report:?}");
    }
    assert_rejected(&home.check(Request::from_json(&site.read("lost")).unwrap()), "stale");
    assert_delivered(&home.check(hello(&home)));
    site.wait(86_400 * 365);
    assert_rejected(&home.check(Request::from_json(&site.read("ahead")).unwrap()), "replay");

    // Only the watermark knows better than these files.
    let older = Site::stored(".");
    for mark in WATERMARK {
        older.write(mark, Site::stored("../2/restored").read(mark));
    }
    assert!(issues(&older.restart().verify().unwrap()).contains(&"log_truncated"));
    older.restart().recover_restored().unwrap();
    older.wait(1);
    assert_rejected(&older.restart().check(older.signed_with("ops", "ops")), "revoked");
}

#[test]
fn waiting_runs_and_a_clients_record_carry_on() {
    let site = Site::stored("../2/waiting");
    let home = site.restart();
    let (gateway, (tell, told)) = (Gateway::start(&home).unwrap(), std::sync::mpsc::channel());
    let listen =
        move |run: &Run| Ok(tell.send((run.verified, run.message.clone())).map(|()| None)?);
    let _ops = Client::new(home.agent("ops").unwrap(), gateway.clone()).serve(listen).unwrap();
    let (verified, first) = told.recv_timeout(std::time::Duration::from_secs(60)).unwrap();
    assert!(verified && first.contains("waiting"), "{first}");
    assert!(retry(&home, &gateway).reply.unwrap().contains("did it"));
    assert_eq!(issues(&home.verify().unwrap()), ["missing_result"]);
}

#[test]
fn proofs_of_version_4_and_a_registry_with_a_tree_verify() {
    let verify =
        |file| handseal::verify_path(outsider(key("owner").public()), &fixture(file)).unwrap();
    let (handoff, message) =
        (verify("5/questions/handoff.proof"), verify("5/questions/message.proof"));
    assert!(handoff.is_clean() && handoff.handoffs.handoffs_valid == 1, "{handoff:?}");
    assert!(message.is_clean() && message.messages.messages_valid == 1, "{message:?}");
    assert!(verify("5/questions/export").is_clean());
    let registry = fs::read_to_string(fixture("5/questions/agent-keys.json")).unwrap();
    assert_eq!(Site::new().0.read(REGISTRY), registry, "the same keys give the same tree");
}

#[test]
fn stored_records_of_each_age_answer_for_a_run_and_give_codes() {
    let actions = |folder: &Path, filter: Filter| {
        let folder = LogFolder::open(folder, &[key("owner").public()], START).unwrap();
        let lines = folder.tail(filter).last(100).unwrap();
        let records = lines.iter().map(|line| handseal_audit::Record::parse(&line.bytes).unwrap());
        Vec::from_iter(records.map(|it| format!("{} {:?}", it.outcome, it.codes())))
    };
    let run = |id: &str| Filter { run: Some(id.into()), ..Filter::default() };
    assert_eq!(actions(&fixture("2/waiting/chain"), run("hi")), ["ok []", "ok []"]);
    let counted = Filter { reason: Some("unsigned".into()), ..Filter::default() };
    assert_eq!(
        actions(&fixture("2/restored/chain"), counted).last().unwrap(),
        r#"denied ["unsigned"]"#
    );
    assert_eq!(actions(&fixture("5/questions/export"), run("lost")), [r#"denied ["away"]"#]);
}

#[test]
fn a_stored_cache_of_open_handoffs_spares_reading_the_log() {
    let site = Site::stored("used");
    site.restart().handoff(&"open".parse().unwrap()).unwrap();
    let file = "cache/open-handoffs.json";
    site.write(file, fs::read(fixture("5").join(file)).unwrap());
    site.write(LOG, site.read(LOG).replacen("padding", "damaged", 1));
    assert_eq!(site.restart().open_handoffs().unwrap()[0].interaction_id.as_str(), "open");
}

#[test]
fn a_stored_nonce_file_with_blocks_tells_a_forgotten_message_from_a_new_one() {
    let site = Site::stored("../6/nonces");
    let [spent, new] = ["spent", "new"].map(|file| Request::from_json(&site.read(file)).unwrap());
    site.wait(400);
    site.configure(serde_json::json!({ "maxAgeSeconds": 3600 }));
    assert!(!site.read(NONCES).contains(&spent.envelope().unwrap().claims().nonce.to_string()));
    assert_rejected(&site.restart().check(spent), "replay");
    assert_delivered(&site.restart().check(new));
}
