//! What a third party with two public keys can settle.

use handseal::{
    Bundle, Clock, PayloadSearch, Report, Severity,
    handoff::{Body, Kind, Status, Step},
};
use serde_json::{Value, json};

use crate::support::{forger::Forger, orgs::*, *};

fn signers(report: &Report) -> Vec<(&str, bool)> {
    report.signers.iter().map(|it| (it.agent.as_str(), it.given)).collect()
}

const BOTH_GIVEN: [(&str, bool); 2] = [("assistant@acme", true), ("assistant@globex", true)];

#[test]
fn either_sides_proof_verifies_and_the_two_agree() {
    let [acme, globex, _] = trio();
    acme.deal(&globex, "job");
    let proofs = [acme.prove("job"), globex.prove("job@acme")];
    for proof in &proofs {
        assert!(!proof.contains("initech"));
        for (one, other) in [(&acme, &globex), (&globex, &acme)] {
            let mut search = PayloadSearch::new(ANSWER.as_bytes(), None).unwrap();
            let report = one.auditor(other).observe(&mut search).verify_proof(proof).unwrap();
            assert!(report.is_clean() && report.handoffs.handoffs_valid == 1, "{report:?}");
            assert_eq!(signers(&report), BOTH_GIVEN);
            assert_eq!(
                Vec::from_iter(search.finish().matches.iter().map(|it| it.agreed)),
                [true, true]
            );
        }
    }
    let report = acme.auditor(&globex).verify_proofs([&proofs[0], &proofs[1]]).unwrap();
    assert!(report.is_clean() && report.notes.last().unwrap().contains("agree"), "{report:?}");

    let unnamed = outsider(acme.owner()).verify_proof(&proofs[0]).unwrap();
    assert!(unnamed.is_clean() && signers(&unnamed)[1] == ("assistant@globex", false));
    acme.deal(&globex, "other");
    let report = acme.auditor(&globex).verify_proofs([&acme.prove("other"), &proofs[1]]).unwrap();
    assert_eq!(issues(&report), ["record_mismatch"]);
}

#[test]
fn a_handoff_that_one_side_made_up_fails_under_the_others_real_key() {
    let [acme, globex, _] = trio();
    let pretender = Org::new("globex", "pretender", &acme.site.clock);
    acme.trust(&pretender);
    pretender.trust(&acme);
    acme.deal(&pretender, "job");
    assert_delivered(&acme.home.check(pretender.hello(&acme)));

    let proof = acme.auditor(&globex).verify_proof(&acme.prove("job")).unwrap();
    assert_eq!(issues(&proof), ["untrusted_owner", "partner_silent", "unknown_key", "unknown_key"]);
    let export = acme.export(acme.auditor(&globex));
    assert_eq!((export.handoffs.handoffs_valid, export.messages.messages_valid), (0, 0));
    assert_eq!(export.severity(), Some(Severity::Fail));
    // The same from the side that acme made up, whichever key it is shown under.
    assert!(
        issues(&acme.auditor(&globex).verify_proof(&pretender.prove("job@acme")).unwrap())
            .contains(&"untrusted_owner")
    );
    assert!(issues(&pretender.export(pretender.auditor(&globex))).contains(&"unknown_key"));

    let both = handseal::Verifier::new([acme.owner(), globex.owner()].into_iter().collect(), START);
    let report = both.verify_proof(&acme.prove("job")).unwrap();
    assert_eq!(
        (issues(&report), report.severity()),
        (vec!["partner_unverified"], Some(Severity::Fail))
    );
    // An agent of its own, under a name that looks like the partner's.
    acme.assistant().request_with(&opening("inside", "clerk")).unwrap();
    assert!(
        issues(&acme.auditor(&globex).verify_proof(&acme.prove("inside")).unwrap())
            .contains(&"partner_silent")
    );
}

#[test]
fn two_results_name_the_agent_that_signed_both() {
    let [acme, globex, _] = trio();
    let work = globex.assistant().ack(&acme.ask(&globex, "job").token(), TASK).unwrap();
    work.result(ANSWER).unwrap();
    acme.record(work.ack()).unwrap();
    let compare = || {
        acme.auditor(&globex)
            .verify_proofs([&acme.prove("job"), &globex.prove("job@acme")])
            .unwrap()
    };
    assert!(compare().notes.last().unwrap().ends_with("Only the second has a valid result."));

    let step = Step::Result {
        answers: work.ack().hash(),
        output: handseal_identity::sha256(b"1 EUR"),
        status: Status::Done,
    };
    acme.record(
        &Body { step, ..globex.step("job@acme", Kind::Result) }.sign(&globex.key("assistant")),
    )
    .unwrap();
    let report = compare();
    assert_eq!((issues(&report), report.handoffs.handoffs_valid), (vec!["conflicting_records"], 0));
    assert!(report.handoffs.issues[0].message.contains("\"assistant@globex\" signed two stories"));
}

