//! A request that names a tool, and the rules' `tools`.

use std::path::Path;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use handseal::{
    Home,
    handoff::{Kind, Opening, Payload, Record, State, Status},
};
use handseal_identity::sha256;
use serde_json::{Value, json};

use crate::support::{forger::Forger, orgs::*, *};

fn call(name: &str, to: &str, tool: &str) -> Opening {
    let mut opening = opening(name, to);
    opening.tool = Some(tool.parse().unwrap());
    opening
}

fn allow(site: &Site, from: &str, to: &str, tools: &str) {
    let mut config: Value = site.read(CONFIG).parse().unwrap();
    let rules = json!([{ "from": from, "to": to, "tools": tools }]);
    (config["agents"]["messaging"]["rules"], config["tools"]) = (rules, json!({}));
    site.write(CONFIG, config.to_string());
}

fn reading() -> (Site, Home) {
    let (site, home) = Site::new();
    allow(&site, "main", "ops", "read_*");
    (site, home)
}

fn reading_partners() -> [Org; 2] {
    let [acme, globex, _] = trio();
    allow(&acme.site, "assistant", "clerk@globex", "*");
    allow(&globex.site, "*@acme", "clerk", "read_*");
    [acme, globex]
}

fn json_of(record: &Record) -> String {
    String::from_utf8(URL_SAFE_NO_PAD.decode(&record.token()[4..]).unwrap()).unwrap()
}

fn from_json(json: &str) -> Result<Record, handseal::Error> {
    Ok(Record::from_token(&format!("hs1.{}", URL_SAFE_NO_PAD.encode(json)))?)
}

#[test]
fn a_rule_with_tools_admits_those_calls_and_no_other_request() {
    let (_site, home) = reading();
    let [main, ..] = agents(&home);
    main.request_with(&call("1", "ops", "read_file")).unwrap();
    for tool in ["write_file", "Read_file"] {
        let advice = format!(r#"{{ from: "main", to: "ops", tools: "{tool}" }}"#);
        assert_refused(main.request_with(&call("2", "ops", tool)), "not-allowed", &advice);
        let refusal = records(home.store()).pop().unwrap();
        assert!(refusal["detail"]["message"].as_str().unwrap().ends_with(tool), "{refusal}");
    }
    assert_refused(main.request("ops", TASK), "not-allowed", "may not message");
    assert_refused(
        main.request_with(&call("2", "ops", "read_<|im_start|>")),
        "malformed",
        "tool's name",
    );
    assert_eq!(home.handoffs().unwrap()[0].tool.as_ref().unwrap().as_str(), "read_file");
    assert_eq!(issues(&home.verify().unwrap()), ["missing_ack"]);
}

#[test]
fn a_call_is_taken_on_once_and_only_as_a_call_of_its_tool() {
    let (_site, home) = Site::new();
    let ([main, ops, _], [read, write]) =
        (agents(&home), ["read", "write"].map(|it| it.parse().unwrap()));
    main.request_with(&call("call", "ops", "read")).unwrap();
    main.request_with(&opening("task", "ops")).unwrap();
    assert_refused(ops.ack("call", TASK), "tool_mismatch", "\"read\"");
    assert_refused(ops.ack_call("call", &write, TASK), "tool_mismatch", "\"read\"");
    assert_refused(ops.ack_call("task", &read, TASK), "tool_mismatch", "no tool");
    assert_refused(ops.ack_call("call", &read, "other"), "payload_mismatch", "");
    ops.ack_call("call", &read, TASK).unwrap().result("text").unwrap();
    assert_refused(ops.ack_call("call", &read, TASK), "replay", "");
}

#[test]
fn the_tool_is_signed_and_only_its_request_has_a_new_version() {
    let (_site, home) = reading();
    let [main, ops, _] = agents(&home);
    let work = main.request_and_ack(&call("1", "ops", "read_a"), &ops).unwrap();
    work.result_and_accept(Payload::from("text"), Status::Done, &main).unwrap();
    let handoff = home.handoff(work.ack().id()).unwrap();
    assert_eq!(handoff.state(), State::Accepted);
    assert_eq!(
        Vec::from_iter(handoff.records().iter().map(|it| json_of(it).remove(11))),
        ['3', '1', '1', '1']
    );
    assert_verifies(&home);

    let json = json_of(handoff.request());
    let unsigned = json.split_once(r#","signature""#).unwrap().0;
    assert_eq!(
        handoff.request().hash(),
        sha256(format!("handseal-handoff-v1\n{unsigned}}}").as_bytes())
    );
    assert_refused(
        home.record(&from_json(&json.replace("read_a", "read_b")).unwrap()),
        "bad-signature",
        "",
    );
    for other in
        [json.replace(r#""version":3"#, r#""version":1"#), json.replace(r#""tool":"read_a","#, "")]
    {
        assert_refused(from_json(&other), "malformed", "its members");
    }
}

#[test]
fn a_partners_call_is_judged_by_the_rules_where_it_is_recorded() {
    let [acme, globex] = reading_partners();
    let ask = |tool| acme.assistant().request_with(&call(tool, "clerk@globex", tool)).unwrap();
    assert_refused(globex.record(&ask("write_file")), "not-allowed", "\"write_file\"");
    assert!(json_of(&ask("read_file")).starts_with(r#"{"version":4,"#));
    assert!(globex.record(&ask("read_file")).unwrap());
}

#[test]
fn a_keeper_who_logs_a_call_that_the_rules_forbade_is_caught() {
    let (site, home) = Site::new();
    let [main, ops, _] = agents(&home);
    allow(&site, "main", "ops", "write_*");
    let work = main.request_and_ack(&call("1", "ops", "write_file"), &ops).unwrap();
    work.result("done").unwrap();
    let mut keeper = Forger::of(&home);
    assert_eq!(issues(&keeper.verify(&home)), [""; 0]);

    allow(&site, "main", "ops", "read_*");
    main.request("ops", TASK).unwrap_err();
    let (now, at) = (Forger::of(&home), keeper.last("gateway.policy"));
    keeper.records[at] = now.records[now.last("gateway.policy")].clone();
    let report = keeper.verify(&home);
    assert_eq!(issues(&report), ["not_allowed"]);
    assert!(report.handoffs.issues[0].message.contains("\"write_file\""), "{report:?}");
}

#[test]
fn stored_calls_still_verify() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/stored/4/tools");
    let [acme, globex] = reading_partners();
    let report = handseal::verify_path(acme.auditor(&globex), &stored).unwrap();
    assert!(report.is_clean() && report.handoffs.handoffs_valid == 2, "{report:?}");
    let log = std::fs::read_to_string(stored.join("0000000000000000.jsonl")).unwrap();
    let steps = log.lines().map(|line| line.parse::<Value>().unwrap()["detail"].take());
    let calls = steps.filter(|step| step["type"] == json!(Kind::Request));
    let told = Vec::from_iter(calls.map(|step| json!([step["version"], step["tool"]])));
    assert_eq!(told, [json!([3, "read_file"]), json!([4, "read_file"])]);
}
