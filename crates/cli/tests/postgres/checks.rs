//! One chain and one set of nonces for several homes.

use std::{sync::Arc, thread, time::Duration};

use handseal::{ManualClock, Timestamp, store::Store};

use crate::{
    fleet::{Database, Machine, outcome},
    stores::together,
    support::{self, START, assert_delivered, assert_rejected, assert_verifies, hello},
};

/// Each request's outcome. A crowded machine may keep a checker waiting too long for the lock, so
/// what is `unavailable` is sent again.
fn outcomes(machine: &Machine, requests: &str) -> Vec<String> {
    let mut all: Vec<_> = requests.lines().map(|request| (request, "unavailable".into())).collect();
    for _ in 0..5 {
        let open: Vec<_> = all.iter_mut().filter(|(_, last)| last == "unavailable").collect();
        let input: String = open.iter().map(|(request, _)| *request).collect();
        let ran = machine.pipe("check --json", &input);
        open.into_iter().zip(ran.out.lines()).for_each(|((_, last), new)| *last = outcome(new));
    }
    all.into_iter().map(|(_, last)| last).collect()
}

#[test]
fn three_checkers_deliver_each_of_ten_thousand_requests_once() {
    let machines = Database::new().machines::<3>();
    let requests = &machines[0].hellos(10_000);
    let seen = thread::scope(|scope| {
        let check = |machine| scope.spawn(move || outcomes(machine, requests));
        machines.each_ref().map(check).map(|thread| thread.join().unwrap())
    });

    for at in 0..10_000 {
        let mut outcomes = seen.each_ref().map(|outcomes| &outcomes[at]);
        outcomes.sort();
        assert_eq!(outcomes, ["deliver", "replay", "replay"]);
    }
    assert_eq!(machines[2].verified(), 10_000);
    assert!(machines.iter().all(|machine| !machine.path("home/chain").exists()));
}

#[test]
fn eight_first_uses_at_once_make_one_schema() {
    for _ in 0..3 {
        let database = Database::new();
        together(|_| database.store().lock().unwrap().commit(&[b"a".to_vec()], None).unwrap());
        assert_eq!(database.log(), "a\n".repeat(8));
    }
}

#[test]
fn a_nonce_that_a_fast_clock_has_cleared_stays_spent_under_a_slow_one() {
    let (database, (site, signer)) = (Database::new(), support::Site::new());
    let at = |clock: Arc<ManualClock>| {
        site.options().clock(clock).store(database.store()).open().unwrap()
    };
    let slow = || at(Arc::new(ManualClock::new(START)));
    let (running, fast, request) = (slow(), at(site.clock.clone()), hello(&signer));
    let nonce = serde_json::from_str::<serde_json::Value>(&request.to_json()).unwrap()["params"]["agentEnvelope"]["nonce"].clone();
    let saved = || {
        database.sql("SELECT convert_from(value, 'UTF8') FROM handseal_caches WHERE name = 'cache/nonces.json'")
    };
    let flood = || {
        let requests: String = (0..600).map(|_| hello(&signer).to_json()).collect();
        support::stream(&fast.checker().unwrap(), requests.as_bytes())
            .0
            .iter()
            .for_each(assert_delivered);
    };
    assert_delivered(&running.check(request.clone()));
    flood();
    assert!(saved().contains(nonce.as_str().unwrap()));

    site.wait(301);
    flood();
    assert!(!saved().contains(nonce.as_str().unwrap()));
    assert_rejected(&slow().check(request.clone()), "replay");
    assert_rejected(&running.check(request), "replay");
    assert_eq!(assert_verifies(&fast), 1201);
}

#[test]
fn a_revocation_under_a_slow_clock_spares_what_a_fast_one_logged_before_it() {
    let (database, (site, signer)) = (Database::new(), support::Site::new());
    let at = |time: Timestamp| {
        site.options()
            .clock(Arc::new(ManualClock::new(time)))
            .store(database.store())
            .open()
            .unwrap()
    };
    let (slow, fast) = (at(START), at(START.after(Duration::from_secs(2))));
    let [before, after] = [(); 2].map(|()| hello(&signer));
    assert_delivered(&fast.check(before));
    slow.revoke_key(&support::id("main"), None, None).unwrap();
    assert_rejected(&slow.check(after), "revoked");
    assert_eq!(assert_verifies(&fast), 1);
}

#[test]
fn an_auditor_gets_from_any_machine_what_the_files_would_give() {
    let database = Database::new();
    let [a, b, c] = database.machines();
    a.delivers(&a.hello());
    a.pipe("handoff request --from researcher --to writer --id job", "task").exits(0);
    b.pipe("handoff ack --as writer job", "task").exits(0);
    a.pipe("handoff result --as writer job", "done").exits(0);
    b.pipe("handoff accept --as researcher job", "done").exits(0);

    c.run("export out").exits(0);
    assert_eq!(c.read("out/0000000000000000.jsonl"), database.log());
    assert_eq!(c.run("audit tail --json -n 99").exits(0).out, database.log());
    c.write("proof", &c.run("prove job").exits(0).out);
    let owner = c.run("keys public --owner").exits(0).out;
    let outside = |path| c.site.run(&format!("--home none verify --owner {} {path}", owner.trim()));
    outside("proof").exits(0).prints("result of handoff job, by writer");
    outside("out").exits(0);
    assert_eq!(c.verified(), 1);
    c.run("report --out report.html").exits(0);
    assert!(
        c.read("report.html").contains("job")
            && !c.read("report.html").contains(database.password())
    );
}
