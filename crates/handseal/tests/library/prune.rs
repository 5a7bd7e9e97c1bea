//! A log goes on after its old records are taken out.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use handseal::{
    AppEvent, Clock, Error, Filter, Home, LedgerError, Pruned, Timestamp,
    flow::{Client, Gateway, Run},
    store::{FileStore, Store},
};
use serde_json::json;

use crate::support::{orgs::trio, *};

pub(crate) const DAY: u64 = 86_400;

pub(crate) fn traffic(home: &Home, name: &str) {
    assert_delivered(&home.check(hello(home)));
    finish(home, name);
    pad(home, 3);
}

/// Lets two days pass, and archives all that was logged before them.
pub(crate) fn prune(site: &Site, home: &Home, name: &str) -> PathBuf {
    site.wait(2 * DAY);
    let archive = site.path(name);
    assert!(home.prune(yesterday(site), Some(&archive)).unwrap().records > 0);
    archive
}

pub(crate) fn yesterday(site: &Site) -> Timestamp {
    site.clock.now().before(Duration::from_secs(DAY))
}

fn own_lines(store: &dyn Store) -> Vec<Vec<u8>> {
    let log = store.snapshot().unwrap();
    let lines = log.read(log.own().start).map(Result::unwrap);
    lines.take_while(|line| line.cursor < log.own().end).map(|line| line.bytes).collect()
}

fn forget_caches(site: &Site) -> Home {
    let _ = fs::remove_dir_all(site.path("cache"));
    let _ = fs::remove_file(site.path(NONCES));
    site.restart()
}

fn code(result: Result<impl Sized, Error>) -> String {
    result.err().unwrap().code().to_string()
}

#[track_caller]
fn assert_verifies_as_one(site: &Site, home: &Home, archives: &[&Path]) {
    assert_verifies(home);
    let report = exported(site, home, home.local_owner().unwrap().unwrap());
    assert!(report.is_clean(), "{report:?}");
    let report = home.verify_with_archives(home.verifier().unwrap(), archives).unwrap();
    assert!(report.is_clean() && report.evidence.as_ref().unwrap().start == 0, "{report:?}");
}

#[test]
fn exactly_the_records_before_the_time_move() {
    let site = Site::new().0;
    let small_files = FileStore::new(site.path("")).with_file_bytes(2000);
    let home = site.options().store(small_files).open().unwrap();
    traffic(&home, "old");
    let old = own_lines(home.store());
    site.clock.advance(Duration::from_millis(1));
    let (cut, archive) = (site.clock.now(), site.path("archive"));
    traffic(&home, "new");
    let all = own_lines(home.store());
    site.wait(DAY);

    let Pruned { records, start, .. } = home.prune(cut, Some(&archive)).unwrap();
    assert_eq!((records, start), (old.len() as u64, old.len() as u64));
    assert_eq!(own_lines(&FileStore::exported(&archive)), old);
    assert!(own_lines(home.store()).starts_with(&all[old.len()..]));
    let files = handseal_fs::list(&site.path("chain"), "jsonl").unwrap();
    let on_disk = String::from_iter(files.iter().map(|file| fs::read_to_string(file).unwrap()));
    assert_eq!(on_disk.lines().count(), own_lines(home.store()).len());
    let shown = home.tail(Filter::default()).last(1000).unwrap();
    assert_eq!(shown[0].bytes, all[old.len()]);

    let report = home.verify().unwrap();
    assert_eq!((report.evidence.unwrap().start, report.handoffs.handoffs_valid), (start, 1));
    assert!(report.notes[0].contains(&format!("starts at record {start}, logged at {cut}")));
    assert!(report.notes[0].contains("keeper's word"));
    assert_verifies_as_one(&site, &home, &[&archive]);
    assert_eq!(home.prune(cut, Some(&archive)).unwrap().records, 0);
}

#[test]
fn the_last_day_stays() {
    let (site, home) = Site::new();
    traffic(&home, "job");
    site.wait(2 * DAY);
    let refused = home.prune(yesterday(&site).after(Duration::from_millis(1)), None);
    assert!(matches!(refused, Err(Error::Ledger(LedgerError::TooRecent(_)))), "{refused:?}");
    assert_eq!(home.store().snapshot().unwrap().own().start, 0);
}

