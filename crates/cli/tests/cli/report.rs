//! What `report` reads, writes and refuses. The `outside` suite opens the page in a browser.

use handseal_audit::{Cosigner, Existed, WitnessKey, Witnessed};
use handseal_report::{Page, ReportData, Source};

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
    assert!(!page.contains("<p><bdi>researcher</bdi>"), "the picture blames the claimed sender");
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

#[test]
fn no_file_that_the_check_reads_is_replaced() {
    let site = Site::new();
    let kept = site.run("checkpoint").exits(0).out;
    site.write("k", &kept);
    std::os::unix::fs::symlink("k", site.path("link")).unwrap();
    for input in ["--checkpoint k", "--checkpoint link", "--new-since ./k", "--bundle k"] {
        site.run(&format!("report {input} --out k --force")).exits(3).warns("checked with");
    }
    assert_eq!(site.read("k"), kept);
}

#[test]
fn a_changed_date_is_named_and_not_shown_and_the_advice_fits_the_reader() {
    let site = Site::new();
    site.pipe("handoff request --from researcher --to writer --id notes", "task").exits(0);
    site.run("handoff decline --as writer notes").exits(0);
    site.run("export export").exits(0);
    site.write("task", "task");
    let outsider =
        format!("--owner {} export", site.run("keys public --owner").exits(0).out.trim());
    for (file, source, advice, absent) in [
        (
            "export/0000000000000000.jsonl",
            &*outsider,
            "Ask the keeper for a new one",
            "own chain key",
        ),
        (LOG, "", "handseal recover", "sk the keeper"),
    ] {
        let log = site.read(file);
        site.write(file, &log.replace("\"seq\":4,\"time\":\"20", "\"seq\":4,\"time\":\"21"));
        let verified = site.run(format!("verify --payload task {source}").trim()).exits(1);
        verified
            .prints("chain_broken at record 4")
            .prints("handoffs      doubt 0 of 1 valid")
            .prints("were not searched.\nNo valid record signed");
        let page = page(&site, source, 1);
        says(&page, &["Requested: altered", "Cannot be relied on", "Not verified", advice]);
        let false_date = format!("21{}", &log.split("\"time\":\"20").nth(5).unwrap()[..8]);
        for claim in [">Passed<", absent, &false_date] {
            assert!(!page.contains(claim), "{claim} in {page}");
        }
    }
}

#[test]
fn the_top_counts_the_unverified_messages_that_warn_mode_delivered() {
    let site = Site::new();
    site.set_mode("warn");
    let changed = [site.hello(), site.hello()].concat().replace("hello", "other");
    site.pipe("check", &changed).exits(2);
    site.run("verify").exits(0).prints("Unverified messages that warn mode delivered: 2");
    assert_eq!(site.run("verify --json").exits(0).json()["messages"]["delivered_unverified"], 2);
    let page = page(&site, "", 0);
    let (top, rest) = page.split_once("</header>").unwrap();
    says(top, &["verdict warn", "2 unverified messages were delivered"]);
    assert!(!top.contains("No sign of tampering") && !top.contains("rejected</a>"));
    let (flagged, rejected) = rest.split_once("<section id=\"rejected\">").unwrap();
    assert!(flagged.contains("Delivered at records 4-5") && !rejected.contains("payload-mismatch"));
}

#[test]
fn findings_that_are_not_listed_are_given_as_ranges_and_a_key_has_one_name() {
    let site = Site::new();
    let home = handseal::Home::open(site.path("home")).unwrap();
    let researcher = home.agent("researcher").unwrap();
    for _ in 0..119 {
        assert!(home.check(researcher.sign("writer", "hello").unwrap()).delivery().is_some());
    }
    let key = home.public_key(&"researcher".parse().unwrap()).unwrap();
    drop((researcher, home));
    site.run("keys revoke researcher --since 2020-01-01").exits(0).prints(&key.id().to_string());
    let page = page(&site, "", 1);
    says(&page, &["94 more findings", "at records 29-122", "119 in all", "“handseal verify”"]);
    says(&page, &[&format!("key {} of", key.id().short()), &format!(">{}</code>", key.id())]);
    assert!(!page.contains(&format!(">{key}<")));
}

#[test]
fn a_hindi_name_keeps_its_marks() {
    let site = Site::new();
    site.run("audit append --action step --session सत्र-समीक्षा").exits(0);
    site.run("verify").exits(2).prints("session \"सत्र-समीक्षा\" has no start");
    says(&page(&site, "", 2), &["सत्र-समीक्षा"]);
}

