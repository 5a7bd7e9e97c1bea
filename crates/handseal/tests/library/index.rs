//! The index is a cache: whatever becomes of it, the answers are the log's.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use handseal::{
    AppEvent, Error, Filter, Home, LedgerError, Outcome,
    handoff::Record,
    store::{FileStore, Log, LogLine, Store, StoreError, Transaction},
};
use handseal_audit::{Event, Head, leaf_hash};
use rusqlite::{Connection, params};
use serde_json::{Value, json};

use crate::support::{forger::Forger, *};

const INDEX: &str = "cache/index-3.sqlite";
const OPEN: &str = "cache/open-handoffs.json";

/// Adds `count` events in one commit. Their times go back and forth, as clocks do.
fn pad(home: &Home, count: u64) {
    let (key, mut log) = (Forger::of(home).key, home.store().lock().unwrap());
    let last = log.read_back().next().unwrap().unwrap().bytes;
    let mut head = Head { records: log.read(0).count() as u64, hash: leaf_hash(&last) };
    let line = |n: u64| {
        let event = Event {
            outcome: if n % 301 == 7 { Outcome::Denied } else { Outcome::Ok },
            identity: Some(if n % 97 == 7 { "qa" } else { "main" }),
            scope: Some(["agent:ops:main", "qa", "sibling:main"][(n % 89 % 3) as usize]),
            ..Event::new(if n % 700 == 255 { "rare" } else { "common" }, &n)
        };
        let time =
            START.after(Duration::from_millis(n * 100 + n % 13 * 700 + n / 1000 * 3_000_000));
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
fn a_claim_is_logged_once_and_found_however_old() {
    let (site, home) = Site::new();
    assert_eq!(home.holder("job.1").unwrap(), None);
    assert_eq!(home.claim("job.1", "first").unwrap(), "first");
    pad(&home, 300);
    // In a later block, so that the index has both.
    home.append_event(AppEvent::new("job.1"), &json!({ "holder": "later" })).unwrap();
    assert_eq!(home.claim("job.10", "other").unwrap(), "other");
    pad(&home, 300);
    let records = || home.store().snapshot().unwrap().read(0).count();
    let before = records();
    assert_eq!(home.claim("job.1", "second").unwrap(), "first");
    assert_eq!(site.restart().holder("job.1").unwrap().unwrap(), "first");
    site.write(INDEX, [0x55; 9000]);
    assert_eq!(site.restart().claim("job.1", "second").unwrap(), "first");
    assert_eq!(records(), before);
    home.append_event(AppEvent::new("plain"), &()).unwrap();
    for (action, says) in [("handoff.ack", "reserved"), ("plain", "not a claim")] {
        assert!(home.claim(action, "first").unwrap_err().to_string().contains(says));
    }
}

#[test]
fn an_edited_claim_is_not_believed() {
    let (site, home) = Site::new();
    home.claim("job.1", "first").unwrap();
    pad(&home, 300);
    // So that neither the index nor the writer has cause to read that line again.
    home.claim("job.2", "other").unwrap();
    let log = site.path("chain/0000000000000000.jsonl");
    fs::write(&log, fs::read_to_string(&log).unwrap().replace("first", "thief")).unwrap();
    for home in [site.restart(), home] {
        let refused = home.claim("job.1", "thief").unwrap_err();
        assert!(matches!(refused, Error::Ledger(LedgerError::LogBroken { .. })), "{refused:?}");
    }
}

#[test]
fn a_process_that_is_stuck_in_the_index_is_left_with_the_old_file() {
    let (site, home) = Site::new();
    let request = buried(&home, "first");
    let (stuck, inode) = (Connection::open(site.path(INDEX)).unwrap(), || {
        site.path(INDEX).metadata().unwrap().ino()
    });
    stuck.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let old = inode();
    site.restart().handoff(request.id()).unwrap();
    assert_ne!(inode(), old);
}

/// All that is answered with the help of the index, for handoffs named by `names`.
fn answers(home: &Home, names: &[String]) -> Vec<String> {
    let filters = [
        Filter { agent: Some(id("qa")), ..Filter::default() },
        Filter { action: Some("rare".into()), ..Filter::default() },
        Filter { outcome: Some(Outcome::Denied), ..Filter::default() },
        Filter { since: Some(START.after(Duration::from_secs(30))), ..Filter::default() },
    ];
    let tails = filters.map(|filter| {
        let lines = home.tail(filter).last(5000).unwrap();
        format!("{:?}", lines.iter().map(|line| line.cursor).collect::<Vec<_>>())
    });
    let handoffs = names.iter().map(|name| {
        let found = home.handoff(&name.parse().unwrap());
        format!("{:?}", found.map_err(|error| error.to_string()))
    });
    handoffs.chain(tails).chain([home.prove(&names[0].parse().unwrap()).unwrap()]).collect()
}

#[test]
fn no_damage_to_rows_or_bytes_of_the_index_changes_an_answer() {
    let (site, home) = Site::new();
    // Long names fill many nodes. The last is of no handoff.
    let names: Vec<_> = (0..25).map(|n| format!("{n:0>190}")).collect();
    let mut older = Vec::new();
    for some in names[..24].chunks(12) {
        some.iter().for_each(|name| finish(&home, name));
        pad(&home, 300);
        older = fs::read(site.path(INDEX)).unwrap_or_default();
        home.handoff(&names[0].parse().unwrap()).unwrap();
    }
    let (sound, expected) = (fs::read(site.path(INDEX)).unwrap(), answers(&home, &names));
    site.write("older.sqlite", &older);
    let changes = [
        "DELETE FROM nodes WHERE id = ?1",
        "UPDATE nodes SET node = x'00' WHERE id = ?1",
        "UPDATE nodes SET node = substr(node, 1, 1 + 204 * (?1 % 5)) WHERE id = ?1",
        "UPDATE nodes SET node = (SELECT node FROM nodes WHERE id = 1) WHERE id = ?1",
        "REPLACE INTO nodes SELECT * FROM older.nodes WHERE id <= ?1",
        "INSERT INTO nodes SELECT NULL, node FROM nodes WHERE id = ?1",
        "REPLACE INTO covered SELECT * FROM older.covered WHERE ?1",
        "DELETE FROM covered WHERE ?1",
    ];
    for run in 0..120 {
        let draw = |what: &str, below: usize| {
            let bytes = seed(&format!("{run} {what}"));
            u32::from_be_bytes(*bytes.first_chunk().unwrap()) as usize % below
        };
        // A running home has seen the sound file, and a new one has not.
        let _ = fs::remove_file(site.path(INDEX));
        site.write(INDEX, &sound);
        home.handoff(&names[0].parse().unwrap()).unwrap();
        let (mut bytes, page) = (sound.clone(), 4096 * draw("page", older.len() / 4096));
        match run % 12 {
            8 => (0..20).for_each(|n| bytes[draw(&format!("byte {n}"), sound.len())] ^= 1),
            9 => bytes[draw("byte", 100)] ^= 1 << draw("bit", 8),
            10 => bytes[page..page + 4096].copy_from_slice(&older[page..page + 4096]),
            11 => bytes[page..page + 4096].fill(0),
            change => {
                let db = Connection::open(site.path(INDEX)).unwrap();
                db.execute("ATTACH ?1 AS older", [site.path("older.sqlite").to_str()]).unwrap();
                let rows = db.query_row("SELECT count(*) FROM nodes", [], |row| row.get(0));
                db.execute(changes[change], params![1 + draw("row", rows.unwrap())]).unwrap();
                bytes = fs::read(site.path(INDEX)).unwrap();
            }
        }
        site.write(INDEX, bytes);
        let home = if draw("restart", 2) == 0 { home.clone() } else { site.restart() };
        assert!(answers(&home, &names) == expected, "run {run}");
    }
}

#[test]
fn an_old_tree_cannot_pass_for_one_that_reaches_further() {
    let (site, home) = Site::new();
    buried(&home, "first");
    let root = |db: &Connection| {
        let row = db.query_row("SELECT root FROM covered", [], |row| row.get::<_, Vec<u8>>(0));
        String::from_utf8(row.unwrap()).unwrap()
    };
    let older = fs::read(site.path(INDEX)).unwrap();
    let second = buried(&home, "second");
    let new = root(&Connection::open(site.path(INDEX)).unwrap());
    site.write(INDEX, older);
    let db = Connection::open(site.path(INDEX)).unwrap();
    let (old, member) = (root(&db), "\"postings\"");
    let forged = [&new[..new.find(member).unwrap()], &old[old.find(member).unwrap()..]].concat();
    db.execute("UPDATE covered SET root = ?1", [forged.as_bytes()]).unwrap();
    site.restart().handoff(second.id()).unwrap();
}

/// Runs its function when the log is next locked, which is after the index has been opened.
struct Interrupted(FileStore, Arc<Mutex<Option<Interrupt>>>);

type Interrupt = Box<dyn FnOnce() + Send>;

impl Store for Interrupted {
    fn snapshot(&self) -> Result<Box<dyn Log + '_>, StoreError> {
        self.0.snapshot()
    }

    fn lock(&self) -> Result<Box<dyn Transaction + '_>, StoreError> {
        if let Some(interrupt) = self.1.lock().unwrap().take() {
            interrupt();
        }
        self.0.lock()
    }

    fn folder(&self) -> Option<&Path> {
        self.0.folder()
    }
}

