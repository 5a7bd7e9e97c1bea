//! Events in an agent's name, and when they are its word.

use std::path::Path;

use handseal::{
    AppEvent, Clock, Home, Report,
    flow::{Client, Gateway},
};
use serde_json::{Value, json};

use crate::support::{forger::Forger, orgs::*, *};

fn append(home: &Home, agent: &str, session: Option<(&str, Option<u64>)>) {
    let (agent, mut event) = (id(agent), AppEvent::new("tool.call"));
    (event.agent, event.session, event.seq) =
        (Some(&agent), session.map(|it| it.0), session.and_then(|it| it.1));
    home.append_event(event, &json!({ "tool": "search" })).unwrap();
}

fn counts(report: &Report) -> [u64; 3] {
    [report.events.signed, report.events.valid, report.events.unsigned]
}

#[test]
fn an_event_is_signed_if_its_agents_key_is_here_and_is_never_lost() {
    let (_site, home) = Site::new();
    let session = home.start_session("night", Some(id("ops"))).unwrap();
    append(&home, "qa", Some(("night", None)));
    drop(session);
    append(&home, "stranger", None);
    home.revoke_key(&id("main"), None, None).unwrap();
    append(&home, "main", None);
    let report = home.verify().unwrap();
    assert_eq!((counts(&report), issues(&report)), ([2, 2, 2], vec!["missing_session_end"]));
}

#[test]
fn a_keeper_can_change_nothing_in_a_signed_event_nor_repeat_it() {
    let (_site, home) = Site::new();
    append(&home, "ops", Some(("s", Some(4))));
    let changes = [
        ("identity", json!("qa")),
        ("action", json!("tool.result")),
        ("outcome", json!("flagged")),
        ("detail", json!({ "tool": "delete" })),
        ("session_id", json!("t")),
        ("session_seq", json!(5)),
    ];
    let failed = |change: &dyn Fn(&mut Vec<Value>, usize)| {
        let mut forger = Forger::of(&home);
        let at = forger.last("tool.call");
        change(&mut forger.records, at);
        Vec::from_iter(forger.verify(&home).messages.issues.iter().map(|it| it.issue))
    };
    assert!(failed(&|_, _| {}).is_empty());
    for (member, value) in changes {
        assert_eq!(
            failed(&|all, at| all[at][member] = value.clone()),
            ["signature_invalid"],
            "{member}"
        );
    }
    assert_eq!(
        failed(&|all, at| all[at]["signed"]["numbered"] = false.into()),
        ["signature_invalid"]
    );
    assert_eq!(failed(&|all, at| all[at]["signed"]["more"] = 1.into()), ["malformed_record"]);
    assert_eq!(failed(&|all, at| all.push(all[at].clone())), ["duplicate_nonce"]);

    let signed =
        AppEvent::new("tool.call").sign(&id("ops"), &json!({}), &key("stranger"), START).unwrap();
    let forged = json!({ "action": "tool.call", "outcome": "ok", "identity": "ops", "detail": {}, "time": START, "signed": signed.signed });
    assert_eq!(failed(&|all, _| all.push(forged.clone())), ["key_mismatch"]);
}

#[test]
fn a_backdated_revocation_reaches_an_event() {
    let (site, home) = Site::new();
    site.wait(10);
    append(&home, "ops", None);
    site.wait(10);
    home.revoke_key(&id("ops"), None, Some(START)).unwrap();
    assert_eq!(issues(&home.verify().unwrap()), ["key_revoked"]);
}

#[test]
fn a_log_takes_from_elsewhere_only_a_fresh_event_of_the_agents_own_and_only_once() {
    let (site, home) = Site::new();
    let events = home.checker().unwrap().events();
    let sign = |signer: &str| {
        AppEvent::new("tool.call")
            .sign(&id("ops"), &json!({}), &key(signer), site.clock.now())
            .unwrap()
    };
    let refusal = |agent, event: &_| events.record(&id(agent), event).unwrap_err().code().as_str();
    let (honest, late, by_another) = (sign("ops"), sign("ops"), sign("qa"));
    assert_eq!(refusal("ops", &by_another), "unknown-sender");
    assert_eq!(refusal("qa", &sign("qa")), "bad-signature");
    let position = events.record(&id("ops"), &honest).unwrap();
    site.wait(301);
    assert_eq!(events.record(&id("ops"), &honest).unwrap(), position);
    assert_eq!(refusal("ops", &late), "stale");
    assert_eq!(counts(&home.verify().unwrap()), [1, 1, 0]);
}

#[test]
fn a_gateway_logs_its_own_agents_events_and_no_partners() {
    let [acme, globex, _] = trio();
    let gateway = Gateway::start(&acme.home).unwrap();
    let client = Client::new(acme.assistant(), gateway.clone());
    let position = client.event("tool.call", json!({ "n": 1.0 })).unwrap();
    assert_eq!(records(acme.home.store())[position as usize]["identity"], "assistant");
    assert_eq!(client.event("keys.statement", ()).unwrap_err().code().as_str(), "malformed");
    assert!(Client::operator(acme.home.clone(), gateway.clone()).event("a", ()).is_err());
    assert!(
        Client::new(globex.assistant(), gateway)
            .event("a", ())
            .unwrap_err()
            .to_string()
            .contains("partner's")
    );
    let theirs = AppEvent::new("a").sign(
        &id("assistant@globex"),
        &(),
        &globex.key("assistant"),
        acme.site.clock.now(),
    );
    let refused =
        acme.home.checker().unwrap().events().record(&id("assistant@globex"), &theirs.unwrap());
    assert_eq!(refused.unwrap_err().code().as_str(), "malformed");
    assert_eq!(counts(&acme.export(outsider(acme.owner()))), [1, 1, 0]);
}

#[test]
fn stored_signed_events_verify() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/stored/4/events");
    let report = handseal::verify_path(outsider(key("owner").public()), &stored).unwrap();
    assert!(report.is_clean() && counts(&report) == [4, 4, 1], "{report:?}");
}

#[test]
fn an_agents_event_takes_no_claim_and_joins_no_other_agents_session() {
    let (_site, home) = Site::new();
    let client = Client::new(home.agent("qa").unwrap(), Gateway::start(&home).unwrap());
    client.event("job.42", json!({ "holder": "qa" })).unwrap();
    client.event("job.42", ()).unwrap();
    assert_eq!(
        [home.claim("job.42", "one").unwrap(), home.claim("job.42", "two").unwrap()],
        ["one"; 2]
    );

    append(&home, "ops", Some(("night", None)));
    let mut event = AppEvent::new("session.end");
    (event.session, event.seq) = (Some("night"), Some(7));
    assert!(client.append_event(event, &()).unwrap_err().to_string().contains("not this agent's"));
}

#[test]
fn what_nobody_signed_on_a_fast_clock_brings_no_revocation_forward() {
    let (site, home) = Site::new();
    let stale = hello(&home);
    site.wait(3600);
    assert_rejected(&home.check(stale), "stale");
    append(&home, "stranger", None);
    site.clock.set(START);
    append(&home, "ops", None);
    site.wait(20);
    // As an owner elsewhere would, who knows nothing of that clock.
    home.revoke_key(&id("ops"), None, Some(START.after(std::time::Duration::from_secs(10))))
        .unwrap();
    let report = home.verify().unwrap();
    assert_eq!((counts(&report), issues(&report)), ([1, 1, 1], vec![]));
}
