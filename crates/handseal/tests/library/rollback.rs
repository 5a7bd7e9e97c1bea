//! A log in files never goes back, splits or vanishes unnoticed.

use std::{fs, process::Command};

use handseal::{Clock, Error, Home, LedgerError, store::FileStore};

use crate::support::*;

fn copy(site: &Site, from: &str, to: &str) {
    let _ = fs::remove_dir_all(site.path(to));
    assert!(
        Command::new("cp")
            .arg("-Rp")
            .args([site.path(from), site.path(to)])
            .status()
            .unwrap()
            .success()
    );
}

#[track_caller]
fn assert_stopped(site: &Site, home: &Home, advice: &str) {
    let verdict = home.check(site.signed_with("main", "main"));
    let last = verdict.reasons().last().unwrap();
    assert!(
        verdict.delivery().is_none()
            && last.code() == "unavailable"
            && last.to_string().contains(advice),
        "{verdict:?}"
    );
}

#[test]
fn a_log_that_was_put_back_stops_all_until_it_is_recovered_with_its_revocations() {
    for with_key_files in [false, true] {
        let (site, running) = Site::new();
        assert_delivered(&running.check(hello(&running)));
        running.checkpoint().unwrap();
        copy(&site, "chain", "back-up");
        let key_files = [REGISTRY, STATEMENTS].map(|file| (file, site.read(file)));
        // From a sender whose clock is ahead, so that it is dated after the recovery.
        site.wait(200);
        let delivered = hello(&running);
        site.clock.set(START);
        assert_delivered(&running.check(delivered.clone()));
        running.revoke_key(&id("qa"), None, None).unwrap();
        copy(&site, "back-up", "chain");
        site.remove(NONCES);
        key_files.iter().filter(|_| with_key_files).for_each(|(file, text)| site.write(file, text));

        for home in [&running, &site.restart()] {
            assert_stopped(&site, home, "run `handseal recover --restored`");
            assert_eq!(issues(&home.verify().unwrap()), ["log_truncated"]);
            assert!(home.export(&site.path("export")).is_err());
        }
        assert!(
            site.options()
                .doctor()
                .unwrap()
                .iter()
                .any(|found| found.severity == handseal::Severity::Fail)
        );
        site.wait(1);
        assert!(site.restart().recover_restored().unwrap().restored.unwrap().contains("put back"));
        assert!(site.read(STATEMENTS).contains("revoked"));
        site.wait(1);
        for home in [&running, &site.restart()] {
            assert!(matches!(codes(&home.check(delivered.clone()))[..], ["stale" | "replay"]));
            assert_rejected(&home.check(site.signed_with("qa", "qa")), "revoked");
            assert_delivered(&home.check(hello(home)));
        }
        let report = exported(&site, &running, key("owner").public());
        assert_eq!((issues(&report), report.messages.messages_valid), (vec!["log_restored"], 3));
    }
}

#[test]
fn the_documented_restore_of_a_whole_home_bars_replays() {
    let (site, home) = Site::new();
    assert_delivered(&home.check(hello(&home)));
    let parts = ["chain", "identity"];
    parts.iter().for_each(|part| copy(&site, part, &format!("old-{part}")));
    site.wait(1);
    let delivered = hello(&home);
    assert_delivered(&home.check(delivered.clone()));
    drop(home);
    parts.iter().for_each(|part| copy(&site, &format!("old-{part}"), part));

    assert_eq!(site.restart().recover().unwrap(), handseal::Recovered::default());
    site.restart().recover_restored().unwrap();
    assert_rejected(&site.restart().check(delivered), "stale");
}

#[test]
fn a_log_that_was_cut_or_removed_with_its_checkpoint_fails() {
    let cuts: [Damage; 2] =
        [|site| site.edit_lines(LOG, |lines| lines.truncate(4)), |site| site.remove(LOG)];
    for cut in cuts {
        let (site, home) = Site::new();
        (0..3).for_each(|_| assert_delivered(&home.check(hello(&home))));
        drop(home);
        cut(&site);
        site.remove(CHECKPOINT);
        assert_eq!(issues(&site.restart().verify().unwrap()), ["log_truncated"]);
        assert_stopped(&site, &site.restart(), "handseal recover");
    }
}

