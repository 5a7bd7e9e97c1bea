//! What `verify` finds in a log that was changed, without the chain key and with it.

use handseal::{ChainKey, Home, Registry, Severity, store::Store};
use handseal_identity::History;
use serde_json::{Value, json};

use crate::support::{forger::Forger, *};

const MESSAGE: &str = "agent.message.verify";

/// Records 0 to 2 are the owners, the log key and the registry, and 3 to 7 are messages.
fn five_messages() -> (Site, Home) {
    let (site, home) = Site::new();
    (0..5).for_each(|_| assert_delivered(&home.check(hello(&home))));
    assert_eq!(assert_verifies(&home), 5);
    (site, home)
}

#[test]
fn the_first_changed_record_is_named() {
    type Edit = fn(&mut Vec<String>);
    let edits: [(Edit, u64, &str); 8] = [
        (|lines| lines[3] = lines[3].replace("\"ok\"", "\"denied\""), 3, "edited"),
        (|lines| lines[6] = lines[6].replace("2026", "2025"), 6, "edited"),
        (|lines| drop(lines.remove(3)), 3, "seq 3 is missing"),
        (|lines| drop(lines.drain(3..5)), 3, "seq 3 to 4 are missing"),
        (|lines| drop(lines.remove(0)), 0, "seq 0 is missing"),
        (|lines| lines.insert(4, lines[2].clone()), 4, "copied or moved"),
        (|lines| lines.insert(4, "{}\n".into()), 4, "not a record"),
        (|lines| lines.swap(3, 4), 3, "deleted or moved"),
    ];
    let (site, home) = five_messages();
    let log = site.read(LOG);
    for (edit, record, says) in edits {
        site.write(LOG, &log);
        site.edit_lines(LOG, edit);
        let report = home.verify().unwrap();
        let first = &report.integrity.issues[0];
        assert_eq!(
            (first.issue, first.record, report.integrity.valid),
            ("chain_broken", record, false)
        );
        assert!(first.message.contains(says), "{first:?}");
    }
}

#[test]
fn the_chain_key_does_not_let_its_holder_change_a_message() {
    let (_site, home) = five_messages();
    let honest = Forger::of(&home);
    assert_eq!(findings(&honest.verify(&home)), []);

    let other = |member: &str| honest.records[4]["detail"]["envelope"][member].clone();
    let qa_key = json!(key("qa").public().id());
    let forgeries: [(&[(&str, Value)], &str); 11] = [
        (&[("/identity", json!("qa"))], "record_mismatch"),
        (&[("/scope", json!("agent:qa:main"))], "record_mismatch"),
        (&[("/action", json!("sibling.message.verify"))], "record_mismatch"),
        (&[("/outcome", json!("denied"))], "record_mismatch"),
        (&[("/time", json!("2030-01-01T00:00:00.000Z"))], "record_mismatch"),
        (&[("/detail/envelope", json!(null))], "missing_signature"),
        (&[("/detail/envelope/signature", other("signature"))], "signature_invalid"),
        (&[("/detail/envelope/payloadSha256", qa_key.clone())], "signature_invalid"),
        (
            &[("/identity", json!("qa")), ("/detail/envelope/senderAgentId", json!("qa"))],
            "key_mismatch",
        ),
        (
            &[("/identity", json!("x")), ("/detail/envelope/senderAgentId", json!("x"))],
            "unknown_key",
        ),
        (
            &[
                ("/identity", json!("qa")),
                ("/detail/keyId", qa_key.clone()),
                ("/detail/envelope/keyId", qa_key),
                ("/detail/envelope/senderAgentId", json!("qa")),
            ],
            "signature_invalid",
        ),
    ];
    for (edits, issue) in forgeries {
        let mut forger = honest.clone();
        for (member, value) in edits {
            *forger.records[5].pointer_mut(member).unwrap() = value.clone();
        }
        let report = forger.verify(&home);
        // A false name may be one that the rules do not admit, too.
        let found = findings(&report).into_iter().filter(|(issue, _)| *issue != "not_allowed");
        assert_eq!(Vec::from_iter(found), [(issue, 5)], "{edits:?}");
        assert_eq!((report.severity(), report.messages.messages_valid), (Some(Severity::Fail), 4));
    }

    let mut forger = honest.clone();
    forger.records.push(honest.records[4].clone());
    assert_eq!(findings(&forger.verify(&home)), [("duplicate_nonce", 9)]);
}

