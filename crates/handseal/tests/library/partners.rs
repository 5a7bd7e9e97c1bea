//! Messages and handoffs between organisations, and all that a partner cannot do with its own secrets.

use handseal::{
    Clock, Draft, Request,
    handoff::{Body, Kind, Record, State, Step},
};
use serde_json::{Value, json};

use crate::support::{orgs::*, *};

#[test]
fn two_assistants_are_strangers_who_can_talk() {
    let [acme, globex, _] = trio();
    let verdict = acme.home.check(globex.hello(&acme));
    assert_delivered(&verdict);
    let delivery = verdict.delivery().unwrap();
    assert_eq!(verdict.signer(), Some(&id("assistant@globex")));
    assert_eq!(delivery.session().as_str(), "agent:assistant:main");
    assert!(
        delivery.is_wrapped() && delivery.message().contains("From: agent \"assistant@globex\"")
    );
    let logged = decisions(acme.home.store()).pop().unwrap();
    assert_eq!(
        (&logged["identity"], &logged["scope"]),
        (&json!("assistant@globex"), &json!("agent:assistant:main"))
    );

    let chat =
        globex.assistant().sign_draft(Draft::sibling(id("assistant@acme"), "hi", Vec::new()));
    assert_delivered(&acme.home.checker().unwrap().check_json(&chat.unwrap().to_json()));
    assert_eq!(assert_verifies(&acme.home), 2);
    assert!(acme.export(acme.auditor(&globex)).is_clean());
}