#[test]
fn a_step_that_was_signed_again_or_made_up_is_nobodys_second_story() {
    let [acme, globex, _] = trio();
    let request = acme.ask(&globex, "job");
    globex.assistant().ack(&request.token(), TASK).unwrap().result(ANSWER).unwrap();
    acme.record(&globex.step("job@acme", Kind::Ack).sign(&globex.key("assistant"))).unwrap();
    let report =
        acme.auditor(&globex).verify_proofs([&acme.prove("job"), &globex.prove("job@acme")]);
    assert_eq!(issues(&report.unwrap()), ["missing_result"]);

    let (again, pretender) = (
        Org::new("acme", "acme", &acme.site.clock),
        Org::new("globex", "pretender", &acme.site.clock),
    );
    again.trust(&pretender);
    pretender.trust(&again);
    again.record(&request).unwrap();
    again.record(&pretender.assistant().decline(&request.token(), None).unwrap()).unwrap();
    let report =
        outsider(acme.owner()).verify_proofs([&acme.prove("job"), &again.prove("job")]).unwrap();
    let conflict = report.handoffs.issues.last().unwrap();
    assert!(
        conflict.issue == "conflicting_records" && !conflict.message.contains("two stories"),
        "{conflict:?}"
    );
}

#[test]
fn a_backdated_revocation_is_a_warning_with_both_times() {
    let [acme, globex, _] = trio();
    acme.site.wait(60);
    acme.deal(&globex, "job");
    assert_delivered(&acme.home.check(globex.hello(&acme)));
    let (earlier, logged) = (acme.prove("job"), acme.site.clock.now());
    acme.site.wait(60);
    globex.home.revoke_key(&id("assistant"), None, Some(START)).unwrap();
    let later = Bundle::from_json(&globex.bundle()).unwrap();

    let given = acme.auditor(&globex).bundle(later).verify_proof(&earlier).unwrap();
    acme.refresh(&globex);
    let proof = acme.auditor(&globex).verify_proof(&acme.prove("job")).unwrap();
    for (report, count) in [(given, 2), (proof, 2), (acme.export(acme.auditor(&globex)), 3)] {
        assert_eq!(
            (report.severity(), issues(&report)),
            (Some(Severity::Warn), vec!["key_revoked"; count])
        );
        let message = &report.handoffs.issues[0].message;
        assert!(
            [START, logged].iter().all(|time| message.contains(&time.to_string())),
            "{message}"
        );
    }
    let since = acme.home.verifier().unwrap().new_since(acme.home.checkpoint().unwrap());
    assert!(acme.home.verify_with(since).unwrap().is_clean());

    let pretender =
        Bundle::from_json(&Org::new("globex", "pretender", &acme.site.clock).bundle()).unwrap();
    assert_eq!(
        issues(&acme.auditor(&globex).bundle(pretender).verify_proof(&earlier).unwrap()),
        ["untrusted_owner"]
    );
}

#[test]
fn a_partners_new_owner_key_verifies_its_past_but_not_a_thiefs() {
    let [acme, globex, _] = trio();
    acme.deal(&globex, "job");
    let earlier = acme.prove("job");
    let stolen =
        globex.forge_bundle(|keys| keys["agents"]["assistant"] = json!(key("thief").public()));
    let next = globex.home.rotate_owner(&[]).unwrap();
    let later = Bundle::from_json(&globex.bundle()).unwrap();
    let auditor = || outsider(acme.owner()).partner("globex".parse().unwrap(), next);
    assert!(issues(&auditor().verify_proof(&earlier).unwrap()).contains(&"untrusted_owner"));
    assert!(auditor().bundle(later).verify_proof(&earlier).unwrap().is_clean());

    let forger = Org::new("acme", "acme", &acme.site.clock);
    forger.home.add_partner(&"globex".parse().unwrap(), globex.owner(), None).unwrap();
    forger.import(&stolen).unwrap();
    forger
        .record(
            &Body {
                id: "fake@globex".parse().unwrap(),
                ..globex.ask(&acme, "x").signed_body().clone()
            }
            .sign(&key("thief")),
        )
        .unwrap();
    let with_old_key = acme.auditor(&globex).bundle(Bundle::from_json(&globex.bundle()).unwrap());
    assert!(
        issues(&with_old_key.verify_proof(&forger.prove("fake@globex")).unwrap())
            .contains(&"partner_key_unlisted")
    );
    for org in [&acme, &forger] {
        org.refresh(&globex);
    }
    assert!(auditor().verify_proof(&acme.prove("job")).unwrap().is_clean());
    assert!(acme.export(auditor()).is_clean());
    assert!(
        issues(&auditor().verify_proof(&forger.prove("fake@globex")).unwrap())
            .contains(&"unknown_key")
    );
    assert!(issues(&forger.export(auditor())).contains(&"unknown_key"));
}

