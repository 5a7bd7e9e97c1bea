//! What somebody who can read and write the database, and has no key, can do.

use std::{sync::mpsc, time::Duration};

use handseal::store::Store;

use crate::{
    command::{LOG, Site, until, written},
    fleet::Database,
};

const LAST: &str = "seq = (SELECT max(seq) FROM handseal_log)";
const CHANNEL: &str = "SELECT 'handseal_' || 'handseal_state'::regclass::oid || '_all'";
const HERE: &str = "database = (SELECT oid FROM pg_database WHERE datname = current_database())";

#[test]
fn no_secret_is_in_the_database() {
    let database = Database::new();
    let [a] = database.machines();
    a.delivers(&a.hellos(300));
    assert!(database.holds(b"agent.message.verify"));

    for secret in
        a.files("home/secrets").into_values().map(|bytes| String::from_utf8(bytes).unwrap())
    {
        // The chain key, or the body of a private key's PEM.
        let key = secret.split("PRIVATE KEY-----\\n").nth(1).unwrap_or(&secret);
        assert!(!database.holds(&key.as_bytes()[..64]), "{key}");
    }
}

#[test]
fn changed_added_or_removed_rows_fail_verify_and_stop_every_writer() {
    let foreign = Site::new();
    foreign.pipe("check", &foreign.hello()).exits(0);
    let foreign = foreign.read(LOG).lines().last().unwrap().replace('\'', "''");
    let edit = |from: &str, to: &str| {
        format!("convert_to(replace(convert_from(line, 'UTF8'), '{from}', '{to}'), 'UTF8')")
    };
    for change in [
        format!("UPDATE handseal_log SET line = {} WHERE {LAST}", edit("researcher", "writer")),
        format!("INSERT INTO handseal_log SELECT seq + 1, line FROM handseal_log WHERE {LAST}"),
        format!(
            "INSERT INTO handseal_log SELECT max(seq) + 1, convert_to('{foreign}', 'UTF8') FROM handseal_log"
        ),
        format!("DELETE FROM handseal_log WHERE {LAST}"),
        "DROP TABLE handseal_log".into(),
    ] {
        let database = Database::new();
        let [a, b] = database.machines();
        let request = a.hello();
        a.delivers(&request);
        database.sql(&change);
        assert!(matches!(b.run("verify").code, Some(1 | 3)), "{change}");
        b.rejects(&request, "unavailable");
        b.run("verify").exits(1);

        b.run("recover").exits(0);
        a.rejects(&request, "stale");
        until(|| a.pipe("check", &a.hello()).code == Some(0));
        assert_ne!(database.sql("SELECT count(*) FROM handseal_set_aside"), "0");
    }
}

#[test]
fn no_change_to_a_cache_lets_a_replay_through() {
    let database = Database::new();
    let [a, b] = database.machines();
    a.delivers(&a.hellos(300));
    database.sql("CREATE TABLE old AS TABLE handseal_caches; DELETE FROM handseal_caches");
    let request = a.hello();
    a.delivers(&(request.clone() + &a.hellos(10)));
    let nonce = request.split("\"nonce\":\"").nth(1).unwrap().split('"').next().unwrap();
    let has_nonce = format!("position('{nonce}' IN value) > 0");

    for change in [
        format!("UPDATE handseal_caches SET value = overlay(value PLACING '!!' FROM position('{nonce}' IN value)) WHERE {has_nonce} RETURNING name"),
        "UPDATE handseal_caches new SET value = old.value FROM old WHERE old.name = new.name RETURNING new.name".into(),
        "DELETE FROM handseal_caches RETURNING name".into(),
    ] {
        assert!(database.sql(&change).contains("nonces"), "{change}");
        b.rejects(&request, "replay");
    }
}

#[test]
fn an_old_claim_to_lead_and_stray_packets_cut_no_run() {
    let database = Database::new();
    let [a, b] = database.machines();
    let (first_leader, _) = a.serve();
    let all = database.sql(CHANNEL);
    let overhear = || {
        let heard = database.sql(&format!("LISTEN {all}; COMMIT; SELECT pg_sleep(0.3)"));
        heard.split('"').nth(3).map(String::from)
    };
    let mut old_claim = None;
    until(|| {
        old_claim = overhear();
        old_claim.is_some()
    });
    drop(first_leader);
    until(|| {
        database
            .sql(&format!("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND {HERE}"))
            == "0"
    });

    let ((_leader, at_a), (_follower, at_b)) = (a.serve(), b.serve());
    let script = "echo run >> runs; until test -e go; do sleep 0.02; done; echo Whole.";
    let _writer = b.agent("writer", &at_b, script);
    std::thread::scope(|scope| {
        let sent = scope
            .spawn(|| a.run(&format!("send --gateway {at_a} --from researcher --to writer hello")));
        written(&b, "runs");
        for packet in [&*old_claim.unwrap(), "1/1 AAAA", "nonsense", "1/2 AAAA"] {
            database.sql(&format!("NOTIFY {all}, '{packet}'"));
        }
        until(|| overhear().is_some());
        b.write("go", "");
        sent.join().unwrap().exits(0).prints("Whole.");
    });
}

#[test]
fn a_packet_left_unfinished_does_not_spoil_the_next() {
    let (database, (received, packets)) = (Database::new(), mpsc::channel());
    let receive = Box::new(move |_: &str, packet| drop(received.send(packet)));
    let mut bus = database.store().bus(&["all"], receive).unwrap();
    database.sql(&format!("NOTIFY {}, '1/2 AAAA'", database.sql(CHANNEL)));
    // Its pieces are alike, and PostgreSQL drops a notification that repeats another.
    let packet = vec![7; 100_000];
    bus.send("all", &packet).unwrap();
    assert!(packets.recv_timeout(Duration::from_secs(60)).unwrap() == packet);
}