#[test]
fn a_root_that_changes_during_a_step_is_used_only_if_it_is_newer() {
    for is_newer in [false, true] {
        let ((site, other), next) = (Site::new(), Arc::new(Mutex::default()));
        let store = Interrupted(FileStore::new(site.path("")), Arc::clone(&next));
        let home = site.options().store(store).open().unwrap();
        buried(&home, "first");
        let (path, older) = (site.path(INDEX), fs::read(site.path(INDEX)).unwrap());
        let (second, held) = (buried(&home, "second"), fs::File::open(&path).unwrap());
        *next.lock().unwrap() = Some(Box::new(move || {
            if is_newer { drop(buried(&other, "third")) } else { fs::write(path, older).unwrap() }
        }));
        let again = agents(&home)[0].request_with(&opening("second", "ops")).unwrap();
        assert_eq!(again.hash(), second.hash());
        assert_eq!(held.metadata().unwrap().nlink() == 1, is_newer, "whether the file was kept");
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
    let end = START.after(Duration::from_millis(3_120_500));
    for choice in (1..128).filter(|choice: &u32| choice.count_ones() < 4) {
        let filter = Filter {
            agent: (choice & 1 != 0).then(|| id("qa")),
            action: (choice & 2 != 0)
                .then(|| if choice & 5 == 0 { "rare" } else { "common" }.into()),
            outcome: (choice & 4 != 0).then_some(Outcome::Denied),
            since: (choice & 8 != 0).then_some(late),
            until: (choice & 16 != 0).then_some(end),
            from: (choice & 32 != 0).then(|| id("main")),
            to: (choice & 64 != 0).then(|| id("ops")),
            ..Filter::default()
        };
        let matches = |record: &&Value| {
            let (from, to, time) = (&record["identity"], &record["scope"], record["time"].as_str());
            (filter.agent.is_none() || from == "qa" || to == "qa")
                && (filter.from.is_none() || from == "main")
                && (filter.to.is_none() || to == "ops" || to == "agent:ops:main")
                && filter.action.as_ref().is_none_or(|action| record["action"] == **action)
                && filter.outcome.is_none_or(|outcome| record["outcome"] == json!(outcome))
                && filter.since.is_none_or(|since| time >= json!(since).as_str())
                && filter.until.is_none_or(|until| time < json!(until).as_str())
        };
        let scanned =
            Vec::from_iter(all.iter().filter(matches).map(|it| it["seq"].as_u64().unwrap()));
        for count in [1, 20] {
            let found =
                Vec::from_iter(home.tail(filter.clone()).last(count).unwrap().iter().map(seq));
            assert!(found == scanned[scanned.len().saturating_sub(count)..], "{filter:?}, {count}");
        }
        let mut found = Vec::new();
        home.tail(filter.clone()).all(into(&mut found)).unwrap();
        assert!(found == scanned, "{filter:?}");
    }
}

fn seq(line: &LogLine) -> u64 {
    handseal_audit::Record::parse(&line.bytes).unwrap().seq
}

fn into(seqs: &mut Vec<u64>) -> impl FnMut(&LogLine) -> Result<(), LedgerError> {
    |line| {
        seqs.push(seq(line));
        Ok(())
    }
}

#[test]
fn a_collector_resumes_anywhere_and_is_told_of_a_shorter_log() {
    let (site, home) = Site::new();
    finish(&home, "job");
    pad(&home, 4500);
    let records = records(home.store()).len() as u64;
    for after in
        [None, Some(0), Some(255), Some(256), Some(4000), Some(records - 2), Some(records - 1)]
    {
        let (mut tail, mut found) = (home.tail(Filter::default()), Vec::new());
        tail.after(after, 3, into(&mut found)).unwrap();
        let first = after.map_or(0, |seq| seq + 1);
        assert_eq!(found, Vec::from_iter(first..records.min(first + 3)));
        found.extend(tail.more().unwrap().iter().map(seq));
        assert_eq!(found, Vec::from_iter(first..records));
    }
    let mut tail = home.tail(Filter::default());
    let refused = tail.after(Some(records), 1, into(&mut Vec::new())).unwrap_err();
    assert!(matches!(refused, LedgerError::NoRecord { seq, .. } if seq == records), "{refused:?}");

    tail.after(Some(records - 1), 1, into(&mut Vec::new())).unwrap();
    site.write(LOG, site.read(LOG).replacen("common", "edited", 1));
    site.restart().recover().unwrap();
    assert!(matches!(tail.more(), Err(LedgerError::Renumbered(seq)) if seq == records - 1));
}

#[test]
fn the_open_handoffs_are_those_of_the_whole_list_whatever_is_cached() {
    let (site, home) = Site::new();
    let assert_open = |expected: &[&str]| {
        let (open, mut all) = (site.restart().open_handoffs().unwrap(), home.handoffs().unwrap());
        all.retain(|it| it.state.is_open());
        assert_eq!(open, all);
        assert_eq!(Vec::from_iter(open.iter().map(|it| it.interaction_id.as_str())), expected);
    };
    let [main, ops, _] = agents(&home);
    finish(&home, "done");
    buried(&home, "b");
    buried(&home, "a");
    assert_open(&["b", "a"]);
    let stale = site.read(OPEN);
    main.cancel("b", None).unwrap();
    let mut child = opening("child", "qa");
    child.parent = Some(ops.ack("a", TASK).unwrap().ack().id().clone());
    ops.request_with(&child).unwrap();
    home.revoke_key(&id("main"), None, None).unwrap();
    pad(&home, 300);
    for cache in [&*stale, &stale.replace("\"a\"", "\"x\""), "{"] {
        site.write(OPEN, cache);
        assert_open(&["a", "child"]);
    }
    // With its cache, it does not read this line.
    site.write(LOG, site.read(LOG).replacen("common", "edited", 1));
    assert!(site.restart().open_handoffs().unwrap()[1].key_revoked.is_some());
}
