//! How the command and the report show a revocation.

use crate::support::*;

#[test]
fn every_view_marks_a_handoff_under_a_revoked_key() {
    let site = Site::new();
    let token = site.pipe("handoff request --from researcher --to writer --id job", "task");
    let token = token.exits(0).out;
    assert!(site.run("handoff show job --json").exits(0).json()["key_revoked"].is_null());
    site.run("keys revoke researcher").exits(0);
    site.pipe("handoff ack --as writer job", "task")
        .exits(1)
        .warns("key_revoked")
        .warns("declined");

    site.run("handoff list").exits(0).prints("requested, key revoked");
    site.run(&format!("handoff show {}", token.trim())).exits(0).prints("of \"researcher\"");
    let listed = site.run("handoff list --json").exits(0).json();
    assert_eq!(listed["handoffs"][0]["key_revoked"]["agent"], "researcher");
    site.run("verify").exits(2).prints("warn key_revoked");

    site.run("handoff decline --as writer job").exits(0);
    site.run("verify").exits(0).prints("1 resting on a revoked key");
    site.run("report --out r.html").exits(0);
    assert!(site.read("r.html").contains("Rests on a revoked key"));
}

#[test]
fn the_text_and_the_report_agree_with_the_exit_status_of_new_since() {
    let site = Site::new();
    site.pipe("check", &site.hello()).exits(0);
    site.write("kept", &site.run("checkpoint").exits(0).out);
    site.run("keys revoke researcher --since 2020-01-01").exits(0);
    site.run("verify --new-since kept").exits(1).prints("  fail key_revoked").prints("FAILS");
    site.run("report --out r.html --new-since kept").exits(1).prints("fails verification");
    assert!(!site.read("r.html").contains("Older: not"));

    site.write("kept", &site.run("checkpoint").exits(0).out);
    let later = site.run("verify --new-since kept").exits(0).prints("old fail key_revoked");
    assert!(!later.prints("old failures still stand").out.contains("The log verifies"));
    site.run("report --out r.html --new-since kept").exits(0).prints("no new findings");
    let page = site.read("r.html");
    assert!(page.contains("Older: not") && !page.contains(">Failed<"));
}