#[test]
fn a_text_is_agreed_only_if_both_sides_signed_it() {
    let [acme, globex, _] = trio();
    let work = globex
        .assistant()
        .quoting([ANSWER, "never sent"])
        .ack(&acme.ask(&globex, "job").token(), TASK)
        .unwrap();
    acme.record(work.ack()).unwrap();
    acme.assistant()
        .quoting([ANSWER, "made up"])
        .accept(&work.result("{…}").unwrap().token(), "{…}")
        .unwrap();
    let found = |text: &str| {
        let mut search = PayloadSearch::new(text.as_bytes(), None).unwrap();
        assert!(
            acme.auditor(&globex)
                .observe(&mut search)
                .verify_proof(&acme.prove("job"))
                .unwrap()
                .is_clean()
        );
        Vec::from_iter(
            search
                .finish()
                .matches
                .into_iter()
                .filter(|it| it.kind != "ack")
                .map(|it| (it.kind, it.agreed)),
        )
    };
    assert_eq!(found(ANSWER), [("result".into(), true), ("accept".into(), true)]);
    assert_eq!(found("never sent"), [("result".into(), false)]);
    assert_eq!(found("made up"), [("accept".into(), false)]);
}

#[test]
fn nothing_about_the_partner_can_be_taken_out_of_a_proof() {
    let [acme, globex, _] = trio();
    acme.deal(&globex, "job");
    globex.home.revoke_key(&id("assistant"), None, Some(START)).unwrap();
    acme.refresh(&globex);
    let edits: [fn(&mut Value); 3] = [
        |proof| drop(proof["partners"].as_array_mut().unwrap().pop()),
        |proof| proof["version"] = json!(2),
        |proof| (proof["version"], proof["partners"]) = (json!(2), json!([])),
    ];
    for edit in edits {
        let mut proof: Value = acme.prove("job").parse().unwrap();
        edit(&mut proof);
        assert!(!acme.auditor(&globex).verify_proof(&proof.to_string()).unwrap().integrity.valid);
    }
}

#[test]
fn a_keeper_cannot_log_a_partner_that_its_owner_did_not_add() {
    let [acme, globex, initech] = trio();
    assert_delivered(&acme.home.check(globex.hello(&acme)));
    let is_about = |record: &Value, part| {
        record["detail"]["org"] == "globex" && record["detail"].get(part).is_some()
    };
    let theirs =
        records(initech.home.store()).into_iter().find(|it| is_about(it, "statement")).unwrap();
    let pretenders = Org::new("globex", "pretender", &acme.site.clock).bundle().parse().unwrap();
    for (part, forged) in
        [("statement", theirs["detail"]["statement"].clone()), ("bundle", pretenders)]
    {
        let mut forger = Forger::of(&acme.home);
        forger.records.iter_mut().find(|it| is_about(it, part)).unwrap()["detail"][part] = forged;
        let found = issues(&forger.verify(&acme.home));
        assert!(found[0] == "untrusted_owner" && found.contains(&"unknown_key"), "{found:?}");
    }
}

#[test]
fn stored_partner_formats_open() {
    let stored =
        std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/stored/4/partners");
    let read = |file| std::fs::read_to_string(stored.join(file)).unwrap();
    let clock = handseal::ManualClock::new(START.after(DAY / 24)).into();
    let [acme, globex] = ["acme", "globex"].map(|name| Org::new(name, name, &clock));

    let export = handseal::verify_path(acme.auditor(&globex), &stored.join("export")).unwrap();
    assert!(export.is_clean() && export.messages.messages_valid == 1, "{export:?}");
    let proofs =
        acme.auditor(&globex).verify_proofs([&read("acme.proof"), &read("globex.proof")]).unwrap();
    assert!(proofs.is_clean() && signers(&proofs) == BOTH_GIVEN, "{proofs:?}");

    acme.site.write("identity/partners/globex.json", read("globex.json"));
    acme.home.recover_restored().unwrap();
    assert_eq!(acme.import(&read("globex.bundle")).unwrap(), handseal::Imported::Renewed);
    assert_eq!(
        acme.home.partners().unwrap()[0].agents,
        [id("assistant@globex"), id("clerk@globex")]
    );
}

