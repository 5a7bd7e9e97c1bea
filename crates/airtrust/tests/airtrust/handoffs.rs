//! What is found wrong with handoff records.

use std::fs;

use handseal_airtrust::Verifier;
use serde_json::{Value, json};

use crate::support::{KEY, Store, fingerprint, identity, issues, step, with};

fn handoff() -> [Value; 3] {
    [
        step("request", "a", "b", "task", "1"),
        step("ack", "b", "a", "task", "2"),
        step("result", "b", "a", "output", "3"),
    ]
}

#[test]
fn a_record_gets_the_first_issue_that_applies() {
    let [request, ack, result] = handoff();
    for (name, value, expected) in [
        ("signature", json!(""), "missing_signature@2"),
        ("public_key", Value::Null, "missing_signature@2"),
        ("nonce", json!(""), "malformed_record@2"),
        ("timestamp", json!(12), "malformed_record@2"),
        ("interaction_id", Value::Null, "missing_result@1 malformed_record@2"),
        ("identity", json!("b"), "malformed_record@2 counterparty_mismatch@2"),
        ("signature", json!("ed25519:zz"), "signature_invalid@2"),
        ("public_key", json!(7), "signature_invalid@2"),
        ("timestamp", json!("night"), "signature_invalid@2"),
        ("identity", identity("c", &fingerprint("b")), "fingerprint_mismatch@2"),
    ] {
        let store = Store::of(&[request.clone(), ack.clone(), with(result.clone(), name, value)]);
        let report = store.verify();
        assert_eq!(issues(&report), expected, "{name}");
        assert_eq!(report.handoffs.handoffs_valid, 0);
    }
}

#[test]
fn the_records_of_a_handoff_must_agree() {
    let [request, ack, result] = &handoff();
    for (records, expected) in [
        (&[request, ack, result][..], ""),
        (&[request, ack, result, &step("ack", "b", "a", "task", "4")], ""),
        (&[request, ack, result, ack], "duplicate_nonce@3"),
        (
            &[request, ack, result, &step("ack", "b", "a", "other", "4")],
            "conflicting_records@3 payload_mismatch@3",
        ),
        (&[request, ack, result, &step("request", "a", "c", "task", "4")], "conflicting_records@3"),
        (&[request, ack, &step("result", "b", "c", "output", "3")], "counterparty_mismatch@2"),
        (
            &[&step("ack", "b", "a", "other", "2"), request, result],
            "payload_mismatch@0 out_of_order@0",
        ),
        (&[request, result, ack], "out_of_order@1"),
        (&[result, ack], "out_of_order@0 orphaned_response@0"),
        (&[request, result], "missing_ack@0"),
    ] {
        let records: Vec<_> = records.iter().copied().cloned().collect();
        assert_eq!(issues(&Store::of(&records).verify()), expected);
    }
}

#[test]
fn a_fingerprint_cannot_name_a_path() {
    let mut store = Store::of(&[]);
    let outside = store.folder.path().join(fingerprint("a"));
    let [request, ..] = handoff();
    store.append(&with(request, "identity", identity("a", &format!("../{}", fingerprint("a")))));
    fs::create_dir(&outside).unwrap();
    let report = Verifier::new(KEY).keys(outside).verify(&store.path()).unwrap().report;
    assert_eq!(issues(&report), "fingerprint_mismatch@0 missing_ack@0");
}

#[test]
fn a_key_file_without_a_key_vouches_for_nobody() {
    let store = Store::of(&handoff());
    fs::write(store.folder.path().join(fingerprint("a") + ".pub"), "").unwrap();
    assert_eq!(issues(&store.verify()), "key_mismatch@0");
}

#[test]
fn without_a_keys_folder_authorship_is_said_to_be_unchecked() {
    let store = Store::of(&handoff());
    assert_eq!(store.verify().notes, [""; 0]);
    for verifier in [Verifier::new(KEY), Verifier::new(KEY).keys(store.folder.path().join("no"))] {
        let report = verifier.verify(&store.path()).unwrap().report;
        assert_eq!(issues(&report), "unknown_key@0 unknown_key@1 unknown_key@2");
        assert!(report.notes[0].starts_with("authorship was not checked"));
    }
}

#[test]
fn a_reused_nonce_leaves_a_handoff_complete_but_not_valid() {
    let [request, ack, _] = handoff();
    let store = Store::of(&[request, ack, step("result", "b", "a", "output", "1")]);
    let verification = Verifier::new(KEY).keys(store.folder.path().into()).verify(&store.path());
    let pass = &json!(verification.unwrap())["handoffs"];
    assert_eq!([&pass["interactions_complete"], &pass["handoffs_valid"]], [1, 0]);
    assert_eq!(pass["issues"][0]["record_index"], 2);
    assert_eq!(pass["issues"][0]["interaction_id"], "h");
}
