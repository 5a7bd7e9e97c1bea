//! Rejections that anybody can cause are counted, and all else keeps its own record.

use handseal::{Outcome, Request};
use serde_json::{Value, json};

use crate::support::*;

const UNSIGNED: &str = r#"{"method":"agent","params":{"sessionKey":"main","message":"hi"}}"#;

fn counts(site: &Site) -> Value {
    let all = records(site.restart().store()).into_iter();
    let counts = all.filter(|record| record["action"] == "log.rejections");
    counts.map(|record| record["detail"]["counts"].clone()).collect()
}

#[test]
fn every_way_into_a_checker_shares_one_allowance_which_no_clock_renews() {
    let (site, home) = Site::new();
    let (checker, captured) = (home.checker().unwrap(), hello(&home));
    assert_delivered(&checker.check(captured.clone()));
    let (verdicts, _) = stream(&checker, UNSIGNED.repeat(1000).as_bytes());
    assert!(verdicts.iter().all(|verdict| verdict.audit() == Some(Outcome::Denied)));

    site.wait(120);
    let unsigned = Request::from_json(UNSIGNED).unwrap();
    for verdict in [checker.check_json(UNSIGNED), home.check(unsigned), checker.check(captured)] {
        assert!(verdict.is_counted() && verdict.audit().is_none(), "{verdict:?}");
    }
    home.flush();
    assert_eq!(counts(&site), json!([{ "replay": 1, "unsigned": 2 }]));

    assert!(checker.check_json(UNSIGNED).is_counted());
    drop((checker, home));
    assert_eq!(counts(&site)[1], json!({ "unsigned": 1 }));
    assert_verifies(&site.restart());
}

#[test]
fn what_spends_a_nonce_or_is_delivered_keeps_its_record_in_a_flood() {
    let (site, home) = Site::new();
    let forbidden = site.signed_with("main", "main");
    let mut config: Value = site.read(CONFIG).parse().unwrap();
    config["tools"]["agentToAgent"]["enabled"] = false.into();
    site.write(CONFIG, config.to_string());
    drop(home);
    let input = UNSIGNED.repeat(1001) + &forbidden.to_json();
    let (verdicts, _) = stream(&site.restart().checker().unwrap(), input.as_bytes());
    assert!(verdicts[1000].is_counted());
    assert_rejected(&verdicts[1001], "not-allowed");
    assert_eq!(verdicts[1001].audit(), Some(Outcome::Denied));

    site.configure(json!({ "mode": "warn" }));
    let (verdicts, _) =
        stream(&site.restart().checker().unwrap(), UNSIGNED.repeat(1001).as_bytes());
    assert!(verdicts.iter().all(|verdict| verdict.audit() == Some(Outcome::Flagged)));
}
