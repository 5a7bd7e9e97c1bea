//! A retired key does not go on opening handoffs or sending messages.

use std::time::Duration;

use handseal::Clock;

use crate::support::*;

const DAY: u64 = 24 * 60 * 60;

#[test]
fn a_retired_key_opens_no_handoff_a_day_later_but_still_answers_one() {
    let ((site, home), (_far_site, far)) = (Site::new(), Site::new());
    let [far_main, ..] = agents(&far);
    let ask = |name| far_main.request_with(&opening(name, "ops")).unwrap();
    let ([in_time, late], [main, ops, _]) = (["in-time", "late"].map(ask), agents(&home));
    site.wait(1);
    home.rotate_key(&id("main"), None).unwrap();
    site.wait(DAY - 1);
    assert!(home.record(&in_time).unwrap());

    site.wait(1);
    let refused = ops.ack(&late, TASK).unwrap_err();
    assert_eq!(refused.code().as_str(), "key_retired");
    assert!(refused.to_string().contains("opens a new handoff"), "{refused}");
    assert!(!home.record(&in_time).unwrap());
    assert!(home.record(&far_main.cancel("in-time", None).unwrap()).unwrap());

    ops.ack(&main.request("ops", TASK).unwrap(), TASK).unwrap().result("done").unwrap();
    assert_verifies(&home);
}

#[test]
fn a_retirement_dated_by_a_fast_clock_does_not_keep_the_key_alive() {
    let ((site, home), (_far_site, far)) = (Site::new(), Site::new());
    let (request, now) =
        (far.agent("main").unwrap().request("ops", TASK).unwrap(), site.clock.now());
    assert_delivered(&home.check(hello(&home)));
    site.clock.set(now.after(Duration::from_secs(365 * DAY)));
    home.rotate_key(&id("main"), None).unwrap();
    site.clock.set(now);

    let verdict = home.check(site.signed_with("main", "main"));
    assert_rejected(&verdict, "unknown-sender");
    assert!(verdict.reasons()[0].to_string().contains("clock"));
    assert_eq!(home.record(&request).unwrap_err().code().as_str(), "key_retired");

    assert_delivered(&home.check(hello(&home)));
    finish(&home, "job");
    assert_eq!(assert_verifies(&home), 2);
}
