//! `handoff` and `audit append`.

use std::process::Command;

use serde_json::json;

use crate::support::*;

const REQUEST: &str = "handoff request --from researcher --to writer";

fn step(site: &Site, args: &str, payload: &str) -> String {
    site.pipe(args, payload).exits(0).out.trim_end().into()
}

#[test]
fn two_homes_that_share_only_public_keys_complete_a_handoff() {
    let (a, b) = (Site::empty(), Site::empty());
    a.run("init --agents researcher").exits(0);
    step(&b, &format!("init --agents writer --owner {}", step(&a, "keys public --owner", "")), "");
    step(&a, &format!("keys add writer --public {}", step(&b, "keys public writer", "")), "");
    step(&b, "keys import -", &step(&a, "keys export", ""));
    let config = json!({ "tools": { "agentToAgent": { "enabled": true, "allow": ["*"] } } });
    a.write(CONFIG, &config.to_string());

    let request = step(&a, &format!("{REQUEST} --id job"), "task");
    b.pipe(&format!("handoff ack --as writer {request}"), "task").exits(1).warns("not-allowed");
    b.write(CONFIG, &config.to_string());
    let ack = step(&b, &format!("handoff ack --as writer {request}"), "task");
    let result = step(&b, "handoff result --as writer job", "output");
    a.run(&format!("handoff record {result}")).exits(1).warns("out of order");
    a.run(&format!("handoff record {ack} {ack}")).exits(0).prints("Already had the ack");
    let accept = step(&a, &format!("handoff accept --as researcher {result}"), "output");
    b.run(&format!("handoff record {accept}")).exits(0);
    for site in [a, b] {
        assert_eq!(site.run("verify --json").exits(0).json()["handoffs"]["handoffs_valid"], 1);
        site.run("handoff show job").exits(0).prints("job  researcher -> writer  accepted");
    }
}

#[test]
fn a_wrong_payload_logs_an_alert_and_signs_nothing() {
    let site = Site::new();
    step(&site, &format!("{REQUEST} --id job"), "task");
    for (args, payload) in [("ack --as writer", "task"), ("accept --as researcher", "output")] {
        let (args, log) = (format!("handoff {args} job"), site.read(LOG));
        let refused = site.pipe(&args, &format!("{payload}\n")).exits(1).warns("payload mismatch");
        let added: serde_json::Value = site.read(LOG)[log.len()..].parse().unwrap();
        assert_eq!((&*refused.out, &added["action"]), ("", &json!("handoff.alert")));
        step(&site, &args, payload);
        step(&site, "handoff result --as writer job", "output");
    }
    site.run("verify").exits(0).prints("refused over their content: 2");
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let site = Site::new();
    let token = step(&site, &format!("{REQUEST} --id job"), "");
    let log = site.read(LOG);
    for (args, code, cause) in [
        ("handoff ack --as researcher job", 1, "wrong agent"),
        ("handoff result --as writer job", 1, "out of order"),
        ("handoff show other", 1, "no handoff other"),
        (&format!("handoff record {}", &token[..200]), 1, "altered or cut short"),
        (&format!("handoff decline --as writer job --reason {}", "x".repeat(501)), 1, "500"),
        (&format!("{REQUEST} --deadline soon"), 3, "a span such as"),
        ("handoff ack --as writer job absent.txt", 3, "cannot read absent.txt"),
        ("audit append --action handoff.ack", 1, "reserved"),
        ("audit append --action note --detail {", 3, "--detail"),
    ] {
        site.run(args).exits(code).warns(cause);
    }
    assert_eq!(site.read(LOG), log);
    let refusal =
        site.run("handoff request --from writer --to editor").exits(1).warns("not-allowed").err;
    let cause = refusal.trim().rsplit(": ").next().unwrap();
    assert_eq!(refusal.matches(cause).count(), 1, "{refusal}");
}

#[test]
fn list_and_show_name_what_is_overdue_and_draw_the_children() {
    let site = Site::new();
    step(&site, &format!("{REQUEST} --id job --deadline 1ms"), "");
    step(&site, "handoff ack --as writer job", "");
    step(&site, "handoff request --from writer --to researcher --id part --parent job", "");
    site.run("handoff decline --as researcher part --reason \x1b[2J").exits(1).warns("U+001B");
    step(&site, "handoff decline --as researcher part --reason \u{202e}on", "");
    site.run("handoff show job").exits(0).prints("acknowledged, overdue").prints("└─ part");
    assert!(!step(&site, "handoff show part", "").contains('\u{202e}'));
    let open = site.run("handoff list --open --json").exits(0).json()["handoffs"].take();
    assert_eq!((&open[0]["interaction_id"], open.get(1)), (&json!("job"), None));
    site.run("verify").exits(2).prints("warn overdue");
}

#[test]
fn handoffs_only_hides_other_warnings_but_not_a_broken_chain() {
    let site = Site::new();
    for event in ["session.start", "tool.call", "session.end --seq 3"] {
        site.run(&format!("audit append --session run --action {event}")).exits(0);
    }
    site.run("verify").exits(2).prints("skips from event 2 to 3");
    assert_eq!(site.run("verify --handoffs-only --json").exits(0).json().get("completeness"), None);
    let log = site.read(LOG);
    site.write(LOG, &log.replace("tool.call", "tool.halt"));
    site.run("verify --handoffs-only").exits(1).prints("chain_broken");
    site.write(LOG, &log);
    site.write("home/secrets/audit-chain.key", &"ab".repeat(32));
    site.run("verify").exits(1).prints("wrong chain key");
    site.run(REQUEST).exits(3).warns("chain key did not write");
}

#[test]
#[cfg(target_os = "linux")]
fn a_gibibyte_is_handed_off_in_under_64_mebibytes() {
    let site = Site::new();
    let mut shell = Command::new("sh");
    let script = format!("ulimit -v 65536 && head -c 1G /dev/zero | \"$0\" {REQUEST} --id big");
    shell.env_clear().env("HANDSEAL_HOME", site.path("home"));
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_handseal")]);
    run(shell, "").exits(0);
    site.run("handoff show big")
        .exits(0)
        .prints("49bc20df15e412a64472421e13fe86ff1c5165e18b2afccf160d4dc19fe68a14");
}