#[test]
fn a_damaged_watermark_stops_nothing_and_the_other_file_still_guards() {
    for file in WATERMARK {
        let (site, home) = Site::new();
        assert_delivered(&home.check(hello(&home)));
        drop(home);
        site.write(file, "{\"torn");
        let log = site.read(LOG);
        [LOG, CHECKPOINT].iter().for_each(|file| site.remove(file));
        assert_stopped(&site, &site.restart(), "handseal recover");
        site.write(LOG, log);
        assert_delivered(&site.restart().check(site.signed_with("main", "main")));
    }
}

#[test]
fn a_home_knows_which_store_is_its_own() {
    let (site, _) = Site::new();
    let open = |folder| site.options().store(FileStore::new(site.path(folder))).open().unwrap();
    let delivered = site.signed_with("main", "main");
    assert_delivered(&open("first").check(delivered.clone()));
    let own_log = fs::read(site.path(LOG)).ok();

    for home in [site.restart(), open("second")] {
        assert_stopped(
            &site,
            &home,
            &format!("this home's log is in {}", site.path("first").display()),
        );
        let refused = home.revoke_key(&id("qa"), None, None);
        assert!(matches!(refused, Err(Error::Ledger(LedgerError::OtherStore(_)))), "{refused:?}");
        assert!(home.recover().is_err());
    }
    assert_eq!(fs::read(site.path(LOG)).ok(), own_log);

    // The same log under another name is no other log.
    fs::rename(site.path("first"), site.path("moved")).unwrap();
    assert_rejected(&open("moved").check(delivered.clone()), "replay");
    open("moved").revoke_key(&id("qa"), None, None).unwrap();

    fs::remove_dir_all(site.path("moved")).unwrap();
    open("second").recover_restored().unwrap();
    site.wait(1);
    assert_rejected(&open("second").check(delivered), "stale");
    assert_rejected(&open("second").check(site.signed_with("qa", "qa")), "revoked");
    assert_delivered(&open("second").check(site.signed_with("main", "main")));
}

#[test]
fn an_export_rechecks_what_a_cache_covers() {
    let (site, home) = Site::new();
    pad(&home, 600);
    drop(home);
    site.edit_lines(LOG, |lines| lines[10] = lines[10].replace("padding", "pudding"));
    let refused = site.restart().export(&site.path("export"));
    assert!(
        matches!(refused, Err(Error::Ledger(LedgerError::LogBroken { record: 10, .. }))),
        "{refused:?}"
    );
    assert!(!site.path("export/checkpoint").exists());
}

#[test]
fn a_call_that_names_its_folder_reads_no_variable() {
    const TEST: &str = "rollback::a_call_that_names_its_folder_reads_no_variable";
    let site = Site::empty();
    if std::env::var_os("HANDSEAL_SECRETS").is_some() {
        Home::init(site.path("home"), AGENTS).unwrap();
        assert!(site.path("home").join(OWNER_KEY).exists());
    } else {
        let mut again = Command::new(std::env::current_exe().unwrap());
        let ran = again
            .args(["--exact", TEST])
            .env("HANDSEAL_SECRETS", site.path("real"))
            .output()
            .unwrap();
        assert!(
            String::from_utf8_lossy(&ran.stdout).contains("1 passed")
                && !site.path("real").exists()
        );
    }
}

#[test]
fn an_old_unsynced_watermark_does_not_outrank_the_durable_one() {
    let (site, home) = Site::new();
    assert_delivered(&home.check(hello(&home)));
    home.checkpoint().unwrap();
    let latest = "identity/watermark-latest";
    let old = [LOG, CHECKPOINT, REGISTRY, STATEMENTS, latest].map(|file| (file, site.read(file)));
    home.revoke_key(&id("qa"), None, None).unwrap();
    drop(home);
    old.iter().for_each(|(file, text)| site.write(file, text));

    let home = site.restart();
    assert_stopped(&site, &home, "recover --restored");
    // Nor does a reader show the key as active.
    assert!(matches!(home.keys(), Err(Error::Ledger(LedgerError::LogCut(_)))));
    assert!(home.export_keys().is_err());
}

