//! Agents at different gateways.

use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::{
    command::{Ran, get, metric, until, written},
    fleet::{Database, Machine},
};

const WAIT_FOR_GO: &str = "until test -e go; do sleep 0.02; done";

fn send(machine: &Machine, gateway: &str, args: &str) -> Ran {
    machine.run(&format!("send --gateway {gateway} --from researcher --to writer {args}"))
}

fn text_of(machine: &Machine, file: &str) -> String {
    fs::read_to_string(machine.path(file)).unwrap_or_default()
}

#[test]
fn a_conversation_a_spawn_and_a_handoff_cross_two_gateways() {
    let database = Database::new();
    let [a, b] = database.machines();
    let ((_leader, at_a), (_follower, at_b)) = (a.serve(), b.serve());
    let _researcher = a.agent(
        "researcher",
        &at_a,
        "(cat; echo) >> heard; echo $HANDSEAL_STEP >> steps; echo Thanks.",
    );
    let script = r#"cat > input; echo $HANDSEAL_STEP $HANDSEAL_VERIFIED >> steps
        if grep -q take-job input && test $HANDSEAL_STEP = message; then
            printf task | "$0" handoff ack --as writer job && printf done | "$0" handoff result --as writer job
        fi > /dev/null; echo secret-reply"#;
    let _writer = b.agent("writer --pass-store", &at_b, script);

    // Many times what one notification holds.
    let long = "secret-words ".repeat(15_000);
    let args = format!("send --gateway {at_a} --from researcher --to writer");
    a.pipe(&args, &long).exits(0).prints("Trust: signature verified\n---\nsecret-reply\n");
    until(|| text_of(&b, "steps").contains("announce") && metric(&at_a, "runs_active 0"));
    assert_eq!(b.read("steps"), "message true\nreply true\nreply true\nannounce true\n");
    assert_eq!(a.read("steps"), "reply\n".repeat(3));

    b.run(&format!("spawn --gateway {at_b} --from researcher --agent writer --label hunt look"))
        .exits(0);
    until(|| a.read("heard").contains("\"hunt\" completed"));

    a.pipe("handoff request --from researcher --to writer --id job", "task").exits(0);
    send(&a, &at_a, "take-job").exits(0);
    a.pipe("handoff accept --as researcher job", "done").exits(0);
    b.run("handoff list").exits(0).prints("accepted");
    assert!(b.verified() > 8);
    assert!(!database.holds(b"secret-words") && !database.holds(b"secret-reply"));
}

#[test]
fn a_key_starts_one_run_and_a_session_has_one_at_a_time_whichever_gateway_is_asked() {
    let [a, b] = Database::new().machines();
    let ((_leader, at_a), (_follower, at_b)) = (a.serve(), b.serve());
    let script = format!("echo begins >> runs; {WAIT_FOR_GO}; echo ends >> runs; echo Late.");
    // Two workers, either of which is free to take the second message.
    let _writers = [&at_a, &at_b].map(|gateway| a.agent("writer", gateway, &script));

    send(&a, &at_a, "--idempotency-key k --timeout 0 hello").exits(0);
    send(&b, &at_b, "--idempotency-key k --timeout 0 hello").exits(0);
    send(&b, &at_b, "--idempotency-key k other").exits(1).warns("idempotency-conflict");
    send(&b, &at_b, "--idempotency-key l --timeout 0 hello").exits(0);
    until(|| metric(&at_a, "runs_active 1") && metric(&at_a, "runs_queued 1"));
    a.write("go", "");
    for key in ["k", "l"] {
        send(&b, &at_b, &format!("--idempotency-key {key} hello")).exits(0).prints("Late.");
    }
    assert_eq!(a.read("runs"), "begins\nends\n".repeat(2));
}

#[test]
fn keys_and_waiting_announces_pass_to_another_gateway_and_open_runs_are_cut() {
    let database = Database::new();
    let [a, b] = database.machines();
    let ((leader, at_a), (_follower, at_b)) = (a.serve(), b.serve());
    let script = r#"cat > input; test $HANDSEAL_STEP = announce && exit; echo $HANDSEAL_STEP >> runs
        grep -q slow input && sleep 600
        test $HANDSEAL_STEP = spawn && yes secret-result | head -n 2000; echo Kept."#;
    let _writer = b.agent("writer", &at_b, script);
    let stored =
        || database.sql("SELECT sum(length(value)) FROM handseal_state").parse::<usize>().unwrap();

    send(&a, &at_a, "--idempotency-key done hello").exits(0);
    a.run(&format!("spawn --gateway {at_a} --from researcher --agent writer look")).exits(0);
    until(|| metric(&at_a, "announces_waiting 1"));
    assert!(stored() > 20_000 && !database.holds(b"secret-result"));
    thread::scope(|scope| {
        let open = scope.spawn(|| send(&b, &at_b, "--idempotency-key open slow"));
        until(|| b.read("runs").lines().count() == 3);
        assert_eq!(leader.signal(Signal::KILL), None);
        open.join().unwrap().exits(1).warns("cut-short");
    });

    send(&b, &at_b, "--idempotency-key done hello").exits(0).prints("Kept.");
    let _researcher = b.agent("researcher", &at_b, "(cat; echo) > part; mv part heard");
    assert!(written(&b, "heard").contains("secret-result"));
    until(|| stored() < 5_000);
    assert_eq!(b.read("runs"), "message\nspawn\nmessage\n");
    b.run("verify").exits(0);
}

