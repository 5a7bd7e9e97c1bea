//! What an auditor and an owner run.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

fn owner(site: &Site) -> String {
    site.run("keys public --owner").exits(0).out.trim().into()
}

#[test]
fn an_auditor_with_no_home_verifies_an_export_and_a_proof() {
    let site = Site::new();
    site.pipe("check", &site.hello()).exits(0);
    site.write("task", "Summarise");
    site.run("handoff request --from researcher --to writer --id job task").exits(0);
    site.write("kept", &site.run("checkpoint").exits(0).out);
    site.run("verify").exits(2);
    site.run("verify --new-since kept").exits(0).prints("missing_ack");
    site.run("handoff ack --as writer job task").exits(0);
    site.pipe("handoff result --as writer job", "done").exits(0);
    site.run("export out").exits(0);
    site.write("proof", &site.run("prove job").exits(0).out);
    site.run("prove other").exits(1).warns("no handoff");

    let (real, other) = (owner(&site), owner(&Site::new()));
    let secrets = [
        site.read("home/secrets/audit-chain.key"),
        "PRIVATE".into(),
        "hello".into(),
        "Summarise".into(),
    ];
    for file in site.files("out").into_values().map(|bytes| String::from_utf8(bytes).unwrap()) {
        assert!(!secrets.iter().any(|secret| file.contains(secret.trim())));
    }
    fs::remove_dir_all(site.path("home")).unwrap();
    site.write("near", "Summarise\n");
    for path in ["out", "proof"] {
        let verify = |options: &str| site.run(&format!("verify --owner {real} {path}{options}"));
        verify("").exits(0).prints("MACs were not checked");
        verify(" --payload task").exits(0).prints("by researcher to writer, agreed by both");
        verify(" --payload near").exits(1).prints("only by a final newline");
        site.run(&format!("verify --owner {other} {path}")).exits(1).prints("untrusted_owner");
    }
    site.run(&format!("verify --owner {real} out --checkpoint kept")).exits(0).prints("extends");
    site.run(&format!("verify --owner {real} proof"))
        .exits(0)
        .prints("result of handoff job, by writer");
    site.run(&format!("verify --owner {real} task")).exits(3).warns("neither");
    assert!(!site.path("home").exists());
}

#[test]
fn a_log_rebuilt_with_new_keys_fails_when_pinned_and_is_not_vouched_for_when_not() {
    let (real, rebuilt) = (Site::new(), Site::new());
    rebuilt.pipe("check", &rebuilt.hello()).exits(0);
    rebuilt.write("home/policy/owners.json", &real.read("home/policy/owners.json"));
    rebuilt.run("verify").exits(1).prints("untrusted_owner");
    rebuilt.remove("home/policy/owners.json");
    let unpinned = rebuilt.run("verify").exits(0).prints("anybody could have written it");
    assert!(!unpinned.out.contains("The log verifies"));
    assert_eq!(
        rebuilt.run("verify --json").exits(0).json()["evidence"]["owners"],
        serde_json::json!([])
    );
}

#[test]
fn a_running_check_follows_a_rotation_a_revocation_and_a_recovery() {
    let site = Site::new();
    let (mut check, early) = (site.start("check --json"), site.hello());
    let mut decides = |request: &str, word: &str| {
        let verdict = check.ask(request);
        assert!(verdict.contains(&format!("\"{word}\"")), "{verdict}");
    };
    decides(&site.hello(), "deliver");
    site.run("keys rotate researcher").exits(0);
    decides(&early, "deliver");
    decides(&site.hello(), "deliver");
    let late = site.hello();
    site.run("keys revoke researcher").exits(0);
    decides(&late, "revoked");
    site.pipe(SIGN, "hello").exits(1).warns("revoked");
    site.run("keys list").exits(0).prints("retired").prints("revoked");
    site.run("verify").exits(0).prints("3 of 3 valid");

    site.run("keys rotate researcher").exits(0);
    site.remove(LOG);
    decides(&site.hello(), "unavailable");
    site.run("recover").exits(0).prints("set-aside-");
    decides(&site.hello(), "deliver");
    site.run("verify").exits(2).prints("log_recovered");
}

#[test]
fn serve_needs_its_log_key_and_leaves_a_checkpoint_of_everything() {
    let site = Site::new();
    let key = site.read("home/secrets/log-key.json");
    site.remove("home/secrets/log-key.json");
    for command in ["check", &format!("serve {ANY_PORT}")] {
        site.run(command).exits(3).warns("log-key.json is missing");
    }
    site.write("home/secrets/log-key.json", &key);
    let (server, url) = site.serve(ANY_PORT);
    let _writer = site.agent("writer", &url, "echo Noted.");
    site.run(&format!("send --gateway {url} --from researcher --to writer hello")).exits(0);
    assert_eq!(server.signal(Signal::TERM), Some(0));
    site.run("verify").exits(0).prints("and 0 lie beyond it");
}
