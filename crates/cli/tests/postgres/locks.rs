//! Who can hold the leader's claim and the log's lock, and what the others are told.

use std::{
    sync::{Barrier, atomic::Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use handseal::store::Store;
use rustix::process::{Pid, Signal, kill_process};

use crate::{
    command::{Running, until},
    fleet::{Database, outcome},
    proxy, server,
};

const LEADERS_KEY: &str = "26739, 'handseal_state'::regclass::oid::integer";

/// The same database for a new role with these attributes.
fn as_role(database: &Database, attributes: &str) -> Database {
    let role = format!("{}_role", database.url.rsplit('/').next().unwrap());
    database.sql("REVOKE CREATE ON SCHEMA public FROM PUBLIC");
    database
        .sql(&format!("CREATE ROLE {role} LOGIN PASSWORD '{}' {attributes}", database.password()));
    Database { url: database.url.replacen("admin", &role, 1) }
}

fn psql(database: &Database) -> Running {
    let mut psql = server::program("psql");
    psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", &database.url]);
    Running::start(psql)
}

#[test]
fn a_read_only_role_can_neither_lead_nor_stop_a_leader_or_a_writer() {
    let database = Database::new();
    let (reader, [a, b]) = (as_role(&database, "IN ROLE pg_read_all_data"), database.machines());
    let mut session = psql(&reader);
    assert_eq!(session.ask("SELECT pg_try_advisory_lock(26739, 0);\n"), "t");
    a.delivers(&a.hello());
    assert_eq!(session.ask(&format!("SELECT pg_try_advisory_lock({LEADERS_KEY});\n")), "t");
    let refusal = reader.store().claim_gateway_state().err().unwrap();
    assert!(refusal.to_string().contains("permission denied"), "{refusal}");

    let ((leader, at_a), (_follower, at_b)) = (a.serve(), b.serve());
    let _writer = b.agent("writer", &at_b, "echo Yes.");
    a.run(&format!("send --gateway {at_a} --from researcher --to writer hello")).exits(0);
    // The key that the reader gives up makes no second leader.
    assert_eq!(session.ask(&format!("SELECT pg_advisory_unlock({LEADERS_KEY});\n")), "t");
    assert!(database.store().claim_gateway_state().unwrap().is_none());
    drop(leader);
    until(|| b.read("serve.log").contains("this gateway leads"));
}

#[test]
fn of_many_that_claim_to_lead_at_once_exactly_one_does() {
    let (database, start) = (Database::new(), Barrier::new(6));
    database.make_tables();
    let stores = [(); 6].map(|()| database.store());
    for _ in 0..5 {
        let claims = thread::scope(|scope| {
            let claim = |store: &dyn Store| {
                start.wait();
                store.claim_gateway_state().unwrap()
            };
            let threads = stores.each_ref().map(|store| scope.spawn(move || claim(store)));
            threads.map(|thread| thread.join().unwrap())
        });
        assert_eq!(claims.iter().flatten().count(), 1);
    }
}

#[test]
fn a_leader_counts_that_is_of_an_earlier_version_or_has_its_right_by_set_role() {
    let database = Database::new();
    database.make_tables();
    let (mut earlier, store) = (psql(&database), database.store());
    let mut earlier_does = |what: &str| earlier.ask(&format!("SELECT {what}({LEADERS_KEY});\n"));
    assert_eq!(earlier_does("pg_try_advisory_lock"), "t");
    assert!(store.claim_gateway_state().unwrap().is_none());
    assert_eq!(earlier_does("pg_advisory_unlock"), "t");

    let member = as_role(&database, "NOINHERIT IN ROLE pg_read_all_data, admin");
    let member = Database { url: member.url + "?options=-crole%3Dadmin" };
    let _claim = member.store().claim_gateway_state().unwrap().unwrap();
    assert!(store.claim_gateway_state().unwrap().is_none());
    assert_eq!(earlier_does("pg_try_advisory_lock"), "f");
}

#[test]
fn a_suspended_holder_of_the_logs_lock_is_named_and_then_loses_it() {
    let database = Database::new();
    let [a] = database.machines();
    let [mut holder, mut first, mut second] = [(); 3].map(|()| a.start("check --json"));
    for checker in [&mut holder, &mut first, &mut second] {
        assert_eq!(outcome(&checker.ask(&a.hello())), "deliver");
    }
    let (id, requests, store) = (holder.id(), [(); 3].map(|()| a.hello()), database.store());
    let signal = |signal| kill_process(Pid::from_raw(id as i32).unwrap(), signal).unwrap();
    // By name, since the others may be waiting too, to sign a checkpoint.
    let waiting = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'handseal process {id} on %' AND wait_event_type = 'Lock'"
    );

    thread::scope(|scope| {
        // It is suspended while it waits for the lock, and so gets the lock in its sleep.
        let ahead = store.lock().unwrap();
        let (holder, requests) = (&mut holder, &requests);
        let woken = scope.spawn(move || holder.ask(&requests[0]));
        until(|| database.sql(&waiting) == "1");
        signal(Signal::STOP);
        drop(ahead);

        // One of them queues behind the other.
        let others = [(&mut first, &requests[1]), (&mut second, &requests[2])];
        let began = Instant::now();
        for other in others.map(|(checker, request)| scope.spawn(move || checker.ask(request))) {
            let verdict = other.join().unwrap();
            assert_eq!(outcome(&verdict), "unavailable");
            assert!(verdict.contains(&format!("held by handseal process {id} on ")), "{verdict}");
        }
        assert!(began.elapsed() < Duration::from_secs(10));

        until(|| a.pipe("check", &requests[1]).code == Some(0));
        signal(Signal::CONT);
        woken.join().unwrap();
    });
    a.run("verify").exits(0);
}

#[test]
fn a_leader_that_freezes_in_the_middle_of_a_long_answer_loses_its_claim() {
    let database = Database::new();
    let (far, faults) = proxy::behind(&database);
    let mut claim = far.store().claim_gateway_state().unwrap().unwrap();
    // More than the sockets hold, so the server is left writing, and never counts it as idle.
    database.sql("INSERT INTO handseal_state VALUES ('large', repeat('x', 64 << 20)::bytea)");
    faults.stops_reading.store(true, SeqCst);
    claim.load().unwrap_err();
    let store = database.store();
    until(|| store.claim_gateway_state().unwrap().is_some());
}
