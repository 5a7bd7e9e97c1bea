//! Gateways that die, and a database that is away.

use std::{
    collections::HashSet,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc,
    },
    thread,
    time::Duration,
};

use handseal::flow::{Run, Status};
use handseal_identity::payload_hash;

use crate::{
    command::{get, until},
    fleet::{Database, Machine, outcome},
    load::Load,
    proxy,
};

const RETRY_PAUSE: Duration = Duration::from_millis(20);

fn is_healthy(gateway: &str) -> bool {
    get(gateway, "/healthz").starts_with("HTTP/1.1 200")
}

/// The hashes of the messages that the log has as delivered.
fn delivered_in(database: &Database) -> HashSet<String> {
    let log = database.log();
    let delivered = log.lines().filter(|line| line.contains(r#""outcome":"ok""#));
    delivered
        .filter_map(|line| Some(line.split_once(r#""payloadSha256":""#)?.1[..64].into()))
        .collect()
}

fn hash_of(text: &str) -> String {
    payload_hash(text, None).to_string()
}

/// Sends through these gateways to a worker at the first, while `faults` happen.
fn converse(database: &Database, machine: &Machine, gateways: &[&str], faults: impl FnOnce(&Load)) {
    let ((seen, runs), load, answered) = (mpsc::channel(), Load::default(), Mutex::new(Vec::new()));
    let worker = machine.client("writer", gateways[0]).serve(move |run: &Run| {
        seen.send(format!("#{}#", run.message.split('#').nth(1).unwrap()))?;
        Ok(None)
    });
    let _worker = worker.unwrap();
    let sender = |sender: usize| {
        let client = machine.client("researcher", gateways[sender % gateways.len()]);
        for text in (0..)
            .take_while(|_| load.goes_on())
            .map(|number| format!("#{} {sender} {number}#", gateways[1]))
        {
            match client.send(&format!("agent:writer:{sender}"), &text).map(|answer| answer.status)
            {
                Ok(Status::Ok) => {
                    answered.lock().unwrap().push(text);
                    load.successes.fetch_add(1, SeqCst);
                }
                _ => thread::sleep(RETRY_PAUSE),
            }
        }
    };
    thread::scope(|scope| {
        (0..6).for_each(|number| drop(scope.spawn(move || sender(number))));
        load.during(faults);
    });

    let (mut once, runs, logged) =
        (HashSet::new(), Vec::from_iter(runs.try_iter()), delivered_in(database));
    for text in &runs {
        assert!(once.insert(text), "{text} ran twice");
        assert!(logged.contains(&hash_of(text)), "{text} is not in the log");
    }
    assert!(answered.into_inner().unwrap().iter().all(|text| once.contains(text)));
    assert!(machine.verified() >= runs.len() as u64);
}

#[test]
fn killing_gateways_under_load_loses_no_verdict_and_repeats_no_run() {
    let database = Database::new();
    let [a, b, c] = database.machines();
    let ((leader, at_a), (_survivor, at_b)) = (a.serve(), b.serve());
    converse(&database, &b, &[&at_b, &at_a], |load| {
        load.makes_progress(100);
        drop(leader);
        load.makes_progress(100);
    });
    let (follower, at_c) = c.serve();
    converse(&database, &b, &[&at_b, &at_c], |load| {
        load.makes_progress(100);
        drop(follower);
        load.makes_progress(100);
    });
}

#[test]
fn crashing_the_database_under_conversations_loses_no_verdict_and_repeats_no_run() {
    let (database, server) = Database::with_server();
    let [a, b] = database.machines();
    let ((_leader, at_a), (_follower, at_b)) = (a.serve(), b.serve());
    converse(&database, &a, &[&at_a, &at_b], |load| {
        load.makes_progress(100);
        server.control("stop --mode immediate").unwrap();
        for gateway in [&at_a, &at_b] {
            until(|| get(gateway, "/healthz").contains("database"));
            assert!(!is_healthy(gateway));
            let send = format!("send --gateway {gateway} --from researcher --to writer #late#");
            until(|| a.site.run(&send).exits(1).err.contains("unavailable"));
        }
        server.control("start").unwrap();
        until(|| is_healthy(&at_a) && is_healthy(&at_b));
        load.makes_progress(100);
    });
    assert!(!(a.read("serve.log") + &b.read("serve.log")).contains(database.password()));
}

#[test]
fn crashing_the_database_under_checkers_loses_no_verdict_and_delivers_nothing_twice() {
    const BATCH: usize = 50;
    let (database, server) = Database::with_server();
    let [a, b] = database.machines();
    let (load, refused, signer) =
        (Load::default(), AtomicBool::new(false), a.home().agent("researcher").unwrap());
    let (requests, delivered) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));
    let batch = |first: usize| {
        let mut requests = requests.lock().unwrap();
        let missing = requests.len()..first + BATCH;
        requests.extend(
            missing
                .map(|number| signer.sign("writer", number.to_string()).unwrap().to_json() + "\n"),
        );
        requests[first..first + BATCH].concat()
    };
    // Both are given every request, and again for as long as it is `unavailable`.
    let check = |machine: &Machine| {
        let (mut checker, mut first) = (machine.start("check --json"), 0);
        while load.goes_on() {
            let verdicts =
                [checker.ask(&batch(first))].into_iter().chain((1..BATCH).map(|_| checker.line()));
            let outcomes: Vec<_> = verdicts.map(|verdict| outcome(&verdict)).collect();
            let new = (first..).zip(&outcomes).filter(|(_, outcome)| *outcome == "deliver");
            load.successes.fetch_add(new.clone().count(), SeqCst);
            delivered.lock().unwrap().extend(new.map(|(number, _)| number));
            if outcomes.iter().any(|outcome| outcome == "unavailable") {
                refused.store(true, SeqCst);
                thread::sleep(RETRY_PAUSE);
            } else {
                first += BATCH;
            }
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| check(&a));
        scope.spawn(|| check(&b));
        load.during(|load| {
            for _ in 0..3 {
                load.makes_progress(200);
                refused.store(false, SeqCst);
                server.control("stop --mode immediate").unwrap();
                until(|| refused.load(SeqCst));
                server.control("start").unwrap();
            }
            load.makes_progress(200);
        });
    });

    let (mut once, logged) = (HashSet::new(), delivered_in(&database));
    for number in delivered.into_inner().unwrap() {
        assert!(once.insert(number), "{number} was delivered twice");
        assert!(logged.contains(&hash_of(&number.to_string())), "{number} is not in the log");
    }
    assert_eq!(a.verified(), logged.len() as u64);
}

#[test]
fn a_commit_whose_answer_is_lost_is_never_a_second_delivery() {
    let database = Database::new();
    let (far, faults) = proxy::behind(&database);
    let [a] = far.machines();
    let (mut checker, request) = (a.start("check --json"), a.hello());
    assert_eq!(outcome(&checker.ask(&a.hello())), "deliver");

    faults.loses_answer.store(true, SeqCst);
    assert_eq!(outcome(&checker.ask(&request)), "unavailable");
    assert_eq!(a.verified(), 2);
    assert_eq!(outcome(&checker.ask(&request)), "replay");
    database.machine_like(&a).rejects(&request, "replay");
    assert_eq!(outcome(&checker.ask(&a.hello())), "deliver");
}

#[test]
fn a_database_that_goes_silent_is_unavailable_until_it_answers_again() {
    let (far, faults) = proxy::behind(&Database::new());
    let [a] = far.machines();
    let ((_server, gateway), mut checker, request) =
        (a.serve(), a.start("check --json"), a.hello());
    let _writer = a.agent("writer", &gateway, "echo Back.");
    let send =
        || a.site.run(&format!("send --gateway {gateway} --from researcher --to writer hello"));
    assert_eq!(outcome(&checker.ask(&a.hello())), "deliver");

    faults.silent.store(true, SeqCst);
    assert_eq!(outcome(&checker.ask(&request)), "unavailable");
    until(|| get(&gateway, "/healthz").contains("the database does not answer"));
    until(|| send().exits(1).err.contains("unavailable"));

    faults.silent.store(false, SeqCst);
    until(|| outcome(&checker.ask(&request)) == "deliver");
    until(|| is_healthy(&gateway) && send().code == Some(0));
}
