//! A message is not `stale` for being overtaken by more than the nonces that are held in memory.

use std::process::Command;

use handseal::{Clock, Home, Request};
use serde_json::json;

use crate::support::*;

/// Enough to push two thousand out of memory.
const LATER: usize = 22_000;

fn flood(site: &Site, home: &Home, count: usize) -> Vec<String> {
    let (sender, checker, mut all) = (home.agent("main").unwrap(), home.checker().unwrap(), vec![]);
    for _ in 0..count / 500 {
        site.wait(1);
        let batch = Vec::from_iter((0..500).map(|_| sender.sign("ops", "x").unwrap().to_json()));
        checker.check_all(&batch).iter().for_each(assert_delivered);
        all.extend(batch);
    }
    all
}

#[test]
fn an_overtaken_message_is_delivered_once_unless_the_log_cannot_show_that_it_is_new() {
    let (site, home) = Site::new();
    let mut early = Vec::from_iter((0..8).map(|_| hello(&home)));
    let first = hello(&home);
    assert_delivered(&home.check(first.clone()));
    let flooded = Request::from_json(&flood(&site, &home, LATER)[1500]).unwrap();
    let mut spent = vec![first.clone(), flooded];
    let mut takes_each_once = |home: &Home| {
        spent.extend(early.pop());
        assert_delivered(&home.check(spent.last().unwrap().clone()));
        spent.iter().for_each(|request| assert_rejected(&home.check(request.clone()), "replay"));
    };
    // From memory, from the file, from what another process logged, and from the log alone.
    takes_each_once(&home);
    takes_each_once(&site.restart());
    takes_each_once(&home);
    site.remove(NONCES);
    takes_each_once(&site.restart());
    takes_each_once(&site.restart());
    drop(home);

    let copy = || {
        let copy = Site::by(&site.clock);
        let copied = Command::new("cp").arg("-R").args([site.path("."), copy.path("")]).status();
        assert!(copied.unwrap().success());
        copy
    };
    let hidden = copy();
    let nonce = first.envelope().unwrap().claims().nonce.to_string();
    hidden.write(LOG, site.read(LOG).replacen(&nonce, &"A".repeat(nonce.len()), 1));
    assert_rejected(&hidden.restart().check(first.clone()), "stale");

    let small = copy();
    small.configure(json!({ "maxNonces": 20_001 }));
    let home = small.restart();
    flood(&small, &home, 1_500);
    let late = early.pop().unwrap();
    for request in [&first, &late] {
        assert_rejected(&home.check(request.clone()), "stale");
        assert_rejected(&small.restart().check(request.clone()), "stale");
    }
    let takes_it_once = |site: &Site| {
        assert_delivered(&site.restart().check(late.clone()));
        let home = site.restart();
        [&first, &late]
            .into_iter()
            .for_each(|it| assert_rejected(&home.check(it.clone()), "replay"));
    };
    small.configure(json!({ "maxNonces": 100_000 }));
    takes_it_once(&small);

    // A clock that is fast has every block forgotten.
    let now = site.clock.now();
    site.wait(7200);
    flood(&site, &site.restart(), 1_500);
    site.clock.set(now);
    takes_it_once(&site);
}

#[test]
fn a_message_that_was_delivered_with_no_record_is_not_taken_for_new() {
    let (site, home) = Site::new();
    site.configure(json!({ "mode": "warn" }));
    assert_delivered(&home.check(hello(&home)));
    site.wait(1);
    let (unlogged, lock) = (hello(&home), site.path("chain/lock"));
    site.remove("chain/lock");
    std::fs::create_dir(&lock).unwrap();
    assert!(home.check(unlogged.clone()).delivery().is_some());
    std::fs::remove_dir(lock).unwrap();

    // It expires and is forgotten, and a wider window then lets its date in again.
    site.wait(400);
    assert_delivered(&home.check(hello(&home)));
    site.configure(json!({ "mode": "enforce", "maxAgeSeconds": 3600 }));
    assert_rejected(&home.check(unlogged.clone()), "stale");
    assert_rejected(&site.restart().check(unlogged), "stale");
}

#[test]
fn a_nonce_that_was_seen_in_a_commit_that_then_failed_is_not_spent() {
    let (site, home) = Site::new();
    assert_delivered(&home.check(hello(&home)));
    home.flush();
    let files = [LOG, CHECKPOINT, NONCES, WATERMARK[0], WATERMARK[1]];
    let (before, request) = (files.map(|file| site.read(file)), hello(&home));
    assert_delivered(&site.restart().check(request.clone()));
    // As if that process were still waiting for its sync, and held the lock.
    files.iter().zip(&before).skip(1).for_each(|(file, text)| site.write(file, text));
    site.remove("chain/lock");
    std::fs::create_dir(site.path("chain/lock")).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(20));
    assert_rejected(&home.check(hello(&home)), "unavailable");

    site.write(LOG, &before[0]);
    std::fs::remove_dir(site.path("chain/lock")).unwrap();
    assert_delivered(&home.check(request));
}
