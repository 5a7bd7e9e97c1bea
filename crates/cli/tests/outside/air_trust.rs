//! Stores that the real air-trust package writes.

use std::{env, process::Command};

use crate::support::{Running, Site, run};

const WRITER: &str = include_str!("air_trust_writer.py");
const VERIFY: &str = "verify --db store/events.db --key secret --keys .air-trust/keys --json";

fn python(site: &Site) -> Command {
    let python = env::var_os("XTASK_PYTHON").expect("`cargo xtask ci` sets XTASK_PYTHON");
    let mut command = Command::new(python);
    command.env_clear().env("HOME", site.path("")).current_dir(site.path(""));
    command
}

fn writer(site: &Site, journal_mode: &str) -> Command {
    let mut writer = python(site);
    writer.args(["-c", WRITER, "store/events.db", "secret", journal_mode]);
    writer
}

#[track_caller]
fn passes_untouched(site: &Site, records: &str, handoffs: u64) {
    let before = site.files("store");
    let report = site.run(VERIFY).exits(0).json();
    assert_eq!(report["integrity"]["records"].to_string(), records.trim());
    assert_eq!(report["completeness"]["sessions_complete"], 1);
    assert_eq!(report["handoffs"]["handoffs_valid"], handoffs);
    assert!(site.files("store") == before, "the store's folder changed");
}

#[test]
fn a_closed_store_passes() {
    for journal_mode in ["delete", "wal"] {
        let site = Site::empty();
        let records = run(writer(&site, journal_mode), "").exits(0).out;
        passes_untouched(&site, &records, 1);
    }
}

#[test]
fn a_report_on_a_store_has_the_verdict_and_findings() {
    let site = Site::empty();
    run(writer(&site, "delete"), "").exits(0);
    let report = "report --out r.html --db store/events.db --keys .air-trust/keys --key";
    site.run(&format!("{report} secret")).exits(0).prints("passes every check");
    site.run(&format!("{report} wrong")).exits(1).prints("fails verification");
    let page = site.read("r.html");
    assert!(page.contains("An air-trust store") && page.contains("The log appears altered"));
    assert!(!page.contains("id=\"handoffs\""), "it has a section that nothing was read for");
}

#[test]
fn a_store_passes_while_it_is_open_and_after_its_writer_is_killed() {
    for journal_mode in ["delete", "wal"] {
        let site = Site::empty();
        let mut writer = Running::start(writer(&site, journal_mode));
        passes_untouched(&site, &writer.line(), 1);
        let records = writer.ask("\n");
        assert_eq!(site.path("store/events.db-wal").exists(), journal_mode == "wal");
        passes_untouched(&site, &records, 2);
        drop(writer);
        passes_untouched(&site, &records, 2);
    }
}

#[test]
fn the_report_has_every_member_of_air_trusts_own() {
    let site = Site::empty();
    run(writer(&site, "delete"), "").exits(0);
    let ours = site.run(VERIFY).exits(0).json();
    let mut verify = python(&site);
    verify.args("-m air_trust verify --db store/events.db --key secret --json".split(' '));
    let theirs = run(verify, "").exits(0).json();
    for pass in ["integrity", "completeness", "handoffs"] {
        for (name, value) in theirs[pass].as_object().unwrap() {
            assert_eq!(ours[pass].get(name), Some(value), "{pass}.{name}");
        }
    }
}

#[test]
fn keys_are_found_where_air_trust_keeps_them() {
    let site = Site::empty();
    let verify = |key: &str| {
        let mut verify = site.command("verify --db events.db");
        verify.env("AIR_TRUST_KEY", key);
        run(verify, "")
    };
    site.write("events.db", "");
    verify("").exits(3).warns("no chain key");

    // Given no key, air-trust makes one.
    let mut writer = python(&site);
    writer.args(["-c", WRITER, "./events.db", "", "delete"]);
    run(writer, "").exits(0);
    verify("").exits(0);
    verify("other").exits(1).prints("wrong chain key");
    std::fs::remove_dir_all(site.path(".air-trust/keys")).unwrap();
    verify("").exits(2).prints("authorship was not checked");
}
