//! Nothing can be left out of a proof, and neither a proof nor a line can pass for an older one.

use handseal::{
    ChainKey, Report, Severity,
    store::{MemoryStore, Store},
};
use handseal_audit::leaf_hash;
use serde_json::{Value, json};

use crate::support::*;

fn verify(proof: &Value) -> Report {
    outsider(key("owner").public()).verify_proof(&proof.to_string()).unwrap()
}

#[test]
fn nothing_can_be_taken_out_of_a_proof() {
    let (site, home) = Site::new();
    let [main, ops, _] = agents(&home);
    site.wait(1);
    main.request_with(&opening("job", "ops")).unwrap();
    home.add_key(&id("new"), None).unwrap();
    ops.ack("job", TASK).unwrap().result("done").unwrap();
    home.revoke_key(&id("main"), None, Some(START)).unwrap();
    // Laid out anew, with its members in another order.
    let proof: Value = home.prove(&"job".parse().unwrap()).unwrap().parse().unwrap();
    assert_eq!(issues(&verify(&proof)), ["key_revoked"]);

    for list in ["statements", "records", "registries"] {
        let mut cut = proof.clone();
        cut[list].as_array_mut().unwrap().pop();
        assert!(issues(&verify(&cut)).contains(&"proof_invalid"), "{list}");
        cut.as_object_mut().unwrap().remove("signature");
        for version in [2, 1] {
            cut["version"] = json!(version);
            let report = verify(&cut);
            assert!(issues(&report).contains(&"proof_invalid") && !report.integrity.valid);
        }
    }
}

#[test]
fn a_witness_can_sign_the_checkpoint_of_a_proof() {
    let (_site, home) = Site::new();
    finish(&home, "job");
    let mut proof: Value = home.prove(&"job".parse().unwrap()).unwrap().parse().unwrap();
    let note = proof["checkpoint"].as_str().unwrap();
    assert_eq!(note.split_once("\n\n").unwrap().0.lines().count(), 3);
    proof["checkpoint"] = json!(format!("{note}— witness AAAA\n"));
    assert!(verify(&proof).is_clean());
}

#[test]
fn a_new_proof_of_old_lines_is_signed_and_warns_without_that() {
    let site = Site::stored("");
    let old: Value = site.read("proof").parse().unwrap();
    let id = old["interaction_id"].as_str().unwrap().parse().unwrap();
    let mut new: Value = site.restart().prove(&id).unwrap().parse().unwrap();
    assert!(verify(&new).is_clean());
    new.as_object_mut().unwrap().remove("signature");
    new["version"] = json!(1);
    for report in [verify(&old), verify(&new)] {
        assert_eq!(
            (issues(&report), report.severity()),
            (vec!["proof_unsigned"], Some(Severity::Warn))
        );
    }
}

#[test]
fn a_line_of_version_1_cannot_follow_one_of_version_2() {
    let (_site, home) = Site::new();
    pad(&home, 2);
    let log = home.store().snapshot().unwrap();
    let mut lines = Vec::from_iter(log.read(0).map(|line| line.unwrap().bytes));
    let last = String::from_utf8(lines.pop().unwrap()).unwrap();
    assert!(last.starts_with(r#"{"v":2,"#) && last.contains(&leaf_hash(&lines[3]).to_string()));
    let mut older = last.split_once(r#","mac""#).unwrap().0.replacen("2", "1", 1).into_bytes();
    ChainKey::new(&seed("chain")).seal(&mut older);
    let store: MemoryStore = lines.into_iter().chain([older]).collect();
    let report = home.verifier().unwrap().verify(&*store.snapshot().unwrap()).unwrap();
    assert_eq!(findings(&report), [("chain_broken", 4)]);
}
