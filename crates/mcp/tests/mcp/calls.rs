//! What is logged for a call, where one proxy has both keys.

use std::fs;

use handseal::handoff::{Kind, Payload, State, Status};
use handseal_mcp::{Ending, Output};

use crate::support::*;

#[test]
fn a_call_is_logged_before_it_passes_and_both_lines_keep_every_byte() {
    let site = Site::new();
    let mut proxy = site.proxy().keep(site.folder.path().join("kept")).unwrap();
    let call = call_with(
        1,
        r#" "name": "read\u005ffile", "arguments": {"b": 1.0, "a": "\u00e9"}, "_meta": {"progressToken": 1} "#,
    );
    assert_eq!(proxy.client_sent(&call), to_server(&call));
    assert_eq!(site.states(), [State::Acknowledged]);
    let result = line(r#""id": 1.0, "result": {"n": 1e-07, "_meta": {"x": 1}, "content": []}"#);
    assert_eq!(proxy.server_sent(&result), to_client(&result));

    let handoff = site.last();
    assert_eq!(handoff.state(), State::Accepted);
    assert_eq!(handoff.request().body().step.tool().unwrap().as_str(), "read_file");
    for (kind, bytes) in
        [(Kind::Request, r#"{"a":"é","b":1}"#), (Kind::Result, r#"{"content":[],"n":1e-7}"#)]
    {
        let hash = handoff.record(kind).unwrap().body().step.content().unwrap();
        assert_eq!(hash, Payload::from(bytes).0);
        assert_eq!(
            fs::read_to_string(site.folder.path().join(format!("kept/{hash}.json"))).unwrap(),
            bytes
        );
    }
    site.assert_verifies();
}

#[test]
fn all_params_but_the_name_and_meta_are_in_the_hash() {
    let site = Site::new();
    let mut proxy = site.proxy();
    for (id, (params, bytes)) in (1..).zip([
        (r#""_meta":{}"#, "{}"),
        (r#""arguments":null"#, "{}"),
        (r#""arguments":{"id":9007199254740992}"#, r#"{"id":9007199254740992}"#),
        (r#""arguments":{"id":9007199254740993}"#, r#"{"id":9007199254740993}"#),
        (
            r#""requestState":"s","arguments":{"a":1},"inputResponses":{}"#,
            r#"[{"a":1},{"inputResponses":{},"requestState":"s"}]"#,
        ),
    ]) {
        let call = call_with(id, &format!(r#""name":"read_file",{params}"#));
        assert_eq!(proxy.client_sent(&call), to_server(&call));
        assert_eq!(
            site.last().request().body().step.content(),
            Some(Payload::from(bytes).0),
            "{params}"
        );
    }
}

#[test]
fn a_tool_error_and_a_protocol_error_are_failed_results() {
    let site = Site::new();
    let mut proxy = site.proxy();
    for (response, bytes) in [
        (r#""result":{"isError":true}"#, r#"{"isError":true}"#),
        (r#""error":{"message":"no","code":1}"#, r#"{"error":{"code":1,"message":"no"}}"#),
    ] {
        let (_, response) =
            (proxy.client_sent(&call(1, "read_file")), line(&format!(r#""id":1,{response}"#)));
        assert_eq!(proxy.server_sent(&response), to_client(&response));
        let step = site.last().record(Kind::Result).unwrap().body().step.clone();
        assert_eq!(
            (step.status(), step.content()),
            (Some(Status::Failed), Some(Payload::from(bytes).0))
        );
    }
}

#[test]
fn a_refusal_is_a_tool_error_that_does_not_say_how_to_change_the_rules() {
    let site = Site::new();
    let mut proxy = site.proxy();
    let said = assert_refused(&proxy.client_sent(&call(1, "write_file")), "not-allowed");
    assert!(said.contains("\"write_file\"") && !said.contains("agents.messaging"), "{said}");
    assert_eq!(listed(&mut proxy), ["read_file", "read_dir"]);

    site.allow("planner", "files", "*_file");
    assert_eq!(listed(&mut proxy), ["read_file", "write_file"]);
    assert_eq!(proxy.client_sent(&call(1, "write_file")), to_server(&call(1, "write_file")));
}

#[test]
fn a_call_that_cannot_be_signed_logged_or_stored_does_not_pass() {
    let site = Site::new();
    let kept = site.folder.path().join("kept");
    let mut proxy = site.proxy().keep(kept.clone()).unwrap();
    fs::remove_dir(&kept).and_then(|()| fs::write(&kept, "")).unwrap();
    let said = assert_refused(&proxy.client_sent(&call(1, "read_file")), "setup");
    assert!(!said.contains("kept"), "{said}");

    let mut proxy = site.proxy();
    site.home.revoke_key(&"files".parse().unwrap(), None, None).unwrap();
    assert_refused(&proxy.client_sent(&call(1, "read_file")), "revoked");
    assert_eq!(site.states(), [State::Cancelled; 2]);
}

#[test]
fn everything_else_passes_unchanged() {
    let site = Site::new();
    let mut proxy = site.proxy();
    let _ = proxy.client_sent(&call(1, "read_file"));
    for sent in [
        line(r#""id":2, "method":"resources/read", "params":{"uri":"\ud83d"}, "extra":1e400"#),
        line(r#""id":1,"result":{"action":"accept"}"#),
        b"{\"method\":\"notifications/initialized\"}\r\n".into(),
    ] {
        assert_eq!(proxy.client_sent(&sent), to_server(&sent));
    }
    for sent in [
        line(r#""id":1,"method":"elicitation/create""#),
        line(r#""id":2,"result":{"a":1, "a":2},"error":null"#),
        line(r#""id":null,"error":{"code":-32700}"#),
        b"Server started\n".into(),
    ] {
        assert_eq!(proxy.server_sent(&sent), to_client(&sent));
    }
    assert_eq!(site.states(), [State::Acknowledged]);
}

#[test]
fn a_cancelled_call_ends_its_handoff_and_its_late_result_goes_nowhere() {
    let site = Site::new();
    let mut proxy = site.proxy();
    let _ = proxy.client_sent(&call(1, "read_file"));
    assert_eq!(proxy.client_sent(&cancel(1)), to_server(&cancel(1)));
    assert_eq!(proxy.client_sent(&call(1, "read_dir")).to_server, b"");
    assert_eq!(proxy.server_sent(&result(1)), Output::default());
    assert_eq!(site.states(), [State::Cancelled]);
    site.assert_verifies();
}

#[test]
fn the_end_of_a_session_leaves_no_handoff_open() {
    for (ending, state, status) in [
        (Ending::ServerEnded, State::Accepted, Some(Status::Failed)),
        (Ending::Stopped, State::Cancelled, None),
    ] {
        let site = Site::new();
        let mut proxy = site.proxy();
        let _ = proxy.client_sent(&call(7, "read_file"));
        assert_eq!(proxy.close(ending), Output::default());
        let summary = site.home.handoffs().unwrap().remove(0);
        assert_eq!((summary.state, summary.status), (state, status));
        site.assert_verifies();
    }
}
