//! `store import`.

use std::sync::atomic::Ordering::SeqCst;

use crate::{
    command::{ANY_PORT, LOG, metric, until, written},
    fleet::{Database, Machine},
    proxy,
};

/// A machine whose files have logged the request that is returned.
fn used(database: &Database) -> (Machine, String) {
    let [machine] = database.machines();
    let request = machine.hello();
    machine.site.pipe("check", &(request.clone() + &machine.hellos(20))).exits(0);
    (machine, request)
}

#[test]
fn a_log_moves_with_its_nonces_and_its_files_take_no_more() {
    let database = Database::new();
    let (a, request) = used(&database);
    let (b, mut running) = (database.machine_like(&a), a.site.start("check --json"));
    assert!(running.ask(&request).contains("replay"));
    a.rejects(&a.hello(), "unavailable").prints("store import");
    a.write("kept", &a.site.run("checkpoint").exits(0).out);

    a.run("store import").exits(0).prints("Moved 26 records");
    let added = database.log().strip_prefix(&a.read(LOG)).unwrap().to_owned();
    assert!(added.lines().count() == 1 && added.contains("log.store"), "{added}");
    b.rejects(&request, "replay");
    b.delivers(&b.hello());
    a.run("verify --checkpoint kept").exits(0).prints("extends");

    let files = a.read(LOG);
    assert!(running.ask(&a.hello()).contains("has moved"));
    a.site.pipe("check", &a.hello()).exits(1).prints("has moved");
    a.site.run(&format!("serve {ANY_PORT}")).exits(3).warns("has moved");
    a.site.run("keys rotate writer").exits(3).warns("has moved");
    a.site.run("recover").exits(3).warns("has moved");
    for command in ["verify", "handoff list", "audit tail", "recover --restored"] {
        a.site.run(command).exits(3).warns("this home's log is in postgres");
    }
    a.run("store import").exits(0);
    assert_eq!((a.read(LOG), a.verified()), (files, 22));

    let elsewhere = Database::new().machine_like(&a);
    elsewhere.rejects(&a.hello(), "unavailable");
    elsewhere.run("store import").exits(3).warns("moved before");
}

#[test]
fn a_gateways_answers_and_announces_move_too() {
    let [a] = Database::new().machines();
    let send = |gateway: &str| {
        format!("send --gateway {gateway} --from researcher --to writer --idempotency-key k hello")
    };
    {
        let (_server, gateway) = a.site.serve(ANY_PORT);
        let _writer = a.site.agent("writer", &gateway, "echo Before.");
        a.site.run(&send(&gateway)).exits(0);
        a.site
            .run(&format!("spawn --gateway {gateway} --from researcher --agent writer look"))
            .exits(0);
        until(|| metric(&gateway, "announces_waiting 1"));
        a.run("store import").exits(3).warns("stop it first");
    }
    a.run("store import").exits(0);
    let (_server, gateway) = a.serve();
    a.run(&send(&gateway)).exits(0).prints("Before.");
    let _agents = [
        a.agent("writer", &gateway, "true"),
        a.agent("researcher", &gateway, "(cat; echo) > part; mv part heard"),
    ];
    assert!(written(&a, "heard").contains("Before."));
}

#[test]
fn an_import_that_fails_leaves_no_record_and_can_be_repeated() {
    // In the middle of the records, and at the commit.
    for deferred in ["", "INITIALLY DEFERRED"] {
        let database = Database::new();
        let (a, request) = used(&database);
        database.make_tables();
        database.sql(&format!(
            "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''the disk is full''; END';
             CREATE CONSTRAINT TRIGGER fail AFTER INSERT ON handseal_log {deferred} FOR EACH ROW WHEN (new.seq = 15) EXECUTE FUNCTION fail()"
        ));
        a.run("store import").exits(3).warns("the disk is full");
        assert_eq!(database.sql("SELECT count(*) FROM handseal_log"), "0");
        a.rejects(&request, "unavailable");

        database.sql("DROP FUNCTION fail CASCADE");
        a.run("store import").exits(0);
        a.rejects(&request, "replay");
        assert_eq!(a.verified(), 21);
    }
}

#[test]
fn an_import_whose_outcome_is_unknown_stops_the_files_and_can_be_repeated() {
    let (database, faults) = proxy::behind(&Database::new());
    let (a, request) = used(&database);
    database.make_tables();
    faults.loses_answer.store(true, SeqCst);
    a.run("store import").exits(3);
    a.site.pipe("check", &a.hello()).exits(1).prints("has moved");
    a.run("store import").exits(0);
    a.rejects(&request, "replay");
    assert_eq!(a.verified(), 21);
}

#[test]
fn a_wrong_import_changes_nothing() {
    let database = Database::new();
    let (a, _) = used(&database);
    a.write("empty/note", "");
    a.run("store import --from empty").exits(3).warns("no log");
    assert_eq!(a.files("empty").len(), 1);
    a.site.run("store import").exits(3).warns("needs a database");
    let sound = a.read(LOG);
    a.write(LOG, &sound.replacen("researcher", "researchex", 1));
    a.run("store import").exits(3).warns("broken");
    a.write(LOG, &sound);

    let [other] = database.machines();
    other.run("store import").exits(0);
    other.delivers(&other.hello());
    a.run("store import").exits(3).warns("another log");
    a.site.pipe("check", &a.hello()).exits(0);
    assert_eq!(other.verified(), 1);
}
