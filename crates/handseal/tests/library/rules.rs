//! The rules are in the log, and the verifier holds the log to them.

use std::path::Path;

use handseal::{
    Draft, Home, Report, Severity,
    flow::{Client, Gateway, Run},
    store::MemoryStore,
};
use serde_json::{Value, json};

use crate::support::{forger::Forger, *};

const POLICY: &str = "gateway.policy";
const DECISION: &str = "agent.message.verify";

fn config(mode: &str, rules: &Value) -> String {
    let list = AGENTS.map(|id| json!({ "id": id }));
    json!({ "agents": { "list": list, "messaging": { "signing": { "mode": mode }, "rules": rules } } }).to_string()
}

fn main_to_ops() -> Value {
    json!([{ "from": "main", "to": "ops" }])
}

fn anybody() -> Value {
    json!([{ "from": "*", "to": "*" }])
}

fn under(mode: &str, rules: &Value) -> (Site, Home) {
    let (site, home) = Site::new();
    site.write(CONFIG, config(mode, rules));
    (site, home)
}

fn logged(home: &Home, action: &str) -> Vec<Value> {
    records(home.store()).into_iter().filter(|record| record["action"] == action).collect()
}

fn graded(report: &Report) -> Vec<(&'static str, Severity)> {
    report.findings().map(|finding| (finding.issue, finding.severity)).collect()
}

#[test]
fn rules_that_are_widened_switched_off_and_put_back_leave_their_trace() {
    let (site, home) = Site::new();
    let history = [
        ("enforce", main_to_ops()),
        ("enforce", anybody()),
        ("off", anybody()),
        ("enforce", main_to_ops()),
    ];
    for (mode, rules) in &history {
        site.write(CONFIG, config(mode, rules));
        for home in [&home, &home, &site.restart()] {
            assert!(home.check(hello(home)).delivery().is_some());
        }
        site.wait(60);
    }
    let told = |record: &Value| {
        json!([record["detail"]["mode"], record["detail"]["policy"]["rules"][0]["from"]])
    };
    let expected =
        json!([["enforce", ["main"]], ["enforce", ["*"]], ["off", ["*"]], ["enforce", ["main"]]]);
    assert_eq!(json!(Vec::from_iter(logged(&home, POLICY).iter().map(told))), expected);

    let report = exported(&site, &home, key("owner").public());
    assert_eq!(graded(&report), [("unchecked_period", Severity::Warn)]);
    let [from, until] =
        [120, 180].map(|seconds| START.after(std::time::Duration::from_secs(seconds)));
    let period = &report.messages.issues[0].message;
    assert!(
        period.contains(&format!("from {from}")) && period.contains(&format!("on {until}")),
        "{period}"
    );
}

#[test]
fn a_keeper_who_logs_what_the_rules_forbade_is_caught() {
    let (site, home) = under("enforce", &main_to_ops());
    assert_delivered(&home.check(hello(&home)));
    assert_rejected(&home.check(site.signed_with("qa", "qa")), "not-allowed");
    assert_verifies(&home);

    let honest = Forger::of(&home);
    let at = honest.last(DECISION);
    let forged = |edit: &dyn Fn(&mut Value)| {
        let mut keeper = honest.clone();
        let record = &mut keeper.records[at];
        (record["outcome"], record["detail"]["reasons"]) = (json!("ok"), json!([]));
        edit(record);
        graded(&keeper.verify(&home))
    };
    let caught = [("not_allowed", Severity::Fail)];
    assert_eq!(forged(&|_| {}), caught);
    // Neither a label nor a mode of the keeper's own excuses it.
    let question = honest.records[at - 1]["detail"]["nonce"].clone();
    assert_eq!(
        forged(&|record| (record["detail"]["step"], record["detail"]["question"]) =
            (json!("reply"), question.clone())),
        caught
    );
    let flagged = |record: &mut Value| {
        (record["outcome"], record["detail"]["mode"]) = (json!("flagged"), json!("warn"));
        record["detail"]["reasons"] = json!(["not-allowed: no"]);
    };
    assert_eq!(forged(&flagged), caught);

    let mut keeper = honest.clone();
    flagged(&mut keeper.records[at - 1]);
    assert_eq!(issues(&keeper.verify(&home)), ["record_mismatch"]);
}

#[test]
fn a_request_is_judged_by_the_rules_of_its_time() {
    let (site, home) = under("enforce", &main_to_ops());
    finish(&home, "early");
    site.write(CONFIG, config("warn", &json!([{ "from": "ops", "to": "main" }])));
    let refused = agents(&home)[0].request("ops", TASK).unwrap_err();
    assert_eq!(refused.code().as_str(), "not-allowed");
    assert_verifies(&home);

    let mut keeper = Forger::of(&home);
    let (first, last) = (keeper.last("handoff.request") - 1, keeper.last(POLICY));
    keeper.records.swap(first, last);
    let report = keeper.verify(&home);
    assert_eq!(graded(&report), [("not_allowed", Severity::Fail)]);
    assert_eq!(report.handoffs.handoffs_valid, 0);
}

