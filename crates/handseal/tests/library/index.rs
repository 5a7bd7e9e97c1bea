//! The index is a cache: whatever becomes of it, the answers are the log's.

use std::{fs, thread, time::Duration};

use handseal::{Filter, Home, Outcome, handoff::Record};
use handseal_audit::{Event, Head, leaf_hash};
use serde_json::{Value, json};

use crate::support::{forger::Forger, *};

const INDEX: &str = "cache/index-1.sqlite";

/// Adds `count` events in one commit. Their times go back and forth, as clocks do.
fn pad(home: &Home, count: u64) {
    let (key, mut log) = (Forger::of(home).key, home.store().lock().unwrap());
    let last = log.read_back().next().unwrap().unwrap().bytes;
    let mut head = Head { records: log.read(0).count() as u64, hash: leaf_hash(&last) };
    let line = |n: u64| {
        let event = Event {
            outcome: if n % 301 == 7 { Outcome::Denied } else { Outcome::Ok },
            identity: Some(if n % 97 == 7 { "qa" } else { "main" }),
            ..Event::new(if n % 700 == 255 { "rare" } else { "common" }, &n)
        };
        let time = START.after(Duration::from_millis(n * 100 + n % 13 * 700));
        head.append(&key, time, &event).unwrap()
    };
    log.commit(&(0..count).map(line).collect::<Vec<_>>(), None).unwrap();
}

/// Opens a handoff, and leaves it far enough behind to be in the saved index.
fn buried(home: &Home, name: &str) -> Record {
    let request = agents(home)[0].request_with(&opening(name, "ops")).unwrap();
    pad(home, 300);
    home.handoff(request.id()).unwrap();
    request
}

#[test]
fn nothing_that_becomes_of_the_index_changes_an_answer() {
    let (other_site, other) = Site::new();
    for name in ["a", "b", "c"] {
        buried(&other, name);
    }
    let foreign = fs::read(other_site.path(INDEX)).unwrap();
    for running in [false, true] {
        for mishap in ["deleted", "stale", "garbage", "empty", "cut", "foreign"] {
            let (site, home) = Site::new();
            let first = buried(&home, "first");
            let stale = fs::read(site.path(INDEX)).unwrap();
            let second = buried(&home, "second");
            match mishap {
                "deleted" => fs::remove_dir_all(site.path("cache")).unwrap(),
                "stale" => site.write(INDEX, stale),
                "garbage" => site.write(INDEX, [0x55; 9000]),
                "empty" => site.write(INDEX, []),
                "cut" => site.write(INDEX, &stale[..5000]),
                _ => site.write(INDEX, &foreign),
            }
            let home = if running { home } else { site.restart() };
            for request in [first, second] {
                let again = agents(&home)[0].request_with(&opening(request.id().as_str(), "ops"));
                assert_eq!(again.unwrap().hash(), request.hash(), "{mishap}, running: {running}");
            }
            assert!(fs::read(site.path(INDEX)).unwrap().starts_with(b"SQLite"), "{mishap}");
        }
    }
}

#[test]
fn homes_that_share_an_index_agree_on_every_handoff() {
    let (site, home) = Site::new();
    let steps = || {
        let home = site.restart();
        (0..5).map(|name| buried(&home, &name.to_string()).hash()).collect::<Vec<_>>()
    };
    let seen =
        thread::scope(|scope| [(); 3].map(|()| scope.spawn(steps)).map(|t| t.join().unwrap()));
    assert!(seen.iter().all(|hashes| *hashes == seen[0]));
    let report = home.verify().unwrap();
    assert_eq!(report.findings().map(|found| found.issue).collect::<Vec<_>>(), ["missing_ack"; 5]);
}

#[test]
fn a_filtered_tail_equals_a_plain_scan() {
    let (site, home) = Site::new();
    // The index is saved in several parts, none of which ends with a block.
    for (name, count) in [("a", 1500), ("b", 800), ("c", 90)] {
        buried(&site.restart(), name);
        pad(&home, count);
    }
    let all = records(home.store());
    let late = START.after(Duration::from_millis(80_500));
    for choice in 1..16 {
        let filter = Filter {
            agent: (choice & 1 != 0).then(|| id("qa")),
            action: (choice & 2 != 0)
                .then(|| if choice & 5 == 0 { "rare" } else { "common" }.into()),
            outcome: (choice & 4 != 0).then_some(Outcome::Denied),
            since: (choice & 8 != 0).then_some(late),
        };
        let matches = |record: &&Value| {
            filter.agent.as_ref().is_none_or(|_| record["identity"] == "qa")
                && filter.action.as_ref().is_none_or(|action| record["action"] == **action)
                && filter.outcome.is_none_or(|outcome| record["outcome"] == json!(outcome))
                && filter.since.is_none_or(|since| record["time"].as_str() >= json!(since).as_str())
        };
        let scanned: Vec<_> = all.iter().filter(matches).cloned().collect();
        for count in [1, 20, 5000] {
            let lines = home.tail(filter.clone()).last(count).unwrap();
            let found = lines.iter().map(|line| serde_json::from_slice(&line.bytes).unwrap());
            let expected = &scanned[scanned.len().saturating_sub(count)..];
            assert!(found.collect::<Vec<Value>>() == expected, "{filter:?}, {count}");
        }
    }
}
