//! With `new_since`, a finding counts if its cause came after the checkpoint.

use std::time::Duration;

use handseal::{Checkpoint, Clock, Home, Severity, handoff::Deadline};

use crate::support::*;

/// The findings that count, on which the keeper and an auditor must agree.
fn new(site: &Site, home: &Home, kept: &Checkpoint) -> Vec<(&'static str, Severity)> {
    let log = || home.store().snapshot().unwrap();
    home.checkpoint().unwrap();
    let auditor = handseal::Verifier::new(home.owners().unwrap(), site.clock.now());
    let [own, audited] = [home.verifier().unwrap(), auditor].map(|verifier| {
        let report = verifier.new_since(kept.clone()).verify(&*log()).unwrap();
        let new = report.findings().filter(|it| !it.old).map(|it| (it.issue, it.severity));
        let new = Vec::from_iter(new);
        assert_eq!(report.severity(), new.iter().map(|(_, severity)| *severity).max());
        new
    });
    assert_eq!(own, audited);
    own
}

#[test]
fn a_revocation_makes_new_findings_about_old_records_once() {
    let (site, home) = Site::new();
    let revoke = |since| home.revoke_key(&id("main"), None, since).unwrap();
    site.wait(10);
    assert_delivered(&home.check(hello(&home)));
    let between = site.clock.now();
    site.wait(10);
    home.agent("main").unwrap().request("ops", TASK).unwrap();

    // Each revocation reaches further back than the last.
    for (since, severity) in
        [(None, Severity::Warn), (Some(between), Severity::Fail), (Some(START), Severity::Fail)]
    {
        let kept = home.checkpoint().unwrap();
        assert_eq!(new(&site, &home, &kept), []);
        site.wait(10);
        revoke(since);
        assert_eq!(new(&site, &home, &kept), [("key_revoked", severity)]);
    }
    // A new owner states them all again, which is no news.
    let kept = home.checkpoint().unwrap();
    home.rotate_owner(&[]).unwrap();
    assert_eq!(new(&site, &home, &kept), []);
}

#[test]
fn a_handoff_that_has_become_overdue_is_a_new_finding() {
    let (site, home) = Site::new();
    let mut timed = opening("timed", "ops");
    timed.deadline = Some(Deadline::In(Duration::from_secs(60)));
    home.agent("main").unwrap().request_with(&timed).unwrap();
    let kept = home.checkpoint().unwrap();
    assert_eq!(new(&site, &home, &kept), []);
    site.wait(60);
    let warnings = ["missing_ack", "overdue"].map(|issue| (issue, Severity::Warn));
    assert_eq!(new(&site, &home, &kept), warnings);
    pad(&home, 1);
    assert_eq!(new(&site, &home, &home.checkpoint().unwrap()), []);
}
