//! A change of keys at one machine, as the others see it.

use crate::{
    command::{metric, until},
    fleet::{Database, Machine, outcome},
};

const LOG_KEY: &str = "home/secrets/log-key.json";

fn uncovered(machine: &Machine) -> u64 {
    let report = machine.run("verify --json").exits(0).json();
    report["evidence"]["records_beyond_checkpoint"].as_u64().unwrap()
}

#[test]
fn a_revocation_at_one_machine_holds_at_all() {
    let [a, b, c, unaware] = Database::new().machines();
    let ((_leader, at_b), (_follower, at_c)) = (b.serve(), c.serve());
    let _agents = [b.agent("researcher", &at_b, "true"), c.agent("researcher", &at_c, "true")];
    let _writer = c.agent("writer", &at_c, "true");
    let (mut checker, signed_before) = (b.start("check --json"), b.hello());
    assert_eq!(outcome(&checker.ask(&b.hello())), "deliver");
    until(|| metric(&at_b, "connections 3"));

    a.run("keys revoke researcher").exits(0);
    assert_eq!(outcome(&checker.ask(&signed_before)), "revoked");
    until(|| metric(&at_b, "connections 1"));
    // The other homes learn of it from their agents, and would not even dial.
    for gateway in [&at_b, &at_c] {
        let send = format!("send --gateway {gateway} --from researcher --to writer --json hello");
        assert_eq!(
            unaware.site.run(&send).exits(1).json()["reasons"][0]["code"],
            "unauthenticated"
        );
    }
    c.run("keys list").exits(0).prints("revoked");
    assert_eq!(c.verified(), 1);
}

#[test]
fn a_key_that_one_machine_registers_is_known_at_the_others() {
    let [a, b] = Database::new().machines();
    a.run("keys rotate researcher").exits(0);
    b.delivers(&a.hello());
    b.rejects(&b.hello(), "unknown-sender");
    // This builds on the registry in the log, not on the older one in its own file.
    b.run("keys rotate writer").exits(0);
    a.delivers(&b.run("sign --from writer --to researcher hello").exits(0).out);
    b.delivers(&a.hello());
    assert_eq!(a.verified(), 3);
}

#[test]
fn a_registry_in_the_log_counts_only_under_the_locally_pinned_owner() {
    let database = Database::new();
    let ([a], [stranger]) = (database.machines(), database.machines());
    a.delivers(&a.hello());
    stranger.write("home/secrets/audit-chain.key", &a.read("home/secrets/audit-chain.key"));
    stranger.run("keys import --replace home/identity/agent-keys.json").exits(0);
    stranger.delivers(&stranger.hello());
    a.rejects(&stranger.hello(), "registry");
    a.run("verify").exits(1).prints("untrusted_owner");
}

#[test]
fn an_owner_rotated_at_one_machine_is_replaced_at_all() {
    let database = Database::new();
    let [a, b] = database.machines();
    let (_server, gateway) = b.serve();
    let _writer = b.agent("writer", &gateway, "echo Yes.");
    let operator = format!("send --gateway {gateway} --operator --to writer hello");
    b.run(&operator).exits(0);

    a.run("owners rotate").exits(0);
    until(|| b.run(&operator).code == Some(1));
    a.run(&operator).exits(0).prints("Yes.");
    b.run("keys revoke writer").exits(3).warns("owner");

    // Its copy of the log key went with the old owner.
    b.delivers(&b.hello()).warns("signs no checkpoints");
    assert_ne!(uncovered(&b), 0);
    assert!(!database.log().lines().skip(1).filter(|line| line.contains("owners.update")).any(
        |line| {
            line.contains(&format!(
                r#""added":["{}"]"#,
                b.run("keys public --owner").exits(0).out.trim()
            ))
        }
    ));
    let findings = b.run("doctor --json").exits(2).prints("keys.log-key-unendorsed");
    assert!(!findings.out.contains("rolled-back"), "{findings:?}");

    b.write(LOG_KEY, &a.read(LOG_KEY));
    assert_eq!(b.delivers(&b.hello()).err, "");
    b.run("export out").exits(0);
    let owner = a.run("keys public --owner").exits(0).out;
    b.site.run(&format!("verify --owner {} out", owner.trim())).exits(0);
}

#[test]
fn a_machine_with_a_log_key_of_its_own_signs_on_after_the_owner_rotates() {
    let [a, b] = Database::new().machines();
    b.remove(LOG_KEY);
    b.remove("home/secrets/policy-owner.json");
    b.run("keys add --log").exits(0);
    let key = b.run("keys public --log").exits(0).out;
    a.run(&format!("keys add --log --public {}", key.trim())).exits(0);
    a.run("owners rotate").exits(0);

    assert_eq!(b.delivers(&b.hello()).err, "");
    assert_eq!((uncovered(&a), uncovered(&b)), (0, 0));
    b.pipe("keys import -", &a.run("keys export").exits(0).out).exits(0);
    b.run("doctor").exits(0);
}

#[test]
fn keys_that_changed_elsewhere_still_count_while_the_database_is_away() {
    let (database, server) = Database::with_server();
    let [a, b] = database.machines();
    let revoked = a.run("sign --from writer --to researcher hello").exits(0).out;
    a.run("keys revoke writer").exits(0);
    a.run("keys rotate researcher").exits(0);
    let mut checker = b.start("check --json");
    assert_eq!(outcome(&checker.ask(&a.hello())), "deliver");

    server.control("stop --mode immediate").unwrap();
    assert_eq!(outcome(&checker.ask(&a.hello())), "unavailable");
    assert_eq!(outcome(&checker.ask(&revoked)), "revoked");
}

#[test]
fn an_agent_that_starts_just_after_its_rotation_at_another_machine_is_let_in() {
    let [a, b, c] = Database::new().machines();
    let ((_leader, at_b), (_follower, at_c)) = (b.serve(), c.serve());
    for gateway in [&at_b, &at_c].repeat(4) {
        a.run("keys rotate writer").exits(0);
        let _writer = a.agent("writer", gateway, "echo Yes.");
        let send = format!("send --gateway {gateway} --from researcher --to writer hello");
        a.run(&send).exits(0).prints("Yes.");
    }
}
