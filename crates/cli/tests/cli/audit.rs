//! `audit tail` and `verify`.

use crate::support::*;

#[test]
fn tail_filters_before_it_counts() {
    let site = Site::new();
    let (first, note) =
        (site.hello(), site.run("sign --from writer --to writer --sibling note").exits(0).out);
    let reply = site.run("sign --from writer --to researcher thanks").exits(0).out;
    site.pipe("check", &[&*first, &first, &reply, &note].concat()).exits(1);
    for (filter, expected) in [
        ("-n 100", &[0, 1, 2, 3, 4, 5, 6, 7][..]),
        ("-n 2", &[6, 7]),
        ("-n 0", &[]),
        ("--agent researcher", &[4, 5, 6]),
        ("--action SIBLING.message.verify", &[7]),
        ("--outcome denied -n 1", &[5]),
        ("--outcome ok --agent researcher", &[4, 6]),
        ("--since 2001-01-01 -n 1", &[7]),
        ("--since 2999-01-01T00:00:00Z", &[]),
    ] {
        let records = site.run(&format!("audit tail --json {filter}")).exits(0).json_lines();
        let found: Vec<_> = records.iter().map(|record| record["seq"].as_u64().unwrap()).collect();
        assert_eq!(found, expected, "{filter}");
    }
    assert_eq!(site.run("audit tail --json").exits(0).out, site.read(LOG));
    site.run("audit tail").exits(0).prints("researcher -> agent:writer:main  replay: ");
}

#[test]
fn follow_prints_records_as_they_are_added() {
    let site = Site::new();
    let request = site.hello();
    site.pipe("check", &request).exits(0);
    let tail = site.start("audit tail --follow --agent writer");
    assert!(tail.line().contains(" ok "));
    site.pipe("check", &request).exits(1);
    assert!(tail.line().contains(" denied "));
}

#[test]
fn verify_tells_a_crash_from_an_edit_and_changes_nothing() {
    let site = Site::new();
    site.pipe("check", &[site.hello(), site.hello()].concat()).exits(0);
    let log = site.read(LOG);
    for (text, code, says) in [
        (&*log, 0, "The log verifies."),
        (&format!("{log}{{\"v\":1,"), 2, "torn_tail at record 6"),
        (log.trim_end(), 1, "covers 6 records, but the log has 5"),
        (&log.replacen("agent:writer:main", "agent:editor:main", 1), 1, "chain_broken at record 4"),
        (&log.replace('\n', "\r\n"), 1, "copy the log byte for byte"),
    ] {
        site.write(LOG, text);
        let before = site.files("");
        site.run("verify").exits(code).prints(says);
        assert_eq!(site.run("verify --json").exits(code).json()["integrity"]["valid"], code != 1);
        assert!(site.files("") == before);
    }
}

#[test]
fn a_collector_resumes_after_a_number_and_gets_codes() {
    let site = Site::new();
    let request = site.hello();
    site.pipe("check", &request.repeat(30)).exits(1);
    let seqs = |args: &str| {
        let records = site.run(&format!("audit tail --json {args}")).exits(0).json_lines();
        Vec::from_iter(records.iter().map(|record| record["seq"].as_u64().unwrap()))
    };
    assert_eq!(seqs("--after 4"), Vec::from_iter(5..34));
    assert_eq!(seqs("--after -1 -n 2"), [0, 1]);
    assert_eq!(seqs("--from researcher --to writer --outcome ok --until 2999-01-01"), [4]);
    assert_eq!(seqs("--reason replay --after 31"), [32, 33]);
    assert!(seqs("--after 33").is_empty() && seqs("--from writer").is_empty());
    site.run("audit tail --after 34").exits(1).warns("the log has 34 records");
    let last = site.run("audit tail --with-codes -n 1").exits(0).json();
    assert!(last["codes"][0] == "replay" && last["detail"]["codes"] == last["codes"]);

    let tail = site.start("audit tail --json --follow --after 32");
    assert!(tail.line().contains("\"seq\":33,"));
    site.pipe("check", &request).exits(1);
    assert!(tail.line().contains("\"seq\":34,"));
}

#[test]
fn an_export_is_read_with_no_home_and_one_message_is_proved() {
    let site = Site::new();
    site.pipe("check", &site.hello()).exits(0);
    site.pipe("handoff request --from researcher --to writer --id job", "task").exits(0);
    let owner = site.run("keys public --owner").exits(0).out.trim().to_owned();
    site.write("proof", &site.run("prove --record 4").exits(0).out);
    site.run("export audit").exits(0);
    site.run("keys revoke researcher --since 2001-01-01").exits(0);
    site.run("export revoked").exits(0);
    std::fs::remove_dir_all(site.path("home")).unwrap();
    site.write("text", "hello");
    site.run(&format!("verify --owner={owner} proof --payload text")).exits(0).prints("record 4");
    site.run(&format!("report --owner={owner} proof --out page.html")).exits(0);

    let before = site.files("");
    for (question, says) in [
        ("audit tail --from researcher", "agent:writer:main"),
        ("handoff list --open", "job"),
        ("handoff show job", "requested"),
    ] {
        site.run(&format!("{question} --log audit")).exits(0).prints(says).warns("give --owner");
        site.run(&format!("{question} --log audit --owner={owner}"))
            .exits(0)
            .warns("against the owner key");
        site.run(&format!("{question} --log revoked")).exits(1).prints("FAILS (key_revoked)");
    }
    assert!(site.files("") == before);
    let file = "audit/0000000000000000.jsonl";
    site.write(file, &site.read(file).replacen("agent:writer:main", "agent:writer:mail", 1));
    assert_eq!(site.run("audit tail --log audit").exits(1).warns("nothing in it is shown").out, "");
}