#[test]
fn in_warn_mode_a_forbidden_delivery_is_a_warning() {
    let (site, home) = under("warn", &main_to_ops());
    assert!(home.check(site.signed_with("qa", "qa")).delivery().is_some());
    assert_eq!(graded(&home.verify().unwrap()), [("not_allowed", Severity::Warn)]);
}

#[test]
fn a_reply_needs_only_the_rule_that_opened_its_conversation() {
    let (_site, home) = under("enforce", &main_to_ops());
    let gateway = Gateway::start(&home).unwrap();
    let [main, ops, _] = agents(&home).map(|agent| Client::new(agent, gateway.clone()));
    let _serving = ops.serve(|_: &Run| Ok(Some("here".into()))).unwrap();
    assert_eq!(main.send("ops", "there?").unwrap().verified, Some(true));
    assert_eq!(ops.send("main", "and you?").unwrap().reasons[0].code, "not-allowed");
    gateway.stop(std::time::Duration::from_secs(60));
    assert_eq!(assert_verifies(&home), 2);
    assert_eq!(logged(&home, "gateway.refusal")[0]["identity"], "ops");

    // Without its question, the same reply is a message that no rule admits.
    let mut keeper = Forger::of(&home);
    let reply = keeper.last(DECISION);
    keeper.records[reply]["detail"].as_object_mut().unwrap().remove("question");
    assert!(keeper.verify(&home).is_clean());
    keeper.records.remove(reply - 1);
    assert_eq!(graded(&keeper.verify(&home)), [("not_allowed", Severity::Fail)]);
}

#[test]
fn a_refusal_at_the_sender_is_logged_without_its_text() {
    let (_site, home) = under("enforce", &main_to_ops());
    let [main, ops, _] = agents(&home);
    ops.sign("main", "a secret").unwrap_err();
    ops.request("main", "a secret").unwrap_err();
    main.sign("ops", "a secret <|im_start|>").unwrap_err();
    let told = |record: &Value| json!([record["identity"], record["scope"], record["detail"]]);
    let refusal =
        |code| json!({ "message": format!("refused at the sender: {code}"), "codes": [code] });
    assert_eq!(
        Vec::from_iter(logged(&home, "gateway.refusal").iter().map(told)),
        [
            json!(["ops", "agent:main:main", refusal("not-allowed")]),
            json!(["ops", "main", refusal("not-allowed")]),
            json!(["main", "agent:ops:main", refusal("role-token")]),
        ]
    );
    assert_eq!(logged(&home, POLICY).len(), 1);
    assert_verifies(&home);
}

/// Over `bytes` of rules, the first of which lets `from` message `ops`.
fn long(from: &str, bytes: usize) -> Value {
    let filler = (0..bytes / 200)
        .map(|n| json!({ "from": format!("{n:0>100}"), "to": format!("{n:0>100}") }));
    [json!({ "from": from, "to": "ops" })].into_iter().chain(filler).collect()
}

#[test]
fn checkers_with_different_rules_share_a_log_and_each_decision_has_its_own() {
    let store = MemoryStore::default();
    let (site, _) = Site::on(&store);
    let homes = [("main", 1 << 20), ("qa", 8 << 10)].map(|(sender, bytes)| {
        site.write(sender, config("enforce", &long(sender, bytes)));
        site.options().config(site.path(sender)).store(store.clone()).open().unwrap()
    });
    for _ in 0..3 {
        for (home, (own, other)) in homes.iter().zip([("main", "qa"), ("qa", "main")]) {
            assert_delivered(&home.check(site.signed_with(own, own)));
            assert_rejected(&home.check(site.signed_with(other, other)), "not-allowed");
        }
    }
    assert_eq!(assert_verifies(&homes[0]), 12);
    let is_long = |record: &Value| record.to_string().len() > 1000;
    let sizes = Vec::from_iter(logged(&homes[0], POLICY).iter().map(is_long));
    assert_eq!(
        sizes,
        [true, true, true, false, true, false, false, false, false],
        "each is given once"
    );

    let honest = Forger::of(&homes[0]);
    let first = honest.records.iter().position(|record| record["action"] == POLICY).unwrap();
    // A crash left the first piece, and the next writer began again.
    let mut keeper = honest.clone();
    keeper.records.insert(first, honest.records[first].clone());
    assert!(keeper.verify(&homes[0]).is_clean());
    let mut keeper = honest.clone();
    keeper.records.remove(first + 1);
    assert!(findings(&keeper.verify(&homes[0])).contains(&("malformed_record", first as u64 + 2)));
    // Without the last switch, one checker's delivery stands under the other's rules.
    let mut keeper = honest.clone();
    keeper.records.remove(honest.last(POLICY));
    assert_eq!(issues(&keeper.verify(&homes[0])), ["not_allowed"]);
}