#[test]
fn the_runs_of_a_follower_that_dies_are_cut_and_the_others_go_on() {
    let [a, b] = Database::new().machines();
    let ((_leader, at_a), (follower, at_b)) = (a.serve(), b.serve());
    // Once the leader has answered this send, it has also heard that the run started.
    let script = r#""$0" send --to researcher --timeout 0 hi; echo > began; sleep 20"#;
    let _far = b.agent("writer", &at_b, script);
    thread::scope(|scope| {
        let sent = scope.spawn(|| send(&a, &at_a, "hello"));
        written(&b, "began");
        assert_eq!(follower.signal(Signal::KILL), None);
        sent.join().unwrap().exits(1).warns("cut-short");
    });
    let _near = a.agent("writer", &at_a, "echo Here.");
    send(&a, &at_a, "hello").exits(0).prints("Here.");
}

#[test]
fn a_frozen_leader_is_replaced_and_follows_when_it_wakes() {
    let [a, b] = Database::new().machines();
    let ((leader, at_a), (_follower, at_b)) = (a.serve(), b.serve());
    let _writer = b.agent("writer", &at_b, "echo run >> runs; echo Once.");
    let signal = |signal| kill_process(Pid::from_raw(leader.id() as i32).unwrap(), signal).unwrap();

    signal(Signal::STOP);
    until(|| get(&at_b, "/healthz").starts_with("HTTP/1.1 503"));
    until(|| send(&b, &at_b, "--idempotency-key k hello").code == Some(0));
    signal(Signal::CONT);
    until(|| a.read("serve.log").contains("follows another"));
    send(&a, &at_a, "--idempotency-key k hello").exits(0).prints("Once.");
    assert_eq!(b.read("runs"), "run\n");
}

#[test]
fn no_waiting_message_starts_once_its_key_is_revoked_at_another_machine() {
    let [a, b, c] = Database::new().machines();
    let ((_leader, at_a), (_follower, at_b)) = (a.serve(), b.serve());
    // The first run ends the moment that the key is revoked, before any gateway would look by itself.
    let script = format!(
        r#"grep -o 'first\|stolen\|last' >> runs; {WAIT_FOR_GO}; test -e revoked && exit
        echo > revoked; "$0" keys revoke researcher --home {} --store {} > /dev/null"#,
        c.path("home").display(),
        c.url,
    );
    let _writer = b.agent("writer", &at_b, &script);
    let own = |text| {
        b.run(&format!("send --gateway {at_b} --operator --to writer --timeout 0 {text}")).exits(0)
    };
    own("first");
    for gateway in [&at_a, &at_b, &at_b] {
        send(&b, gateway, "--timeout 0 stolen").exits(0);
    }
    own("last");
    b.write("go", "");
    until(|| text_of(&b, "runs").contains("last"));
    assert_eq!(b.read("runs"), "first\nlast\n");
    assert_eq!(a.run("audit tail --action gateway.drop --json").exits(0).out.lines().count(), 3);
    a.run("verify").exits(0);
}

#[test]
fn waiting_messages_pass_to_another_gateway_and_run_in_order() {
    let [a, b] = Database::new().machines();
    let ((leader, at_a), (_follower, at_b)) = (a.serve(), b.serve());
    let _writer = b.agent("writer", &at_b, &format!("grep -o 'text-.' >> runs; {WAIT_FOR_GO}"));
    let message = |number| format!("--idempotency-key {number} text-{number}");
    for (number, gateway) in [&at_a, &at_b, &at_a, &at_b].into_iter().enumerate() {
        send(&b, gateway, &format!("--timeout 0 {}", message(number))).exits(0);
    }
    written(&b, "runs");
    assert_eq!(leader.signal(Signal::KILL), None);

    // No retry until then, since one would run a message that had been dropped.
    until(|| b.read("runs").contains("text-1"));
    b.write("go", "");
    until(|| b.read("runs").contains("text-3"));
    send(&b, &at_b, &message(0)).exits(1).warns("cut-short");
    (1..4).for_each(|number| drop(send(&b, &at_b, &message(number)).exits(0)));
    assert_eq!(b.read("runs"), "text-0\ntext-1\ntext-2\ntext-3\n");
    b.run("verify").exits(0);
}

#[test]
fn a_waiting_announce_arrives_though_its_keys_are_newer_than_the_gateways_registry_file() {
    const REGISTRY: &str = "home/identity/agent-keys.json";
    let [a, b, c] = Database::new().machines();
    for agent in ["researcher", "writer"] {
        a.run(&format!("keys rotate {agent}")).exits(0);
    }
    let (first, at_b) = b.serve();
    let writer = a.agent("writer", &at_b, "echo Found.");
    a.run(&format!("spawn --gateway {at_b} --from researcher --agent writer look")).exits(0);
    until(|| metric(&at_b, "announces_waiting 1"));
    assert_eq!(first.signal(Signal::TERM), Some(0));
    drop(writer);

    assert_ne!(c.read(REGISTRY), a.read(REGISTRY));
    let (_second, at_c) = c.serve();
    let _writer = a.agent("writer", &at_c, "true");
    let _researcher = a.agent("researcher", &at_c, "(cat; echo) > part; mv part heard");
    assert!(written(&a, "heard").contains("Found."));
    assert_eq!(a.run("audit tail --action gateway.drop --json").exits(0).out, "");
}