#[test]
fn a_folder_in_use_is_never_written_to() {
    let (site, home) = Site::new();
    traffic(&home, "first");
    let archive = prune(&site, &home, "archive");
    traffic(&home, "second");
    home.export(&site.path("export")).unwrap();
    site.write("notes/todo", "keep me");
    site.wait(2 * DAY);
    for folder in [archive, site.path("export"), site.path("notes"), site.path("chain")] {
        let refused = home.prune(yesterday(&site), Some(&folder));
        assert!(
            matches!(refused, Err(Error::Ledger(LedgerError::ArchiveFolder(_)))),
            "{refused:?}"
        );
    }
    let taken = handseal::store::Archive::open(&site.path("taken"), home.store()).unwrap();
    let refused = home.prune(yesterday(&site), Some(&site.path("taken"))).unwrap_err();
    assert!(taken.is_some() && refused.to_string().contains("another prune"), "{refused}");
    assert_verifies_as_one(&site, &home, &[&site.path("archive")]);
}

#[test]
fn an_archive_whose_records_were_all_carried_over_is_not_replaced() {
    let (site, home) = Site::new();
    home.claim("job", "first").unwrap();
    site.wait(2 * DAY);
    let archive = site.path("archive");
    let Pruned { records, carried, .. } = home.prune(yesterday(&site), Some(&archive)).unwrap();
    assert_eq!(records, carried);
    site.wait(2 * DAY);
    let refused = home.prune(yesterday(&site), Some(&archive));
    assert!(matches!(refused, Err(Error::Ledger(LedgerError::ArchiveFolder(_)))), "{refused:?}");
    assert_verifies_as_one(&site, &home, &[&archive]);
}

#[test]
fn a_damaged_log_is_left_alone() {
    let (site, home) = Site::new();
    traffic(&home, "job");
    pad(&home, 300);
    site.write(LOG, site.read(LOG).replacen("padding", "damaged", 1));
    site.wait(2 * DAY);
    let refused = home.prune(yesterday(&site), None);
    assert!(matches!(refused, Err(Error::Ledger(LedgerError::LogBroken { .. }))), "{refused:?}");
    assert!(site.read(LOG).contains("damaged"));
}

#[test]
fn open_handoffs_go_on_with_their_ancestors_and_can_be_proved() {
    let (site, home) = Site::new();
    let [main, ops, qa] = agents(&home);
    pad(&home, 300);
    main.request_with(&opening("parent", "ops")).unwrap();
    let parent = ops.ack("parent", TASK).unwrap();
    let mut child = opening("child", "qa");
    child.parent = Some("parent".parse().unwrap());
    ops.request_with(&child).unwrap();
    parent.result("handed on").unwrap();
    pad(&home, 300);
    let first = prune(&site, &home, "first");
    drop(qa.ack("child", TASK).unwrap());
    let second = prune(&site, &home, "second");

    let home = forget_caches(&site);
    home.agent("qa").unwrap().resume("child").unwrap().result("done").unwrap();
    for id in ["parent", "child"] {
        let proof = home.prove(&id.parse().unwrap()).unwrap();
        let report = outsider(key("owner").public()).verify_proof(&proof).unwrap();
        assert!(report.is_clean() && report.handoffs.handoffs_valid == 1, "{report:?}");
    }
    assert_verifies_as_one(&site, &home, &[&first, &second]);
    for archive in [first, second] {
        let report = handseal::verify_path(outsider(key("owner").public()), &archive).unwrap();
        assert!(report.is_clean() && report.handoffs.handoffs_open == 1, "{report:?}");
    }
}

#[test]
fn a_finished_task_cannot_run_again_and_its_id_is_free() {
    let (site, home) = Site::new();
    let [main, ops, _] = agents(&home);
    let token = main.request_with(&opening("job", "ops")).unwrap().token();
    let result = ops.ack("job", TASK).unwrap().result("done").unwrap();
    let archive = prune(&site, &home, "archive");
    for home in [&home, &forget_caches(&site)] {
        assert_eq!(code(home.agent("ops").unwrap().ack(&token, TASK)), "stale");
        assert_eq!(code(home.record(&result)), "stale");
    }
    finish(&home, "job");
    assert_verifies_as_one(&site, &home, &[&archive]);
    let report = home.verify_with_archives(home.verifier().unwrap(), &[archive]).unwrap();
    assert_eq!((report.handoffs.handoffs_checked, report.handoffs.handoffs_valid), (2, 2));
}