#[test]
fn a_log_that_takes_the_partners_name_for_a_while_fails() {
    let [acme, globex, _] = trio();
    // acme's own owner key, under the name of globex.
    let [fake, asker] = [("globex", "acme"), ("acme", "other")]
        .map(|(name, seed)| Org::new(name, seed, &acme.site.clock));
    fake.trust(&asker);
    asker.trust(&fake);
    asker.deal(&fake, "job");
    let name = "acme".parse().unwrap();
    assert_refused(fake.home.name_org(&name), "setup", "once they are removed");
    fake.home.remove_partner(&name).unwrap();
    fake.home.name_org(&name).unwrap();

    let proof = fake.prove("job@acme");
    for report in
        [fake.export(acme.auditor(&globex)), acme.auditor(&globex).verify_proof(&proof).unwrap()]
    {
        assert!(issues(&report).contains(&"unknown_key"), "{report:?}");
        assert!(!signers(&report).contains(&BOTH_GIVEN[1]));
    }
    // To whoever knows it under its earlier name, the renaming spoils nothing.
    assert!(fake.auditor(&asker).verify_proof(&proof).unwrap().is_clean());
    assert!(fake.home.verify().unwrap().is_clean());
}

#[test]
fn the_keepers_own_successor_is_no_partner_whose_key_was_given() {
    let [acme, globex, _] = trio();
    let fake = Org::new("globex", "acme", &acme.site.clock);
    fake.home.rotate_owner(&[]).unwrap();
    let successor = fake.home.bundle(DAY).unwrap().statement().owner();
    acme.home.add_partner(&"globex".parse().unwrap(), successor, None).unwrap();
    acme.refresh(&fake);
    let request = acme.ask(&fake, "job");
    let step = Step::Decline { answers: request.hash(), reason: None };
    let (author, counterparty) = (id("assistant@globex"), id("assistant@acme"));
    let body = Body { step, author, counterparty, ..acme.step("job", Kind::Request) };
    acme.record(&body.sign(&fake.key("assistant"))).unwrap();

    let both = handseal::Verifier::new([acme.owner(), globex.owner()].into_iter().collect(), START);
    let report = both.verify_proof(&acme.prove("job")).unwrap();
    assert_eq!(
        (issues(&report), report.severity()),
        (vec!["partner_unverified"], Some(Severity::Fail))
    );
}

#[test]
fn a_requester_is_named_for_other_terms_and_for_asking_twice() {
    for (hops, words) in [(Some(3), "signed two stories"), (None, "signed two requests")] {
        let [acme, globex, _] = trio();
        let twin = Org::new("globex", "globex", &acme.site.clock);
        twin.trust(&acme);
        acme.deal(&twin, "job");
        let mut again = acme.step("job", Kind::Request);
        if let Step::Request { terms, .. } = &mut again.step {
            terms.hops = hops;
        }
        let again = again.sign(&acme.key("assistant")).token();
        globex.assistant().ack(&again, TASK).unwrap().result("1 EUR").unwrap();
        let report =
            acme.auditor(&globex).verify_proofs([&acme.prove("job"), &globex.prove("job@acme")]);
        let message = &report.unwrap().handoffs.issues[0].message;
        assert!(message.contains(&format!("\"assistant@acme\" {words}")), "{message}");
    }
}

#[test]
fn a_partners_message_is_proved_under_its_owners_key() {
    let [acme, globex, initech] = trio();
    assert_delivered(&acme.home.check(globex.hello(&acme)));
    let proof = acme.home.prove_record(records(acme.home.store()).len() as u64 - 1).unwrap();
    let report = acme.auditor(&globex).verify_proof(&proof).unwrap();
    assert!(report.is_clean() && report.messages.messages_valid == 1, "{report:?}");
    assert_eq!(signers(&report), [("assistant@globex", true)]);
    assert!(!proof.contains(&acme.key("clerk").public().to_string()));

    let other = outsider(acme.owner()).partner("globex".parse().unwrap(), initech.owner());
    let report = other.verify_proof(&proof).unwrap();
    assert!(issues(&report).contains(&"unknown_key") && report.messages.messages_valid == 0);
}
