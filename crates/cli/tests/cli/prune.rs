//! `prune`, and verifying what it leaves.

use std::{sync::Arc, time::Duration};

use handseal::{Clock, Home, ManualClock, SystemClock};
use serde_json::Value;

use crate::command::Site;

const DAY: Duration = Duration::from_secs(86_400);

/// A home with a message from each of 30, 20 and 10 days ago, and its owner's key.
fn month() -> (Site, String) {
    let (site, clock) =
        (Site::empty(), Arc::new(ManualClock::new(SystemClock.now().before(30 * DAY))));
    let options =
        Home::at(site.path("home")).secrets(site.path("home/secrets")).clock(clock.clone());
    let home = options.init(["researcher", "writer"], None).unwrap();
    for _ in 0..3 {
        let request = home.agent("researcher").unwrap().sign("writer", "hello").unwrap();
        assert!(home.check(request).is_verified());
        clock.advance(10 * DAY);
    }
    let owner = home.local_owner().unwrap().unwrap().to_string();
    drop(home);
    (site, owner)
}

#[test]
fn archives_verify_alone_and_with_the_log() {
    let (site, owner) = month();
    let mut running = site.start("check --json");
    assert!(running.ask(&site.hello()).contains("\"verified\":true"));
    site.run("prune --before 25d --archive a")
        .exits(0)
        .prints("Moved 5 records")
        .prints("starts at record 5");
    let pruned: Value =
        site.run("prune --before 15d --archive b --json").exits(0).out.parse().unwrap();
    assert_eq!([&pruned["records"], &pruned["start"]], [1, 6]);
    site.run("prune --before 15d --archive c").exits(0).prints("nothing was changed");
    assert!(!site.path("c").exists() && running.ask(&site.hello()).contains("\"verified\":true"));

    site.run("verify").exits(0).prints("starts at record 6").prints("3 of 3 valid");
    site.run("verify --archive a --archive b").exits(0).prints("5 of 5 valid");
    site.run("verify --archive a").exits(1).prints("archive_missing");
    site.run("verify --archive nowhere").exits(3).warns("nowhere");
    site.run("doctor").exits(0);
    site.run("export live").exits(0);
    site.run(&format!("verify --owner {owner} b")).exits(0).prints("It is an archive");
    site.run(&format!("verify --owner {owner} live b a")).exits(0).prints("3 parts");
    site.run(&format!("verify --owner {owner} live --archive a b")).exits(0).prints("3 parts");
    site.run(&format!("report --owner {owner} a live --out page")).exits(1);
    site.run("report --archive a b --out page").exits(0);
}

#[test]
fn it_must_be_told_where_the_records_go_and_leaves_a_day() {
    let (site, _) = month();
    site.run("prune --before 25d").exits(3).warns("--archive").warns("--discard");
    site.run("prune --before 25d --discard --archive a").exits(3).warns("cannot be used with");
    site.run("prune --before 23h --discard").exits(3).warns("24 hours");
    site.run("prune --before 24h --discard").exits(0).prints("Discarded 7 records");
    site.run("verify").exits(0).prints("0 of 0 valid");
}

#[test]
fn what_is_pruned_is_never_answered_with_silence() {
    let (site, owner) = month();
    site.run("prune --before 6mo --discard").exits(0).prints("nothing was changed");
    site.run("prune --before 25d --archive a").exits(0);
    site.run("export live").exits(0);
    for question in ["--since 1y --until 26d", "--until 26d", "--since 40d --log live"] {
        site.run(&format!("audit tail {question}")).exits(0).warns("starts at record 5");
    }
    assert!(site.run("audit tail --since 15d").exits(0).err.is_empty());
    site.run("audit tail --after -1").exits(1).warns("starts at record 5");
    site.run(&format!("verify --owner {owner} a")).exits(0).prints("5 of the log's 9 records");
    site.run("prune --before 15d --archive a").exits(3).warns("keep it");
}

#[test]
fn a_slip_in_copying_an_archive_is_named_as_that() {
    let (site, owner) = month();
    site.run("prune --before 25d --archive a").exits(0);
    site.run("export live").exits(0);
    let kept = site.run("checkpoint").exits(0).out;
    site.write("kept", &String::from_iter(kept.lines().map(|line| format!("    {line} \n"))));
    let origin = kept.lines().next().unwrap().to_uppercase();
    site.run(&format!("verify --owner {owner} a live --checkpoint kept --origin \"{origin}\"."))
        .exits(0);

    let later =
        handseal_fs::list(&site.path("a"), "later").unwrap().remove(0).display().to_string();
    site.run(&format!("verify --owner {owner} {later}")).exits(3).warns("one file of a log");
    site.write(&later, &site.read(&later).replace('\n', "\r\n"));
    for parts in ["a", "a live"] {
        site.run(&format!("verify --owner {owner} {parts}")).exits(3).warns("CRLF");
    }
}
