//! A wrong clock does no lasting harm, and is named. The command's `postgres` tests include this file.

use handseal::{Clock, Timestamp, store::Store};

use crate::support::*;

const YEAR: u64 = 365 * 86_400;

fn set_back(site: &Site, seconds: u64) {
    site.clock.set(Timestamp(site.clock.now().0 - seconds * 1000));
}

pub(crate) fn a_revocation_on_a_slow_clock_fails_no_earlier_record(
    store: &(impl Store + Clone + 'static),
) {
    let (site, open) = Site::on(store);
    let home = open(&site);
    site.wait(3600);
    assert_delivered(&home.check(hello(&home)));
    finish(&home, "job");
    set_back(&site, 360);
    home.revoke_key(&id("main"), None, None).unwrap();
    assert_rejected(&home.check(site.signed_with("main", "main")), "revoked");
    site.wait(400);

    assert_rejected(&open(&site).check(site.signed_with("main", "main")), "revoked");
    for report in [home.verify().unwrap(), exported(&site, &home, key("owner").public())] {
        assert_eq!((issues(&report), report.messages.messages_valid), (vec![], 1));
        assert!(report.notes.iter().any(|note| note.contains("a clock was wrong")), "{report:?}");
    }
}

pub(crate) fn a_revocation_takes_no_time_from_a_record_that_is_dated_ahead(
    store: &(impl Store + Clone + 'static),
) {
    let (site, open) = Site::on(store);
    let home = open(&site);
    site.wait(YEAR);
    pad(&home, 1);
    set_back(&site, YEAR);
    home.revoke_key(&id("qa"), None, None).unwrap();
    let statements: serde_json::Value = site.read(STATEMENTS).parse().unwrap();
    let revocation = statements["statements"].as_array().unwrap().last().unwrap();
    assert_eq!(
        (&revocation["type"], &revocation["at"]),
        (&"revoked".into(), &serde_json::json!(START))
    );
    assert_rejected(&home.check(site.signed_with("qa", "qa")), "revoked");
}

pub(crate) fn messages_from_a_fast_clock_lock_nobody_out_and_never_come_twice(
    store: &(impl Store + Clone + 'static),
) {
    let (site, open) = Site::on(store);
    let home = open(&site);
    let before = hello(&home);
    assert_delivered(&home.check(before.clone()));
    site.wait(YEAR);
    let ahead = hello(&home);
    assert_delivered(&home.check(ahead.clone()));
    site.wait(3600);
    assert_delivered(&home.check(hello(&home)));

    set_back(&site, YEAR + 3599);
    for home in [&home, &open(&site)] {
        assert_delivered(&home.check(hello(home)));
        assert_rejected(&home.check(before.clone()), "replay");
    }
    site.wait(YEAR);
    for home in [&home, &open(&site)] {
        assert_rejected(&home.check(ahead.clone()), "replay");
        assert_delivered(&home.check(hello(home)));
    }
}

pub(crate) fn a_second_recovery_lowers_the_floor_of_a_fast_clock(
    store: &(impl Store + Clone + 'static),
) {
    let (site, open) = Site::on(store);
    let home = open(&site);
    let before = hello(&home);
    assert_delivered(&home.check(before.clone()));
    site.wait(YEAR);
    home.recover_restored().unwrap();
    site.wait(1);
    let ahead = hello(&home);
    assert_delivered(&home.check(ahead.clone()));
    set_back(&site, YEAR);

    let refused = home.check(hello(&home));
    assert_rejected(&refused, "stale");
    assert!(
        refused.reasons()[0].to_string().contains("run `handseal recover` again"),
        "{refused:?}"
    );
    let examined = site.options().store(store.clone()).doctor().unwrap();
    assert!(examined.iter().any(|found| found.id == "clock.recovery-ahead"), "{examined:?}");
    assert!(open(&site).recover().unwrap().restored.unwrap().contains("on a fast clock"));
    site.wait(1);
    for home in [&home, &open(&site)] {
        assert_delivered(&home.check(hello(home)));
        assert!(home.check(before.clone()).delivery().is_none());
    }
    site.wait(YEAR);
    assert!(open(&site).check(ahead).delivery().is_none());
    assert_delivered(&home.check(hello(&home)));
}

pub(crate) fn an_owner_who_was_unpinned_on_a_fast_clock_is_not_trusted_until_then(
    store: &(impl Store + Clone + 'static),
) {
    let (site, open) = Site::on(store);
    let home = open(&site);
    let request = hello(&home);
    home.pin_owner(key("owner-2").public(), None).unwrap();
    site.wait(YEAR);
    home.unpin_owner(key("owner").public()).unwrap();
    set_back(&site, YEAR);
    assert_rejected(&open(&site).check(request), "registry");
}

macro_rules! clock_suite {
    ($store:ident, $make:expr) => {
        on_store! { $store, $make, clocks:
            a_revocation_on_a_slow_clock_fails_no_earlier_record
            a_revocation_takes_no_time_from_a_record_that_is_dated_ahead
            messages_from_a_fast_clock_lock_nobody_out_and_never_come_twice
            a_second_recovery_lowers_the_floor_of_a_fast_clock
            an_owner_who_was_unpinned_on_a_fast_clock_is_not_trusted_until_then
        }
    };
}

clock_suite!(file, handseal::store::FileStore::new);