#[test]
fn what_was_dated_ahead_of_the_cut_is_still_known() {
    let (site, home) = Site::new();
    let (ahead, ahead_home) = Site::new();
    ahead.wait(200);
    let message = hello(&ahead_home);
    ahead.wait(30 * DAY);
    let token = agents(&ahead_home)[0].request_with(&opening("job", "ops")).unwrap().token();
    let plain = hello(&home);
    assert_delivered(&home.check(plain.clone()));
    assert_delivered(&home.check(message.clone()));
    home.agent("ops").unwrap().ack(&token, TASK).unwrap().result("done").unwrap();
    prune(&site, &home, "archive");
    drop(home);

    site.clock.set(START.after(Duration::from_secs(10)));
    let home = forget_caches(&site);
    assert_rejected(&home.check(plain), "stale");
    assert_rejected(&home.check(message), "replay");
    assert_delivered(&home.check(hello(&home)));
    assert_eq!(home.handoff(&"job".parse().unwrap()).unwrap().records().len(), 3);
}

#[test]
fn a_prune_on_a_fast_clock_bars_nothing_new() {
    let (site, home) = Site::new();
    traffic(&home, "old");
    site.wait(365 * DAY);
    prune(&site, &home, "archive");
    site.clock.set(START.after(Duration::from_secs(10)));
    traffic(&site.restart(), "new");
}

#[test]
fn a_record_from_a_fast_clock_does_not_hold_the_cut_back() {
    let (site, home) = Site::new();
    site.wait(3650 * DAY);
    pad(&home, 1);
    site.clock.set(START);
    traffic(&home, "job");
    let records = own_lines(home.store()).len() as u64;
    site.wait(2 * DAY);
    assert_eq!(home.prune(yesterday(&site), None).unwrap().records, records);
}

#[test]
fn an_accept_is_never_left_without_its_handoff() {
    let (site, home) = Site::new();
    let [main, ..] = agents(&home);
    ["early", "late"].into_iter().for_each(|name| finish(&home, name));
    let mut child = opening("child", "qa");
    child.parent = Some("late".parse().unwrap());
    site.wait(2 * DAY);
    main.accept("early", "done").unwrap();
    agents(&home)[1].request_with(&child).unwrap();
    agents(&home)[2].ack("child", TASK).unwrap().result("done").unwrap();
    let archive = site.path("archive");
    home.prune(yesterday(&site), Some(&archive)).unwrap();
    // The next prune could be between its two records, and would then not carry this over.
    assert_eq!(code(main.accept("late", "done")), "stale");
    main.accept("early", "done").unwrap();
    assert_verifies_as_one(&site, &home, &[&archive]);
}

#[test]
fn keys_rules_sessions_and_claims_carry_on() {
    let (site, home) = Site::new();
    // Too long to be logged twice, so a later record names it by its id alone.
    let names =
        Vec::from_iter((0..600).map(|at| format!("agent-{at}")).chain(AGENTS.map(Into::into)));
    let mut config: serde_json::Value = serde_json::from_str(&site.read(CONFIG)).unwrap();
    config["tools"]["agentToAgent"]["allow"] = json!(names);
    site.write(CONFIG, config.to_string());
    let home = {
        drop(home);
        site.restart()
    };
    traffic(&home, "old");
    home.revoke_key(&id("qa"), None, None).unwrap();
    let session = home.start_session("long", None).unwrap();
    session.event("step", &()).unwrap();
    home.start_session("short", None).unwrap().end().unwrap();
    home.claim("job.1", "first").unwrap();
    home.claim_until_pruned("job.2", "first").unwrap();
    home.recover_restored().unwrap();
    let archive = prune(&site, &home, "archive");
    session.end().unwrap();

    for file in [STATEMENTS].into_iter().chain(WATERMARK) {
        site.remove(file);
    }
    site.configure(json!({ "mode": "warn" }));
    assert_delivered(&forget_caches(&site).check(hello(&home)));
    site.configure(json!({ "mode": "enforce" }));
    let home = site.restart();
    assert_rejected(&home.check(site.signed_with("qa", "qa")), "revoked");
    assert_eq!(
        [1, 2].map(|job| home.claim(&format!("job.{job}"), "second").unwrap()),
        ["first", "second"]
    );
    home.start_session("short", None).unwrap().end().unwrap();
    assert_verifies(&home);
    let report = home.verify_with_archives(home.verifier().unwrap(), &[archive]).unwrap();
    assert_eq!((issues(&report), report.completeness.sessions_complete), (vec!["log_restored"], 3));
}