#[test]
fn a_page_points_to_the_browsers_verifier_unless_that_made_it() {
    let site = Site::new();
    let written = page(&site, "", 0);
    says(&written, &["It is not signed", "verify.html"]);
    assert!(!written.contains("://"));
    let report = handseal::Home::open(site.path("home")).unwrap().verify().unwrap();
    let own = Page::new(&report, Source::Export, ReportData::default(), handseal::Timestamp(0));
    let own = own.in_readers_browser().to_string();
    assert!(!own.contains("It is not signed") && !own.contains("verify.html"));
}

#[test]
fn the_page_names_the_origin_and_the_witnesses_and_dates_each_step() {
    let site = Site::new();
    site.pipe("handoff request --from researcher --to writer --id notes", "task").exits(0);
    site.run("handoff decline --as writer notes").exits(0);
    let (home, mut data) =
        (handseal::Home::open(site.path("home")).unwrap(), ReportData::default());
    let mut report = home.verify_with(home.verifier().unwrap().observe(&mut data)).unwrap();
    let steps = [(5, 86_400_000), (6, 172_800_000)]
        .map(|(records, by)| Existed { records, by: handseal::Timestamp(by) });
    let vkey = WitnessKey::new("witness.example", home.log_key().unwrap()).unwrap();
    let witnessed = report.witnesses.insert(Witnessed {
        origin: "handseal/0123".into(),
        quorum: 1,
        records: 6,
        cosigners: vec![Cosigner { vkey, latest: Some(steps[1]) }],
        ..Witnessed::default()
    });
    steps.into_iter().for_each(|step| witnessed.times.insert(step));
    let page = Page::new(&report, Source::Home, data, handseal::Timestamp(0)).to_string();
    says(&page, &["handseal/0123", "Compare it with the name", "<bdi>witness.example</bdi>"]);
    says(&page, &["the first 6 records by 1970-01-03", "Records 0-4</td><td><time>1970-01-02"]);
    says(&page, &["Witnessed by <time>1970-01-02", "Witnessed by <time>1970-01-03"]);
    assert!(!page.contains("has not been rewritten,</b>"), "its origin was not checked");

    // Two compared proofs are cosigned, and have no times in common.
    report.witnesses.as_mut().unwrap().times = Default::default();
    let page = Page::new(&report, Source::Proof, ReportData::default(), handseal::Timestamp(0));
    says(&page.to_string(), &["cosigned</a> each proof"]);
}

#[test]
fn the_page_of_one_records_proof_says_what_that_record_is() {
    let site = Site::new();
    site.pipe("check", &[site.hello(), site.hello().replace("hello", "other")].concat()).exits(1);
    let source = format!("--owner {} proof", site.run("keys public --owner").exits(0).out.trim());
    for (record, shown) in [(4, "logged as ok, signed by researcher"), (5, "It was changed after")]
    {
        let proof = site.run(&format!("prove --record {record}")).exits(0).out;
        site.write("proof", &proof);
        let sound = page(&site, &source, 0);
        let what = format!("What it shows</dt><dd><bdi>Record {record},");
        says(&sound, &["A proof of one record", &what, shown]);
        assert!(!sound.contains("<h2>Handoffs"));
        site.write("proof", &proof.replace("agent:writer:main", "agent:editor:main"));
        let changed = page(&site, &source, 1);
        assert!(![&*what, shown, ">Passed<"].iter().any(|claim| changed.contains(claim)));
    }
}

#[test]
fn the_page_says_which_part_of_a_pruned_log_it_covers() {
    let site = Site::new();
    let mut report = handseal::Home::open(site.path("home")).unwrap().verify().unwrap();
    report.integrity.records = 900;
    let mut page = |start, end| {
        let evidence = report.evidence.as_mut().unwrap();
        (evidence.start, evidence.end) = (start, end);
        Page::new(&report, Source::Export, ReportData::default(), handseal::Timestamp(0))
            .to_string()
    };
    let (first, last, on_trust) =
        (page(0, Some(300)), page(600, None), "is the keeper's word,</b>");
    says(&first, &["<h1>This archive passes", "An archive of records 0 to 299", "300 of the log"]);
    says(&last, &["<h1>This log passes", "starts at record 600", "300 of the log", on_trust]);
    assert!(!first.contains(on_trust) && !page(0, None).contains("<dt>Extent"));
}