#[test]
fn the_keeper_cannot_readdress_peer_chat_by_claiming_an_alias() {
    let (_site, home) = Site::new();
    let chat = handseal::Draft::sibling(id("ops"), "hello", Vec::new());
    assert_delivered(&home.check(home.agent("main").unwrap().sign_draft(chat).unwrap()));
    let mut forger = Forger::of(&home);
    forger.records[4]["scope"] = json!("agent:qa:sibling:ops");
    forger.records[4]["detail"]["sessions"] = json!({ "defaultAgent": "qa", "mainKey": "main" });
    assert_eq!(findings(&forger.verify(&home)), [("record_mismatch", 4)]);
}

#[test]
fn a_registry_that_the_keeper_put_in_the_log_vouches_for_nothing() {
    let (site, home) = five_messages();
    let (stranger, mut forger) = (key("stranger"), Forger::of(&home));
    let (registry, message) = (forger.last("registry.update"), forger.last(MESSAGE));
    forger.records.drain(registry + 1..message);
    let envelope = json!(site.signed_with("main", "stranger").envelope().unwrap());
    let detail = &mut forger.records[3]["detail"];
    (detail["keyId"], detail["nonce"]) = (envelope["keyId"].clone(), envelope["nonce"].clone());
    detail["envelope"] = envelope;

    let own = Registry::sign([(&id("main"), stranger.public())], &stranger, START);
    let own = json!(History::default().changes_to(&own).unwrap()[0]);
    forger.records[registry]["detail"]["added"] = own["added"].clone();
    assert_eq!(findings(&forger.verify(&home)), [("registry_invalid", 2), ("unknown_key", 3)]);

    forger.records[0]["detail"]["added"] = json!([stranger.public()]);
    forger.records[registry]["detail"] = own;
    assert_eq!(findings(&forger.verify(&home)), [("untrusted_owner", 2), ("unknown_key", 3)]);
    // The forgery has no other flaw.
    let fooled = outsider(stranger.public());
    let messages = fooled.verify(&*forger.store().snapshot().unwrap()).unwrap().messages;
    assert_eq!((messages.messages_checked, messages.issues), (1, vec![]));
}

#[test]
fn a_log_rebuilt_under_another_chain_key_fails() {
    let (_site, home) = five_messages();
    let forger = Forger { key: ChainKey::new(&seed("stranger")), ..Forger::of(&home) };
    assert_eq!(findings(&forger.verify(&home)), [("chain_broken", 0)]);
}

#[test]
fn a_reply_fails_if_its_question_is_taken_out_of_the_log() {
    use handseal::flow::{Client, Gateway, Run};
    let (_site, home) = Site::new();
    let ([main, ops, _], gateway) = (agents(&home), Gateway::start(&home).unwrap());
    let _ops = Client::new(ops, gateway.clone()).serve(|_: &Run| Ok(Some("yes".into()))).unwrap();
    let main = Client::new(main, gateway);
    for question in ["safe?", "true?"] {
        main.send("ops", question).unwrap();
    }
    let mut forger = Forger::of(&home);
    assert_eq!(issues(&forger.verify(&home)), [""; 0]);
    // So that the second reply seems to answer the first question.
    let second = forger.records.iter().rposition(|it| it["detail"]["step"] == "message").unwrap();
    forger.records.remove(second);
    assert_eq!(issues(&forger.verify(&home)), ["reply_mismatch"]);
}
