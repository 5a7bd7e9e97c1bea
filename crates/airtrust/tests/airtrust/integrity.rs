//! What is found wrong with the chain and its rows.

use handseal_airtrust::Verifier;
use serde_json::json;

use crate::support::{KEY, Store, events, issues};

#[test]
fn every_break_is_found_across_pages() {
    let store = Store::of(&events(2100));
    let mut seen = Vec::new();
    let verifier = Verifier::new(KEY).progress(|records| seen.push(records));
    assert!(verifier.verify(&store.path()).unwrap().report.is_clean());
    assert_eq!(seen, [1024, 2048, 2100]);

    store.sql(
        "UPDATE events SET data = json_set(data, '$.number', 0) WHERE id IN (7, 2100);
         DELETE FROM events WHERE id = 1025",
    );
    assert_eq!(issues(&store.verify()), "chain_broken@6 chain_broken@1024 chain_broken@2098");
}

#[test]
fn a_wrong_chain_key_is_named_once() {
    let store = Store::of(&events(3));
    let verification = Verifier::new("other").verify(&store.path()).unwrap();
    assert_eq!(issues(&verification.report), "chain_broken@0");
    assert!(verification.report.integrity.issues[0].message.contains("wrong chain key"));
    assert_eq!(json!(verification)["integrity"]["broken_at"], 0);
}

#[test]
fn a_row_of_any_content_is_a_finding() {
    for (change, expected) in [
        ("data = NULL", "chain_broken@1"),
        ("data = 5", "chain_broken@1"),
        ("data = x'ff'", "chain_broken@1"),
        (r#"data = '{"number": 9, ' || substr(data, 2)"#, "chain_broken@1"),
        ("data = json_remove(data, '$.chain_hash')", "column_mismatch@1"),
        ("data = json_set(data, '$.chain_hash', 5)", "column_mismatch@1"),
        ("data = json_set(data, '$.chain_hash', json_array('smuggled'))", "column_mismatch@1"),
        ("chain_hash = upper(chain_hash)", "chain_broken@1 column_mismatch@1"),
        ("chain_hash = NULL", "chain_broken@1 column_mismatch@1"),
        ("id = 9223372036854775807", ""),
    ] {
        let store = Store::of(&events(2));
        store.sql(&format!("UPDATE events SET {change} WHERE id = 2"));
        assert_eq!(issues(&store.verify()), expected, "{change}");
    }
}

#[test]
fn a_column_must_equal_its_member_of_the_same_type() {
    for (record, column, matches) in [
        (json!({"model": "m"}), "model TEXT DEFAULT 'm'", true),
        (json!({"model": "m"}), "model TEXT DEFAULT 'n'", false),
        (json!({"model": "m"}), "model TEXT", false),
        (json!({}), "model TEXT DEFAULT ''", false),
        (json!({"model": true}), "model TEXT DEFAULT '1'", true),
        (json!({"session_seq": 1}), "session_seq INTEGER DEFAULT 1", true),
        (json!({"session_seq": 1}), "session_seq INTEGER DEFAULT 2", false),
        (json!({"identity": {"owner": null}}), "owner TEXT", true),
        (json!({"identity": {"agent_name": "a"}}), "agent_identity TEXT DEFAULT 'b'", false),
    ] {
        let store = Store::of(&[record]);
        store.sql(&format!("ALTER TABLE events ADD COLUMN {column}"));
        assert_eq!(
            issues(&store.verify()),
            if matches { "" } else { "column_mismatch@0" },
            "{column}"
        );
    }
}

#[test]
fn no_row_hides_behind_an_odd_id() {
    let store = Store::of(&events(1100));
    store.sql("UPDATE events SET id = id - 2000");
    assert_eq!(store.verify().integrity.records, 1100);
    store.sql(
        "ALTER TABLE events RENAME TO old; CREATE TABLE events AS SELECT * FROM old;
         INSERT INTO events (id, data) VALUES (NULL, 'forged')",
    );
    let report = store.verify();
    assert_eq!((report.integrity.records, report.integrity.valid), (1101, false));
}