#[test]
fn doctor_names_a_damaged_watermark() {
    for file in WATERMARK {
        let (site, home) = Site::new();
        assert_delivered(&home.check(hello(&home)));
        drop(home);
        let is_named =
            || site.options().doctor().unwrap().iter().any(|it| it.id == "watermark.unusable");
        site.write(file, "");
        assert!(is_named());
        site.remove(file);
        assert_delivered(&site.restart().check(site.signed_with("main", "main")));
        assert!(!is_named());
    }
}

#[test]
fn a_back_up_is_named_as_an_older_copy() {
    let (site, home) = Site::new();
    assert_delivered(&home.check(hello(&home)));
    fs::create_dir(site.path("back-up")).unwrap();
    copy(&site, "chain", "back-up/chain");
    assert_delivered(&home.check(hello(&home)));
    let older = site.options().store(FileStore::new(site.path("back-up"))).open().unwrap();
    assert_stopped(&site, &older, "an older copy of the home's log");
    assert_delivered(&home.check(hello(&home)));
}

#[test]
fn a_home_whose_new_owner_key_was_lost_in_a_restore_gets_another() {
    let (site, home) = Site::new();
    assert_delivered(&home.check(hello(&home)));
    home.checkpoint().unwrap();
    let files = [LOG, CHECKPOINT, REGISTRY, STATEMENTS, OWNER_KEY, LOG_KEY, "policy/owners.json"];
    let old = files.map(|file| (file, site.read(file)));
    home.rotate_owner(&[]).unwrap();
    drop(home);
    old.iter().for_each(|(file, text)| site.write(file, text));
    site.restart().recover_restored().unwrap();
    assert!(site.options().doctor().unwrap().iter().any(|it| it.id == "owners.replaced"));

    site.wait(1);
    site.write_key(OWNER_KEY, "owner-2");
    let home = site.restart();
    home.pin_owner(key("owner-2").public(), None).unwrap();
    home.unpin_owner(key("owner").public()).unwrap();
    home.revoke_key(&id("qa"), None, None).unwrap();
    assert_delivered(&home.check(hello(&home)));
    assert_eq!(issues(&home.verify().unwrap()), ["log_restored"]);
}

#[test]
fn a_message_from_a_fast_clock_does_not_bar_the_hours_until_then() {
    let (site, home) = Site::new();
    for _ in 0..12 {
        site.wait(7 * 86_400);
        assert_delivered(&home.check(hello(&home)));
    }
    let now = site.clock.now();
    site.wait(9 * 3600);
    assert_delivered(&home.check(hello(&home)));
    site.clock.set(now);
    home.recover_restored().unwrap();
    site.wait(1);
    assert_delivered(&home.check(hello(&home)));
}

#[test]
fn a_recovery_on_a_slow_clock_lets_no_replay_in() {
    let (site, home) = Site::new();
    let (delivered, now) = (hello(&home), site.clock.now());
    // As after a restore of the whole home, which has forgotten that message.
    home.recover_restored().unwrap();
    site.clock.set(now.before(std::time::Duration::from_secs(360)));
    assert!(home.recover().unwrap().restored.is_some());
    site.clock.set(now);
    assert_rejected(&home.check(delivered), "stale");
}

#[test]
fn a_revocation_that_spares_its_own_log_goes_by_its_time_in_another() {
    let ((site, home), (far_site, far)) = (Site::new(), Site::new());
    let now = site.clock.now();
    // Two logs that began at the same moment with the same keys would have one name.
    far_site.wait(2);
    site.wait(365 * 86_400);
    pad(&home, 1);
    site.clock.set(now);
    site.wait(1);
    home.revoke_key(&id("main"), None, None).unwrap();
    far_site.wait(60);
    assert_delivered(&far.check(hello(&far)));
    far.import_keys(&home.export_keys().unwrap()).unwrap();
    assert_eq!(issues(&far.verify().unwrap()), ["key_revoked"]);
}
