//! Damage, lost keys, and the way out.

use std::fs;

use handseal::{ChainKey, Error, LedgerError, Recovered};

use crate::support::*;

fn zero(site: &Site, record: usize) {
    site.edit_lines(LOG, |lines| lines[record].replace_range(20..60, &"\0".repeat(40)));
}

#[test]
fn zeros_beyond_the_checkpoint_are_a_power_cut_and_within_it_damage() {
    let (site, home) = Site::new();
    (0..3).for_each(|_| assert_delivered(&home.check(hello(&home))));
    zero(&site, 5);
    let home = site.restart();
    assert_eq!(findings(&home.verify().unwrap()), [("torn_tail", 5)]);
    assert_delivered(&home.check(hello(&home)));
    assert_eq!(assert_verifies(&home), 2);
    let kept_in = records(home.store())[5]["detail"]["keptIn"].as_str().unwrap().to_owned();
    assert_eq!(site.read(&format!("chain/{kept_in}")).lines().count(), 2);

    zero(&site, 4);
    assert_eq!(findings(&home.verify().unwrap())[0], ("chain_broken", 4));
    assert!(matches!(
        site.restart().checkpoint(),
        Err(Error::Ledger(LedgerError::LogBroken { record: 4, .. }))
    ));
}

#[test]
fn a_broken_log_is_set_aside_and_nothing_can_be_replayed_or_unrevoked() {
    let damages: [(Damage, &str); 7] = [
        (|site| site.write(LOG, site.read(LOG).replace("enforce", "warn")), "record 5"),
        (|site| zero(site, 5), "record 5"),
        (|site| site.edit_lines(LOG, |lines| lines.truncate(5)), "it has 5 records"),
        (|site| site.remove(LOG), "it has 0 records"),
        (|site| site.write(CHECKPOINT, "damaged"), "checkpoint"),
        (|site| site.remove(CHAIN_KEY), "chain key was lost"),
        (
            |site| [STATEMENTS, REGISTRY, CHAIN_KEY].iter().for_each(|file| site.remove(file)),
            "lost",
        ),
    ];
    for (damage, says) in damages {
        let (site, running) = Site::new();
        running.revoke_key(&id("qa"), None, None).unwrap();
        let delivered = hello(&running);
        assert_delivered(&running.check(delivered.clone()));
        running.checkpoint().unwrap();
        damage(&site);
        site.remove(NONCES);
        let broken = fs::read(site.path(LOG)).ok();

        site.wait(1);
        let (cause, kept_in) = site.restart().recover().unwrap().log.unwrap();
        assert!(cause.contains(says), "{cause}");
        assert_eq!(fs::read(site.path(LOG.replace('/', &format!("/{kept_in}/")))).ok(), broken);
        site.wait(1);
        for home in [&running, &site.restart()] {
            let replayed = home.check(delivered.clone());
            assert!(matches!(codes(&replayed)[..], ["stale" | "replay"]), "{says}: {replayed:?}");
            assert_rejected(&home.check(site.signed_with("qa", "qa")), "revoked");
            assert_delivered(&home.check(hello(home)));
        }
        for report in [running.verify().unwrap(), exported(&site, &running, key("owner").public())]
        {
            assert_eq!(findings(&report), [("log_recovered", 0)]);
        }
        assert_eq!(running.recover().unwrap(), Recovered::default());
    }
}

#[test]
fn key_files_are_restored_from_a_sound_log_which_stays() {
    for (file, text) in
        [(REGISTRY, None), (REGISTRY, Some("{")), (STATEMENTS, None), (STATEMENTS, Some("{"))]
    {
        let (site, home) = Site::new();
        assert_delivered(&home.check(hello(&home)));
        let (whole, log) = (site.read(file), site.read(LOG));
        text.map_or_else(|| site.remove(file), |text| site.write(file, text));
        let Recovered { registry, statements, log: aside, .. } = site.restart().recover().unwrap();
        assert_eq!((registry, statements, aside), (file == REGISTRY, file == STATEMENTS, None));
        assert_eq!((site.read(file), site.read(LOG)), (whole, log));
        assert_delivered(&home.check(hello(&home)));
    }
}

#[test]
fn the_wrong_chain_key_is_no_reason_to_set_a_log_aside() {
    let (site, home) = Site::new();
    assert_delivered(&home.check(hello(&home)));
    site.write(CHAIN_KEY, &*ChainKey::file_for(&seed("stranger")));
    assert!(matches!(site.restart().recover(), Err(Error::Ledger(LedgerError::WrongChainKey))));
}

#[test]
fn nothing_starts_without_the_log_key_and_no_stand_in_is_made() {
    let (site, home) = Site::new();
    assert_delivered(&home.check(hello(&home)));
    let (real, log) = (site.read(LOG_KEY), site.read(LOG));
    for (text, says) in [(None, "is missing"), (Some("damaged"), "cannot be used")] {
        text.map_or_else(|| site.remove(LOG_KEY), |text| site.write(LOG_KEY, text));
        let home = site.restart();
        for error in [home.checker().err(), home.checkpoint().err(), home.log_key().err()] {
            assert!(error.unwrap().to_string().contains(&format!("log-key.json {says}")));
        }
        assert_rejected(&home.check(hello(&home)), "unavailable");
        assert_eq!(fs::read_to_string(site.path(LOG_KEY)).ok().as_deref(), text);
        assert_eq!(site.read(LOG), log);
    }
    site.write(LOG_KEY, real);
    assert_delivered(&site.restart().check(hello(&home)));

    site.remove(LOG_KEY);
    site.restart().add_log_key(None).unwrap();
    assert!(exported(&site, &site.restart(), key("owner").public()).is_clean());
}

#[test]
fn a_new_log_does_not_take_over_the_succession_of_an_owner_who_was_lost() {
    let (site, home) = Site::new();
    let lost = home.rotate_owner(&[]).unwrap();
    site.write_key(OWNER_KEY, "owner-2");
    home.pin_owner(key("owner-2").public(), None).unwrap();
    home.unpin_owner(lost).unwrap();
    site.wait(1);
    site.remove(LOG);
    home.recover().unwrap();
    assert_eq!(issues(&exported(&site, &home, key("owner-2").public())), ["log_recovered"]);
}