#[test]
fn inside_an_organisation_every_signed_byte_is_as_before() {
    let [acme, ..] = trio();
    // Its own name may be typed, and is never signed.
    let request = acme.home.agent("Assistant@ACME").unwrap().sign("clerk@acme", "hello").unwrap();
    let input = String::from_utf8(request.envelope().unwrap().signing_input()).unwrap();
    assert!(input.starts_with(
        r#"kolo-agent-msg-v1
[1,"ed25519","assistant","agent:assistant:main","agent:clerk:main","#
    ));
    let step = acme.assistant().quoting([TASK]).request("clerk", TASK).unwrap();
    let json = json!(step);
    assert!(
        json["version"] == 1
            && json.get("text_hashes").is_none()
            && !json.to_string().contains("acme")
    );
    let proof = acme.home.prove(step.id()).unwrap();
    assert!(proof.parse::<Value>().unwrap()["version"] == 4 && !proof.contains("acme"));
    assert!(!acme.site.read(REGISTRY).contains('@'));
}

#[test]
fn what_crosses_is_signed_under_its_own_domain_with_both_names() {
    let [acme, globex, _] = trio();
    let input = String::from_utf8(globex.hello(&acme).envelope().unwrap().signing_input()).unwrap();
    assert!(input.starts_with(
        r#"handseal-partner-msg-v1
[2,"ed25519","assistant@globex","agent:assistant@globex:main","agent:assistant@acme:main","#
    ));
    let step = acme.ask(&globex, "job");
    let mut json = serde_json::to_string(&step).unwrap();
    assert!(json.starts_with(r#"{"version":2,"type":"handoff_request","interaction_id":"job@acme","author":"assistant@acme","counterparty_id":"assistant@globex","#));
    json.replace_range(json.find(r#","signature""#).unwrap().., "}");
    assert_eq!(
        step.hash(),
        handseal_identity::sha256(format!("handseal-partner-handoff-v1\n{json}").as_bytes())
    );
}

#[test]
fn a_partner_speaks_for_no_agent_of_ours_or_of_a_third_party() {
    let [acme, globex, initech] = trio();
    assert_rejected(
        &acme.home.check(globex.forge("assistant", "assistant", "clerk")),
        "unknown-sender",
    );
    assert_rejected(
        &acme.home.check(globex.forge("assistant", "assistant@initech", "assistant@acme")),
        "unknown-sender",
    );
    // Read as ours, its sender would be our own assistant.
    assert_rejected(
        &acme.home.check(globex.forge("assistant", "assistant@acme", "assistant@globex")),
        "recipient-mismatch",
    );

    for name in ["assistant@initech", "assistant@acme"] {
        let bundle = globex
            .forge_bundle(|keys| keys["agents"][name] = json!(globex.key("assistant").public()));
        assert_refused(acme.import(&bundle), "bundle", "only for its own agents");
    }
    let pretender = Org::new("initech", "globex", &acme.site.clock);
    assert_refused(acme.import(&pretender.bundle()), "bundle", "nor its successor");
    assert_refused(
        acme.home.import_keys(&globex.home.export_keys().unwrap()),
        "registry",
        "not a pinned owner",
    );

    initech.ask(&acme, "job");
    let forged = initech.step("job", Kind::Request).sign(&globex.key("assistant"));
    assert_refused(acme.record(&forged), "unknown-sender", "assistant@initech");
    assert_verifies(&acme.home);
}

#[test]
fn a_partner_revokes_no_key_of_ours_or_of_a_third_party() {
    let [acme, globex, initech] = trio();
    acme.ask(&initech, "open");
    let at = START.before(DAY);
    let ended = [&acme, &initech]
        .map(|org| json!({ "agent": "assistant", "key": org.key("assistant").public(), "at": at }));
    acme.import(
        &globex
            .forge_bundle(|keys| (keys["revoked"], keys["retired"]) = (json!(ended), json!(ended))),
    )
    .unwrap();

    assert_delivered(&acme.home.check(acme.assistant().sign("clerk", "hello").unwrap()));
    assert_delivered(&acme.home.check(initech.hello(&acme)));
    acme.deal(&initech, "open");
    let report = acme.home.verify().unwrap();
    assert!(report.is_clean() && report.handoffs.key_revoked.is_empty(), "{report:?}");
}

#[test]
fn a_partner_introduces_no_third_party() {
    let [acme, globex, _] = trio();
    let stranger = Org::new("umbrella", "umbrella", &acme.site.clock);
    globex.trust(&stranger);
    acme.refresh(&globex);
    assert!(!globex.bundle().contains("umbrella"));
    let mut export: Value = acme.home.export_keys().unwrap().parse().unwrap();
    export["partners"] =
        globex.home.export_keys().unwrap().parse::<Value>().unwrap()["partners"].take();
    acme.home.import_keys(&export.to_string()).unwrap();

    assert_refused(acme.import(&stranger.bundle()), "bundle", "not a partner");
    assert_rejected(&acme.home.check(stranger.hello(&acme)), "unknown-sender");
}

#[test]
fn a_partner_reaches_no_agent_that_no_rule_opens() {
    let [acme, globex, _] = trio();
    assert_rejected(
        &acme.home.check(globex.assistant().sign("clerk@acme", "hello").unwrap()),
        "not-allowed",
    );
    assert_refused(
        acme.record(&globex.assistant().request("clerk@acme", TASK).unwrap()),
        "not-allowed",
        "assistant@globex",
    );

    // All that a config could admit before there were partners.
    let list = json!([{ "id": "assistant", "subagents": { "allowAgents": ["*"] } }]);
    let agents = json!({ "list": list, "messaging": { "rules": [{ "from": "*", "to": ["*", "a*t"] }, { "from": "ass*", "to": "*" }] } });
    acme.site.write(CONFIG, json!({ "agents": agents, "tools": { "agentToAgent": { "enabled": true, "allow": ["*"] } } }).to_string());
    assert_rejected(&acme.home.check(globex.hello(&acme)), "not-allowed");
    let as_child =
        globex.home.agent("agent:assistant:subagent:1").unwrap().sign("assistant@acme", "hello");
    assert_rejected(&acme.home.check(as_child.unwrap()), "not-allowed");
    assert_verifies(&acme.home);
}

#[test]
fn what_is_meant_for_another_partner_is_worthless_here() {
    let [acme, globex, initech] = trio();
    let meant = initech.hello(&globex);
    assert_rejected(&acme.home.check(meant.clone()), "recipient-mismatch");
    for (key, session) in [("sessionKey", "assistant"), ("sessionKey", "assistant@acme")] {
        let mut json = json!(meant);
        json["params"][key] = json!(format!("agent:{session}:main"));
        let verdict = acme.home.check(Request::from_json(&json.to_string()).unwrap());
        assert!(
            codes(&verdict).contains(&"recipient-mismatch") && verdict.delivery().is_none(),
            "{verdict:?}"
        );
    }
    let renamed = Request::from_json(&meant.to_json().replace("@globex", "@acme")).unwrap();
    assert_rejected(&acme.home.check(renamed), "bad-signature");
    // Nor can ours be sent back to us.
    assert_rejected(&acme.home.check(acme.hello(&globex)), "recipient-mismatch");
    assert_refused(
        acme.record(&initech.ask(&globex, "job")),
        "recipient-mismatch",
        "two other organisations",
    );

    assert_delivered(&globex.home.check(meant.clone()));
    assert_rejected(&globex.site.restart().check(meant), "replay");
    assert_verifies(&acme.home);
}

#[test]
fn a_partner_takes_no_id_or_nonce_of_ours_or_of_another_partner() {
    let [acme, globex, initech] = trio();
    let (theirs, others) = (globex.ask(&acme, "job"), initech.ask(&acme, "job"));
    let body = globex.step("job", Kind::Request);
    let sign = |body: Body| body.sign(&globex.key("assistant"));
    for taken in ["job", "job@acme", "job@initech"] {
        let forged = sign(Body { id: taken.parse().unwrap(), ..body.clone() });
        assert!(Record::from_token(&forged.token()).is_err(), "{taken}");
        assert!(acme.home.record(&forged).is_err(), "{taken}");
    }
    // It has seen the other's token on its way.
    acme.record(&sign(Body {
        id: "early@globex".parse().unwrap(),
        nonce: others.body().nonce.clone(),
        ..body
    }))
    .unwrap();
    assert!(acme.record(&theirs).unwrap() && acme.record(&others).unwrap());
    assert_refused(acme.home.typed_handoff_id("job"), "malformed", "job@globex, job@initech");
    assert_eq!(acme.home.typed_handoff_id("early").unwrap().as_str(), "early@globex");
    assert_eq!(acme.home.handoff_id("early").unwrap().as_str(), "early");

    acme.deal(&globex, "job");
    for typed in ["job", "job@acme"] {
        assert_eq!(
            acme.home.handoff(&acme.home.typed_handoff_id(typed).unwrap()).unwrap().state(),
            State::Accepted
        );
    }
    assert!(issues(&acme.home.verify().unwrap()).iter().all(|issue| *issue == "missing_ack"));
}

#[test]
fn a_partners_own_parent_is_not_taken_for_ours() {
    let [acme, globex, _] = trio();
    acme.assistant().request_with(&opening("plan", "clerk")).unwrap();
    let mut sub = opening("part", "assistant@acme");
    sub.parent = Some("plan".parse().unwrap());
    let request = globex.assistant().request_with(&sub).unwrap();
    assert_eq!(request.parent().unwrap().as_str(), "plan");
    acme.record(&request).unwrap();
    assert!(acme.home.handoff_family(&"plan".parse().unwrap()).unwrap().children.is_empty());

    let mut body = globex.step("part", Kind::Request);
    let Step::Request { terms, .. } = &mut body.step else { unreachable!() };
    (terms.parent, body.id) = (Some("plan@acme".parse().unwrap()), "other@globex".parse().unwrap());
    assert_refused(acme.record(&body.sign(&globex.key("assistant"))), "parent_violation", "clerk");
}

#[test]
fn many_agents_give_a_partner_no_larger_share_of_the_nonces() {
    let [acme, globex, _] = trio();
    acme.site.configure(json!({ "maxNonces": 8 }));
    let names = Vec::from_iter((0..20).map(|number| format!("a{number}")));
    let key = json!(globex.key("assistant").public());
    acme.import(
        &globex
            .forge_bundle(|keys| names.iter().for_each(|name| keys["agents"][name] = key.clone())),
    )
    .unwrap();
    let ours = [(); 3].map(|()| acme.assistant().sign("clerk", "hello").unwrap());

    ours[..2].iter().for_each(|request| assert_delivered(&acme.home.check(request.clone())));
    for name in names {
        acme.site.wait(1);
        assert_delivered(&acme.home.check(globex.forge(
            "assistant",
            &format!("{name}@globex"),
            "assistant@acme",
        )));
    }
    assert_delivered(&acme.home.check(ours[2].clone()));
}

#[test]
fn a_response_needs_only_the_rule_of_its_question() {
    let [acme, globex, initech] = trio();
    acme.allow(&[("assistant", "assistant@*")]);
    globex.allow(&[("assistant@acme", "assistant")]);
    let (question, other) = (acme.hello(&globex), acme.hello(&initech));
    let respond = |to: &Request| {
        let draft = Draft::new(globex.home.session("assistant@acme").unwrap(), ANSWER);
        globex.assistant().sign_response(to.envelope().unwrap(), draft).unwrap()
    };
    let checker = acme.home.checker().unwrap();
    let check =
        |response, to: &Request| checker.check_response(response, to.envelope().unwrap().clone());

    assert_delivered(&check(respond(&question), &question));
    assert_delivered(&check(respond(&question), &question));
    assert_rejected(&checker.check(respond(&question)), "not-allowed");
    assert_rejected(&check(respond(&question), &acme.hello(&globex)), "not-allowed");
    assert_rejected(&check(respond(&other), &other), "not-allowed");
    let made_up = globex.forge("assistant", "assistant@acme", "assistant@globex");
    assert_rejected(&check(respond(&made_up), &made_up), "not-allowed");
    assert_verifies(&acme.home);

    let mut forger = forger::Forger::of(&acme.home);
    let delivered =
        forger.records.iter_mut().rfind(|it| it["detail"].get("asked").is_some()).unwrap();
    delivered["detail"]["asked"] = json!(made_up.envelope().unwrap());
    assert!(issues(&forger.verify(&acme.home)).contains(&"not_allowed"));
    acme.allow(&[]);
    assert_rejected(&check(respond(&question), &question), "not-allowed");
}

#[test]
fn names_are_kept_apart() {
    let [acme, globex, _] = trio();
    let org = |name: &str| name.parse().unwrap();
    assert_refused(acme.home.add_partner(&org("acme"), globex.owner(), None), "setup", "own name");
    assert_refused(
        acme.home.add_partner(&org("other"), acme.owner(), None),
        "setup",
        "own name or owner",
    );
    assert_refused(acme.home.name_org(&org("globex")), "setup", "can change only");
    assert_refused(acme.home.add_key(&id("x@globex"), None), "malformed", "your own agents");
    assert_refused(
        acme.home.revoke_key(&id("assistant@globex"), None, None),
        "malformed",
        "your own agents",
    );
    assert_refused(acme.home.agent("assistant@globex").map(drop), "malformed", "your own agents");
    assert_refused(
        acme.assistant().request("assistant@nobody", TASK),
        "unknown-sender",
        "not a partner",
    );

    let (site, unnamed) = Site::new();
    assert_refused(unnamed.add_partner(&org("acme"), acme.owner(), None), "setup", "org name");
    site.clock.set(acme.site.clock.now());
    assert_rejected(&unnamed.check(globex.hello(&acme)), "recipient-mismatch");
}