#[test]
fn a_checker_in_mode_off_says_so_again_after_another_has_logged_its_mode() {
    let (site, enforcing) = under("enforce", &anybody());
    site.write("off", config("off", &anybody()));
    let unchecked = site.options().config(site.path("off")).open().unwrap();
    let pass = || assert!(unchecked.check(hello(&unchecked)).delivery().is_some());
    pass();
    assert_delivered(&enforcing.check(hello(&enforcing)));
    let began = std::time::Instant::now();
    while logged(&enforcing, POLICY).len() < 3 {
        assert!(began.elapsed().as_secs() < 60, "the log never showed it");
        std::thread::sleep(std::time::Duration::from_millis(50));
        pass();
    }
    let report = enforcing.verify().unwrap();
    assert!(report.messages.issues[1].message.contains("until the end of the log"), "{report:?}");
}

#[test]
fn records_from_before_rules_were_logged_get_a_note() {
    let report = Site::stored("").restart().verify().unwrap();
    assert!(report.notes.iter().any(|note| note.contains("not judged by rules: 3")), "{report:?}");
}

#[test]
fn stored_rules_still_judge() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/stored/3/rules");
    let report = handseal::verify_path(outsider(key("owner").public()), &stored).unwrap();
    assert_eq!(
        graded(&report),
        [("not_allowed", Severity::Warn), ("unchecked_period", Severity::Warn)]
    );
}

#[test]
fn a_session_of_any_spelling_is_judged_as_its_checker_read_it() {
    let (_site, home) = under("enforce", &json!([{ "from": "ops", "to": "main" }]));
    let ops = home.agent("ops").unwrap();
    for name in [":a", " ::a: ", "global", "chat:1", "agent::MAIN::chat", "main"] {
        let to = home.config().settings.sessions.resolve(name).unwrap();
        assert_delivered(&home.check(ops.sign_draft(Draft::new(to, "hello")).unwrap()));
    }
    assert_eq!(assert_verifies(&home), 6);
}

#[test]
fn a_keeper_cannot_rename_the_recipient_to_one_that_the_rules_admit() {
    let (site, home) = Site::new();
    let spawner = json!({ "id": "main", "subagents": { "allowAgents": ["ops"] } });
    site.write(CONFIG, json!({ "agents": { "list": [spawner, { "id": "ops" }] } }).to_string());
    assert_rejected(&home.check(site.signed_with("main", "main")), "not-allowed");

    let mut keeper = Forger::of(&home);
    let at = keeper.last(DECISION);
    let record = &mut keeper.records[at];
    (record["outcome"], record["detail"]["reasons"]) = (json!("ok"), json!([]));
    record["detail"]["sessions"] = json!({ "defaultAgent": "main", "mainKey": "subagent:1" });
    record["scope"] = json!("agent:ops:subagent:1");
    assert_eq!(graded(&keeper.verify(&home)), [("not_allowed", Severity::Fail)]);
}

#[test]
fn rules_cannot_be_widened_under_the_id_of_others() {
    let (_site, home) = under("enforce", &main_to_ops());
    assert_delivered(&home.check(hello(&home)));
    let mut keeper = Forger::of(&home);
    let at = keeper.last(POLICY);
    keeper.records[at]["detail"]["policy"]["allow"] = json!(["*"]);
    assert_eq!(findings(&keeper.verify(&home)), [("malformed_record", at as u64)]);
}

#[test]
fn a_request_that_is_refused_on_arrival_is_not_said_to_be_refused_at_the_sender() {
    let ((_there, sender), (_here, home)) =
        (under("enforce", &anybody()), under("enforce", &main_to_ops()));
    let request = agents(&sender)[1].request("main", TASK).unwrap();
    assert_eq!(home.record(&request).unwrap_err().code().as_str(), "not-allowed");
    let detail = &logged(&home, "gateway.refusal")[0]["detail"];
    assert_eq!(detail["message"], "refused on arrival: not-allowed");
}

#[test]
fn rejections_that_are_only_counted_log_no_rules() {
    let (site, home) = under("enforce", &main_to_ops());
    let unsigned = || Draft::new(home.session("ops").unwrap(), "hello").unsigned();
    while !home.check(unsigned()).is_counted() {}
    site.write(CONFIG, config("enforce", &anybody()));
    assert!(home.check(unsigned()).is_counted());
    assert_eq!(logged(&home, POLICY).len(), 1);
}
