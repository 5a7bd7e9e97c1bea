//! Nothing can be left out of a proof, and neither a proof nor a line can pass for an older one.

use handseal::{
    AgentId, AppEvent, ChainKey, Error, LedgerError, PayloadSearch, Registry, Report, Severity,
    Unreadable,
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
        for version in [4, 2, 1] {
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

#[test]
fn a_proof_names_no_other_agent_and_hardly_grows_with_their_number() {
    let (site, home) = Site::new();
    finish(&home, "few");
    let crowd = Vec::<AgentId>::from_iter((0..1000).map(|n| id(&format!("hidden-{n}"))));
    let registry = Registry::from_json(&site.read(REGISTRY), &home.owners().unwrap()).unwrap();
    let keys = crowd.iter().map(|agent| (agent, handseal::PublicKey(seed(agent.as_str()))));
    let registry = registry.with(keys, &key("owner"), START).unwrap().to_json();
    site.write(REGISTRY, &registry);
    finish(&home, "many");
    // So that neither was logged under the latest version.
    home.rotate_key(&id("qa"), None).unwrap();
    let [few, many] = ["few", "many"].map(|it| site.restart().prove(&it.parse().unwrap()).unwrap());
    assert!(many.len() < few.len() + 2000, "{} and {}", few.len(), many.len());
    // Either of these would let a reader test a guess.
    let seal = &registry.parse::<Value>().unwrap()["signature"];
    let (hash, signature) = (seal["sha256"].as_str().unwrap(), seal["signature"].as_str().unwrap());
    for secret in ["hidden-", "\"qa\"", hash, signature] {
        assert!(!many.contains(secret) && !few.contains(secret), "{secret}");
    }
    let proof: Value = many.parse().unwrap();
    assert!(verify(&proof).is_clean() && verify(&few.parse().unwrap()).is_clean());

    let excerpt = &proof["registries"][0];
    assert!(Registry::from_json(&excerpt.to_string(), &home.owners().unwrap()).is_err());
    for member in ["/agents/0/entry/agentId", "/signature/signedAt"] {
        let mut forged = proof.clone();
        *forged["registries"][0].pointer_mut(member).unwrap() = json!("2001-01-01T00:00:00.000Z");
        assert!(issues(&verify(&forged)).contains(&"untrusted_owner"), "{member}");
    }
}

#[test]
fn a_home_that_imports_keys_proves_with_the_owners_tree() {
    let ((_owners, owner), site) = (Site::new(), Site::empty());
    for agent in ["main", "ops"] {
        site.write_key(&format!("secrets/agent-keys/{agent}.json"), agent);
    }
    site.write_key(LOG_KEY, "far log");
    let home = site.options().init(AGENTS, Some(key("owner").public())).unwrap();
    owner.add_log_key(Some(key("far log").public())).unwrap();
    home.import_keys(&owner.export_keys().unwrap()).unwrap();
    finish(&home, "job");
    let proof = home.prove(&"job".parse().unwrap()).unwrap();
    assert!(verify(&proof.parse().unwrap()).is_clean() && !proof.contains("\"qa\""));
}

#[test]
fn a_copy_of_the_registry_without_its_tree_is_the_same_version() {
    let (site, home) = Site::new();
    finish(&home, "job");
    let before = records(home.store()).len();
    site.write(REGISTRY, site.read(REGISTRY).replace("treeSignature", "unknown"));
    pad(&site.restart(), 1);
    assert_eq!(records(home.store()).len(), before + 1);
}

#[test]
fn any_one_record_can_be_proved() {
    let (site, home) = Site::new();
    let last = || records(home.store()).len() as u64 - 1;
    let prove = |seq| home.prove_record(seq).unwrap();
    site.wait(1);
    let request = hello(&home);
    assert_delivered(&home.check(request.clone()));
    let message = last();
    assert_rejected(&home.check(request), "replay");
    let (ops, mut event) = (id("ops"), AppEvent::new("tool.call"));
    event.agent = Some(&ops);
    let event = home.append_event(event, &()).unwrap();
    finish(&home, "job");
    home.rotate_key(&id("main"), None).unwrap();

    let mut search = PayloadSearch::new(&b"hello"[..], None).unwrap();
    let verifier = outsider(key("owner").public()).observe(&mut search);
    let report = verifier.verify_proof(&prove(message)).unwrap();
    assert!(report.is_clean() && report.messages.messages_valid == 1, "{report:?}");
    assert_eq!(search.finish().matches[0].record, message);
    assert!(!prove(message).contains("\"qa\""));
    assert_eq!(verify(&prove(event).parse().unwrap()).events.valid, 1);
    assert_eq!(verify(&prove(event + 2).parse().unwrap()).handoffs.handoffs_valid, 1);
    for seq in 0..=last() {
        assert!(verify(&prove(seq).parse().unwrap()).is_clean(), "{seq}");
    }
    let replayed = verify(&prove(message + 1).parse().unwrap());
    assert!(replayed.notes[0].contains("logged as denied, which no agent's"), "{replayed:?}");
    let beyond = home.prove_record(last() + 1);
    assert!(matches!(beyond, Err(Error::Ledger(LedgerError::NoRecord { .. }))));
    let both = outsider(key("owner").public()).verify_proofs([&prove(event + 1), &prove(message)]);
    assert_eq!(both.unwrap_err(), (1, Unreadable::NotHandoff));

    let edited = verify(&prove(message).replace("enforce", "warn").parse().unwrap());
    assert_eq!(
        (issues(&edited), edited.messages.messages_valid),
        (vec!["proof_invalid", "checkpoint_mismatch"], 0)
    );
    home.revoke_key(&id("main"), Some(&key("main").public().id().to_string()), Some(START))
        .unwrap();
    assert_eq!(findings(&verify(&prove(message).parse().unwrap())), [("key_revoked", message)]);
}
