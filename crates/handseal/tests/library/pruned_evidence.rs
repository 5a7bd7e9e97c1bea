//! What an auditor makes of archives and pruned logs, honest or not.

use std::{
    fs,
    path::{Path, PathBuf},
};

use handseal::{
    ChainKey, Checkpoint, Report, Severity,
    store::{FileStore, LogLine, Store},
};
use handseal_audit::{
    Excerpt, Head, Record, Tree, leaf_hash, numbered,
    records::prune::{Cut, Prune, Shape},
};

use crate::{
    prune::*,
    support::{forger::Forger, *},
};

fn verify(parts: &[&Path]) -> Report {
    handseal::verify_paths(outsider(key("owner").public()), parts).unwrap()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Two archives and an export, with a revocation and an open handoff in the first.
fn parts() -> (Site, handseal::Home, [PathBuf; 3]) {
    let (site, home) = Site::new();
    traffic(&home, "first");
    home.revoke_key(&id("qa"), None, None).unwrap();
    agents(&home)[0].request_with(&opening("open", "ops")).unwrap();
    let first = prune(&site, &home, "first");
    traffic(&home, "second");
    let second = prune(&site, &home, "second");
    agents(&home)[1].ack("open", TASK).unwrap().result("done").unwrap();
    let export = site.path("export");
    home.export(&export).unwrap();
    (site, home, [first, second, export])
}

/// The lines of `part` that are carried over, less those that hold `text`.
fn carried_without(part: &Path, text: &str) -> Vec<LogLine> {
    let (store, mut excerpt) =
        (FileStore::exported(part), Excerpt::new(ChainKey::new(&seed("chain"))));
    let log = store.snapshot().unwrap();
    for (at, line) in
        numbered(log.read(0)).map(Result::unwrap).take_while(|(_, it)| it.cursor < log.own().start)
    {
        if Record::parse(&line.bytes).is_err()
            || String::from_utf8_lossy(&line.bytes).contains(text)
        {
            excerpt.leave_out(at.start, &line);
        } else {
            excerpt.keep(line);
        }
    }
    excerpt.finish()
}

fn write_lines(file: &Path, lines: &[LogLine]) {
    fs::write(
        file,
        Vec::from_iter(lines.iter().flat_map(|line| line.bytes.iter().chain(b"\n").copied())),
    )
    .unwrap();
}

fn only(folder: &Path, extension: &str) -> PathBuf {
    handseal_fs::list(folder, extension).unwrap().remove(0)
}

#[test]
fn any_run_of_parts_verifies_and_a_deleted_file_fails() {
    let (_site, _, parts) = parts();
    let all = parts.each_ref().map(PathBuf::as_path);
    for run in [0..1, 1..2, 2..3, 0..2, 1..3, 0..3] {
        let report = verify(&all[run]);
        assert!(report.is_clean(), "{report:?}");
    }
    for part in all {
        for file in files(part) {
            let bytes = fs::read(&file).unwrap();
            fs::remove_file(&file).unwrap();
            for given in [&[part][..], &all] {
                let verified = handseal::verify_paths(outsider(key("owner").public()), given);
                let is_refused = verified
                    .as_ref()
                    .map_or(given.len() > 1, |it| it.severity() == Some(Severity::Fail));
                assert!(is_refused, "{file:?} {verified:?}");
            }
            fs::write(&file, bytes).unwrap();
        }
    }
}

#[test]
fn a_changed_byte_among_the_gaps_fails() {
    let (_site, _, [first, second, export]) = parts();
    for file in [only(&second, "carried"), only(&second, "later")] {
        let bytes = fs::read(&file).unwrap();
        for at in (0..bytes.len()).step_by(41) {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            fs::write(&file, changed).unwrap();
            assert_eq!(verify(&[&second]).severity(), Some(Severity::Fail), "{file:?} {at}");
            let verified = handseal::verify_paths(
                outsider(key("owner").public()),
                &[&first, &second, &export],
            );
            assert!(!verified.is_ok_and(|report| report.integrity.valid), "{file:?} {at}");
        }
        fs::write(&file, bytes).unwrap();
    }
}

#[test]
fn nobody_hides_a_record_in_a_gap_of_their_own() {
    let (site, _, [_, _, export]) = parts();
    write_lines(&only(&export, "carried"), &carried_without(&export, "revoked"));
    let assert_hidden = |report: handseal::Report| {
        assert_eq!(issues(&report), ["gap_unsigned"]);
        assert!((0..report.integrity.records).all(|record| !report.vouches_for(record)));
    };
    assert_hidden(verify(&[&export]));

    let (other, home) = Site::new();
    home.revoke_key(&id("qa"), None, None).unwrap();
    pad(&home, 1);
    home.export(&site.path("whole")).unwrap();
    let mut excerpt = Excerpt::new(ChainKey::new(&[0; 32]));
    for (at, bytes) in (0..).zip(other.read(LOG).lines()) {
        let line = LogLine { cursor: 0, bytes: bytes.into() };
        if bytes.contains("revoked") { excerpt.leave_out(at, &line) } else { excerpt.keep(line) }
    }
    write_lines(&only(&site.path("whole"), "jsonl"), &excerpt.finish());
    assert_hidden(verify(&[&site.path("whole")]));
}

#[test]
fn the_archives_show_what_a_keeper_has_failed_to_carry_over() {
    let (site, _, [first, second, export]) = parts();
    let (carried, store) = (carried_without(&export, "revoked"), FileStore::exported(&export));
    let log = store.snapshot().unwrap();
    let (mut tree, mut own) =
        (Tree::default(), Vec::from_iter(log.read(log.own().start).map(Result::unwrap)));
    for (subtree, hash) in
        numbered(log.read(0)).map(Result::unwrap).flat_map(|(at, line)| line.subtrees(at.start))
    {
        tree.push_subtree(subtree.level, hash, |_, _| {});
    }
    let shape = Shape::new(Record::parse(&own[0].bytes).unwrap().seq, None, &carried);
    let mut head = Head { records: tree.size(), hash: leaf_hash(&own.last().unwrap().bytes) };
    let chain_key = ChainKey::new(&seed("chain"));
    let bytes = head
        .append(&chain_key, handseal::Clock::now(&*site.clock), &Cut::new(shape, None).event())
        .unwrap();
    own.push(LogLine { cursor: 0, bytes });
    tree.push(head.hash);
    let origin = Checkpoint::parse(&site.read("export/checkpoint")).unwrap().origin().to_owned();
    let log_key = handseal::SigningKey::from_file(&site.read(LOG_KEY)).unwrap();
    site.write(
        "export/checkpoint",
        Checkpoint::sign(&origin, &tree, &log_key).unwrap().to_string(),
    );
    write_lines(&only(&export, "carried"), &carried);
    write_lines(&only(&export, "jsonl"), &own);

    assert!(verify(&[&export]).is_clean(), "alone, it is the keeper's word");
    assert_eq!(issues(&verify(&[&second, &export])), ["carry_incomplete"]);
    assert_eq!(issues(&verify(&[&first, &second, &export])), ["carry_incomplete"]);
}

#[test]
fn a_keeper_cannot_use_a_prune_to_log_a_task_twice() {
    let (_site, home) = Site::new();
    finish(&home, "job");
    for (floor, found) in [(START, "stale"), (handseal::Timestamp(0), "conflicting_records")] {
        let mut forger = Forger::of(&home);
        let mut prune =
            serde_json::json!(Prune::new(forger.records.len() as u64, floor, floor).event());
        prune["time"] = serde_json::json!(START);
        let request = forger.records[forger.last("handoff.request")].clone();
        forger.records.extend([prune, request]);
        assert_eq!(issues(&forger.verify(&home))[0], found);
    }
}

#[test]
fn a_checkpoint_from_before_the_cut_needs_its_archive() {
    let (site, home) = Site::new();
    traffic(&home, "first");
    let kept = home.checkpoint().unwrap();
    pad(&home, 1);
    let (archive, export) = (prune(&site, &home, "archive"), site.path("export"));
    pad(&home, 1);
    let latest = home.export(&export).unwrap();
    let against = |kept: &Checkpoint, parts: &[&PathBuf]| {
        let verifier = outsider(key("owner").public()).checkpoint(kept.clone());
        let report = handseal::verify_paths(verifier, parts).unwrap();
        (issues(&report), report.severity())
    };
    let unchecked = (vec!["checkpoint_unchecked"], Some(Severity::Warn));
    assert_eq!(against(&kept, &[&export]), unchecked);
    assert_eq!(against(&latest, &[&archive]), unchecked);
    assert_eq!(against(&kept, &[&archive]), (vec![], None));
    assert_eq!(against(&kept, &[&archive, &export]), (vec![], None));
}

#[test]
fn an_archive_knows_of_later_owners_and_revocations() {
    let (site, home) = Site::new();
    site.wait(1);
    assert_delivered(&home.check(hello(&home)));
    site.wait(2 * DAY);
    home.revoke_key(&id("main"), None, Some(START)).unwrap();
    home.rotate_owner(&[]).unwrap();
    let archive = site.path("archive");
    home.prune(yesterday(&site), Some(&archive)).unwrap();
    for owner in [key("owner").public(), home.local_owner().unwrap().unwrap()] {
        let report = handseal::verify_path(outsider(owner), &archive).unwrap();
        assert_eq!(issues(&report), ["key_revoked"]);
    }
}

#[test]
fn parts_of_another_log_fail_and_a_part_given_twice_is_refused() {
    let (_site, _, [first, _, export]) = parts();
    let other = Site::empty();
    let home = other.options().init(AGENTS, None).unwrap();
    traffic(&home, "other");
    let foreign = prune(&other, &home, "archive");
    assert_eq!(issues(&verify(&[&foreign, &export])), ["chain_broken"]);
    let twice = handseal::verify_paths(outsider(key("owner").public()), &[&first, &first]);
    assert!(twice.unwrap_err().to_string().contains("overlaps"));
}

#[test]
fn stored_archives_and_a_stored_pruned_log_verify_and_carry_on() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/stored/5/pruned");
    let parts = ["first", "second", "chain"].map(|name| stored.join(name));
    let report = verify(&parts.each_ref().map(PathBuf::as_path));
    assert!(report.is_clean() && report.handoffs.handoffs_valid == 3, "{report:?}");

    let site = Site::new().0;
    for file in files(&parts[2]) {
        site.write(
            &format!("chain/{}", file.file_name().unwrap().display()),
            fs::read(&file).unwrap(),
        );
    }
    site.wait(5 * DAY);
    let home = site.restart();
    assert!(home.recover().unwrap().registry, "the registry is that of the carried records");
    assert_rejected(&home.check(site.signed_with("qa", "qa")), "revoked");
    traffic(&home, "new");
    assert!(home.verify_with_archives(home.verifier().unwrap(), &parts[..2]).unwrap().is_clean());
}
