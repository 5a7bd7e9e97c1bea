//! What `report` reads, writes and refuses. The `outside` suite opens the page in a browser.

use crate::support::*;

#[track_caller]
fn page(site: &Site, source: &str, exit: i32) -> String {
    site.run(format!("verify {source}").trim()).exits(exit);
    site.run(format!("report --out r.html {source}").trim()).exits(exit).prints("Wrote r.html");
    site.read("r.html")
}

#[track_caller]
fn says(page: &str, texts: &[&str]) {
    for text in texts {
        assert!(page.contains(text), "no {text:?} in {page}");
    }
}

#[test]
fn the_verdict_and_the_exit_status_are_those_of_verify() {
    let site = Site::new();
    site.pipe("check", &site.hello()).exits(0);
    says(&page(&site, "", 0), &["<h1>This log passes every check", "1 of 1 signatures valid"]);
    site.pipe("handoff request --from researcher --to writer", "task").exits(0);
    says(&page(&site, "", 2), &["<h1>This log passes, with warnings", "A task has no answer"]);
    site.write("kept", &site.run("checkpoint").exits(0).out);
    says(&page(&site, "--new-since kept", 0), &["<h1>This log has no new findings", "Older: not"]);
    site.write(LOG, &site.read(LOG).replace("agent:writer:main", "agent:writer:other"));
    says(&page(&site, "", 1), &["<h1>This log fails verification", "The log appears altered"]);
}

#[test]
fn only_a_log_that_a_pinned_owner_vouches_for_is_said_to_prove_anything() {
    let (site, proves) = (Site::new(), "What this proves");
    site.pipe("check", &site.hello()).exits(0);
    says(&page(&site, "", 0), &[proves, "Who signed", "could have left records out"]);

    site.remove("home/policy/owners.json");
    for exit in [0, 2] {
        let page = page(&site, "", exit);
        says(&page, &["not shown to be authentic</h1>", "verdict warn", "anybody could have"]);
        assert!(!["log passes", "No sign of", proves].iter().any(|claim| page.contains(claim)));
        site.pipe("handoff request --from researcher --to writer", "task").exits(0);
    }
    let failed = Site::new();
    failed.pipe("check", &failed.hello()).exits(0);
    failed.run("keys revoke researcher --since 2020-01-01").exits(0);
    assert!(!page(&failed, "", 1).contains(proves));
}

#[test]
fn an_export_and_a_proof_need_no_home() {
    let (site, auditor) = (Site::new(), Site::empty());
    site.pipe("handoff request --from researcher --to writer --id notes", "task").exits(0);
    site.run("handoff decline --as writer notes").exits(0);
    site.run(&format!("export {}", auditor.path("export").display())).exits(0);
    auditor.write("proof", &site.run("prove notes").exits(0).out);
    let key = site.run("keys public --owner").exits(0).out;
    let other = Site::new().run("keys public --owner").exits(0).out;
    for (path, words) in [("export", "An exported log"), ("proof", "A proof of one handoff")] {
        let source = |key: &str| format!("--owner {} {path}", key.trim());
        says(&page(&auditor, &source(&key), 0), &[words, key.trim(), "Declined", "Not used"]);
        says(&page(&auditor, &source(&other), 1), &["unknown owner", "Cannot be relied on"]);
    }
    let over_the_proof = format!("report --force --out proof --owner {} proof", key.trim());
    auditor.run(&over_the_proof).exits(3).warns("the evidence itself");
}

#[test]
fn a_backdated_revocation_shows_in_findings_and_key_history() {
    let site = Site::new();
    site.pipe("check", &site.hello()).exits(0);
    site.run("keys rotate writer").exits(0);
    site.run("keys revoke researcher --since 2020-01-01").exits(0);
    let history = ["New key registered", "Key retired as of", "Key revoked as of 2020-01-01"];
    let page = page(&site, "", 1);
    says(&page, &history);
    says(&page, &["Signed with a revoked key", "Let in, not verified"]);
    assert!(!page.contains("Messages delivered"));
}

#[test]
fn a_sender_is_only_claimed_unless_its_signature_holds() {
    let site = Site::new();
    site.pipe("check", &site.hello().replace("hello", "other")).exits(1);
    let page = page(&site, "", 0);
    says(&page, &["It was changed after signing", "warn\">claimed<", "<i>Not proven</i>"]);
    assert!(!page.contains("<title>researcher</title>"), "the picture blames the claimed sender");
}

#[test]
fn only_an_earlier_report_is_replaced_unasked() {
    let site = Site::new();
    site.write("notes.html", "<!doctype html>mine");
    site.run("report --out notes.html").exits(3).warns("not an earlier report");
    assert_eq!(site.read("notes.html"), "<!doctype html>mine");
    site.run("report --out notes.html --force").exits(0);
    site.run("report --out notes.html").exits(0);
    site.run("report --force --out home").exits(3).warns("not a plain file");
}

#[test]
fn nothing_is_written_into_the_folder_of_a_log() {
    let site = Site::new();
    site.run("export export").exits(0);
    std::os::unix::fs::symlink("home/chain", site.path("link")).unwrap();
    let before = site.files("");
    for out in [LOG, "home/chain/r.html", "link/r.html", "export/r.html"] {
        site.run(&format!("report --force --out {out}")).exits(3).warns("holds a log");
    }
    assert!(site.files("") == before);
}
