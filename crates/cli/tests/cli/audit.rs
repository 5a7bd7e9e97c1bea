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