#[test]
fn a_reply_keeps_the_question_that_admits_it() {
    let (site, home) = Site::new();
    let mut config: serde_json::Value = serde_json::from_str(&site.read(CONFIG)).unwrap();
    config["tools"] = json!({});
    config["agents"]["messaging"]["rules"] = json!([{ "from": ["main"], "to": ["ops"] }]);
    site.write(CONFIG, config.to_string());
    let home = {
        drop(home);
        site.restart()
    };
    let (gateway, clock) = (Gateway::start(&home).unwrap(), site.clock.clone());
    let answer = move |_: &Run| {
        clock.advance(Duration::from_millis(5));
        Ok(Some("done".into()))
    };
    let ops = Client::new(home.agent("ops").unwrap(), gateway.clone()).serve(answer).unwrap();
    let message =
        handseal::flow::Message { once: true, ..handseal::flow::Message::new("ops", "hi") };
    let main = Client::new(home.agent("main").unwrap(), gateway.clone());
    assert!(main.send_with(message).unwrap().reply.is_some());
    drop((ops, main, gateway));
    site.wait(2 * DAY);
    home.prune(START.after(Duration::from_millis(1)), None).unwrap();
    assert_eq!(assert_verifies(&home), 2);
}

#[test]
fn partners_carry_on_with_their_revocations_and_without_old_renewals() {
    let [acme, globex, _] = trio();
    acme.deal(&globex, "done");
    let work = globex.assistant().ack(&acme.ask(&globex, "open").token(), TASK).unwrap();
    acme.record(work.ack()).unwrap();
    globex.home.revoke_key(&id("clerk"), None, None).unwrap();
    (0..5).for_each(|_| assert_ne!(acme.refresh(&globex), handseal::Imported::Unchanged));
    // It has noted where the partner's records are, and is yet to read them.
    let running = acme.site.restart();
    pad(&running, 1);
    let archive = prune(&acme.site, &acme.home, "archive");
    let carried = records(acme.home.store());
    assert_eq!(carried.iter().filter(|it| !it["detail"]["renewal"].is_null()).count(), 1);

    acme.refresh(&globex);
    globex.refresh(&acme);
    acme.record(&work.result("done").unwrap()).unwrap();
    for home in [running, forget_caches(&acme.site)] {
        assert_delivered(&home.check(globex.hello(&acme)));
        assert_rejected(
            &home.check(globex.forge("clerk", "clerk@globex", "assistant@acme")),
            "revoked",
        );
    }
    let report = acme.auditor(&globex).verify_proof(&acme.prove("open")).unwrap();
    assert!(report.is_clean(), "{report:?}");
    assert_verifies_as_one(&acme.site, &acme.home, &[&archive]);
}

#[test]
fn processes_that_were_running_or_idle_go_on() {
    let (site, idle) = Site::new();
    traffic(&idle, "idle");
    let watermark = WATERMARK.map(|file| site.read(file));
    let home = site.restart();
    pad(&home, 600);
    traffic(&home, "busy");
    let archive = prune(&site, &site.restart(), "archive");
    traffic(&home, "after");
    traffic(&idle, "woken");
    WATERMARK.iter().zip(watermark).for_each(|(file, old)| site.write(file, old));
    traffic(&site.restart(), "another home");
    assert_eq!(code(home.handoff(&"busy".parse().unwrap())), "no-handoff");
    assert_verifies_as_one(&site, &home, &[&archive]);
}

