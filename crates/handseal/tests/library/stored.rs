//! What an earlier handseal stored still opens. Never make `fixtures/stored/1` again: when a format
//! changes, add a folder beside it.

use std::{fs, path::Path};

use handseal::{ChainKey, Request};

use crate::support::*;

#[test]
fn a_home_of_version_1_verifies_and_carries_on() {
    let site = Site::empty();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/stored/1");
    let owners = "policy/owners.json";
    for file in [CONFIG, owners, REGISTRY, STATEMENTS, NONCES, LOG, CHECKPOINT, "request", "proof"]
    {
        site.write(file, fs::read(stored.join(file)).unwrap());
    }
    site.write(CHAIN_KEY, &*ChainKey::file_for(&seed("chain")));
    site.write_key(LOG_KEY, "log");
    site.write_key("secrets/agent-keys/ops.json", "ops");

    let (home, owner) = (site.restart(), key("owner").public());
    let report = home.verify().unwrap();
    assert_eq!(issues(&report), ["missing_result"]);
    assert_eq!((report.messages.messages_valid, report.completeness.sessions_complete), (1, 1));
    let proved = outsider(owner).verify_proof(&site.read("proof")).unwrap();
    assert_eq!((issues(&proved), proved.handoffs.handoffs_valid), (vec!["proof_unsigned"], 1));

    assert_rejected(&home.check(Request::from_json(&site.read("request")).unwrap()), "replay");
    assert_rejected(&home.check(site.signed_with("qa", "qa")), "revoked");
    assert_delivered(&home.check(site.signed_with("main", "main")));
    home.agent("ops").unwrap().resume("open").unwrap().result("done").unwrap();
    let report = exported(&site, &home, owner);
    assert!(report.is_clean() && report.handoffs.handoffs_valid == 2, "{report:?}");
}

#[test]
fn a_log_and_a_proof_of_version_2_verify() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/stored/2");
    for evidence in ["chain", "proof"] {
        let report = handseal::verify_path(outsider(key("owner").public()), &stored.join(evidence));
        let report = report.unwrap();
        assert!(report.is_clean() && report.handoffs.handoffs_valid == 1, "{report:?}");
        assert_eq!(Vec::from_iter(report.handoffs.key_revoked), ["job"]);
    }
}

#[test]
fn a_gateways_state_of_version_1_carries_on() {
    let site = Site::stored("used");
    site.assert_gateway_carries_on(&site.restart());
}

#[test]
#[cfg(feature = "index")]
fn caches_of_version_1_spare_reading_the_log() {
    let site = Site::stored("used");
    // Whatever goes without its cache stops at this line.
    site.write(LOG, site.read(LOG).replacen("padding", "damaged", 1));
    let home = site.restart();
    let (before, checkpoint) = (records(home.store()).len(), site.read(CHECKPOINT));
    assert_rejected(&home.check(Request::from_json(&site.read("request")).unwrap()), "replay");
    assert_delivered(&home.check(hello(&home)));
    home.agent("ops").unwrap().resume("open").unwrap().result("done").unwrap();
    assert_eq!(records(home.store()).len(), before + 3, "the keys were logged again");
    site.write(LOG, site.read(LOG).replacen("damaged", "padding", 1));
    assert!(exported(&site, &home, key("owner").public()).is_clean());
    assert_eq!(site.read(CHECKPOINT).lines().next(), checkpoint.lines().next(), "the log's name");

    // A term that is spelled otherwise would only find nothing.
    let (site, index) = (Site::stored("used"), "cache/index-1.sqlite");
    let rows = || {
        site.restart().handoff(&"open".parse().unwrap()).unwrap();
        let sql = "SELECT group_concat(term || ' ' || cursor)
            || (SELECT group_concat(level || hex(hash) || cursor) FROM nodes) FROM postings";
        let db = rusqlite::Connection::open(site.path(index)).unwrap();
        db.query_row(sql, [], |row| row.get::<_, String>(0)).unwrap()
    };
    let stored = rows();
    site.remove(index);
    assert_eq!(rows(), stored);
}