#[test]
fn writers_lose_nothing_while_it_runs() {
    let (site, home) = Site::new();
    pad(&home, 300);
    site.wait(2 * DAY);
    let (is_done, archive) = (AtomicBool::new(false), site.path("archive"));
    let write = |name: &str| {
        let (home, mut rounds) = (site.restart(), 0);
        while rounds == 0 || !is_done.load(Ordering::Relaxed) {
            traffic(&home, &format!("{name}-{rounds}"));
            rounds += 1;
        }
        rounds
    };
    let rounds: u64 = std::thread::scope(|scope| {
        let writers = ["one", "two"].map(|name| scope.spawn(move || write(name)));
        let pruned = home.prune(yesterday(&site), Some(&archive));
        is_done.store(true, Ordering::Relaxed);
        pruned.unwrap();
        writers.into_iter().map(|writer| writer.join().unwrap()).sum()
    });
    assert_eq!(assert_verifies(&home), rounds);
    assert_verifies_as_one(&site, &home, &[&archive]);
}

#[test]
fn a_pruned_log_that_breaks_is_set_aside_whole() {
    let (site, home) = Site::new();
    assert_delivered(&home.check(hello(&home)));
    home.revoke_key(&id("qa"), None, None).unwrap();
    prune(&site, &home, "archive");
    assert_eq!(home.recover().unwrap(), handseal::Recovered::default());
    home.append_event(AppEvent::new("padding"), &()).unwrap();
    drop(home);
    let live = handseal_fs::list(&site.path("chain"), "jsonl").unwrap().remove(0);
    fs::write(&live, fs::read_to_string(&live).unwrap().replace("padding", "damaged")).unwrap();
    let home = site.restart();
    let (_, kept_in) = home.recover().unwrap().log.unwrap();
    assert_eq!(handseal_fs::list(&site.path("chain").join(kept_in), "carried").unwrap().len(), 1);
    site.wait(1);
    assert_rejected(&home.check(site.signed_with("qa", "qa")), "revoked");
    assert_eq!(issues(&home.verify().unwrap()), ["log_recovered"]);
}

#[test]
fn a_year_with_monthly_prunes_stays_flat_and_verifies_as_one() {
    let (site, home) = Site::new();
    let (mut archives, mut sizes) = (Vec::new(), Vec::new());
    let bytes_in = |folder: &str| -> u64 {
        let files = fs::read_dir(site.path(folder)).into_iter().flatten();
        files.map(|file| file.unwrap().metadata().unwrap().len()).sum()
    };
    for day in 1..=360 {
        assert_delivered(&home.check(hello(&home)));
        // Each is open overnight, and so over each cut.
        if day > 1 {
            agents(&home)[1]
                .ack(&format!("day-{}", day - 1), TASK)
                .unwrap()
                .result("done")
                .unwrap();
        }
        agents(&home)[0].request_with(&opening(&format!("day-{day}"), "ops")).unwrap();
        site.wait(DAY);
        if day % 30 == 0 {
            archives.push(site.path(format!("archives/{day}")));
            let before = site.clock.now().before(Duration::from_secs(20 * DAY));
            let pruned = home.prune(before, archives.last().map(PathBuf::as_path)).unwrap();
            // A start with no cache reads every line, and holds what they say of keys and nonces.
            let lines = home.store().snapshot().unwrap().read(0).count() as u64;
            sizes.push([bytes_in("chain"), bytes_in("cache"), lines, pruned.carried]);
        }
    }
    let (early, late) = (sizes[2], sizes[11]);
    assert!(early.iter().zip(late).all(|(early, late)| late <= early + early / 20), "{sizes:?}");

    agents(&home)[0].cancel("day-360", None).unwrap();
    let verify =
        |parts: &[PathBuf]| home.verify_with_archives(home.verifier().unwrap(), parts).unwrap();
    archives.reverse();
    let report = verify(&archives);
    let counts = (report.messages.messages_valid, report.handoffs.handoffs_valid);
    assert!(report.is_clean() && counts == (360, 360), "{report:?}");
    for missing in [0, 5] {
        let mut rest = archives.clone();
        let alone = handseal::verify_path(outsider(key("owner").public()), &rest.remove(missing));
        let alone = alone.unwrap().evidence.unwrap();
        let report = verify(&rest);
        assert_eq!(findings(&report), [("archive_missing", alone.start)]);
        let named = format!("from {} to {} ", alone.start, alone.end.unwrap() - 1);
        assert!(report.integrity.issues[0].message.contains(&named), "{report:?}");
    }
    let report = verify(&archives[..11]);
    assert!(report.is_clean() && report.notes[0].contains("Records 0 to"), "{report:?}");
}
