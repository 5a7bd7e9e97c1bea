//! Lines that a server or a client could read otherwise than the proxy does.

use handseal::{
    Agent, Code,
    handoff::{HandoffId, Opening, State, Status},
};
use handseal_mcp::Output;

use crate::support::*;

#[track_caller]
fn assert_invalid(output: &Output, code: i32, words: &str) {
    assert_eq!(String::from_utf8_lossy(&output.to_server), "");
    let error = json(&output.to_client)["error"].take();
    assert!(error["code"] == code && error["message"].as_str().unwrap().contains(words), "{error}");
}

#[track_caller]
fn assert_stopped(sent: &[u8], code: i32, words: &str) {
    let site = Site::new();
    assert_invalid(&site.proxy().client_sent(sent), code, words);
    assert_eq!(site.states(), []);
}

fn forbidden() -> String {
    String::from_utf8(call(1, "write_file")).unwrap().trim().into()
}

#[test]
fn a_batch_gets_no_call_past_the_rules() {
    assert_stopped(format!("[{}]\n", forbidden()).as_bytes(), -32600, "batch");
}

#[test]
fn a_line_that_is_not_json_gets_no_call_past_the_rules() {
    let call = forbidden();
    for sent in [
        format!("{{\"method\":\"ping\"}}{call}").into_bytes(),
        format!("\u{feff}{call}").into(),
        call.replace("\"notes\"", "NaN").into(),
        call.replace("}}}", "},}}").into(),
        call[..call.len() - 1].into(),
        call.replace("tools/call", "tools/?call")
            .bytes()
            .map(|it| if it == b'?' { 0xff } else { it })
            .collect(),
    ] {
        assert_stopped(&sent, -32700, "not JSON");
    }
}

#[test]
fn a_call_between_carriage_returns_gets_no_further() {
    let sent = line(&format!("\"method\":\"ping\",\"params\":\r{}\r", forbidden()));
    assert_stopped(&sent, -32600, "carriage return");
}

#[test]
fn a_repeated_member_gets_no_call_past_the_rules() {
    let params = r#""params":{"name":"write_file"}"#;
    for members in [
        format!(r#""method":"tools/call","m\u0065thod":"ping",{params}"#),
        format!(r#""method":"tools/call",{params},"params":{{"name":"read_file"}}"#),
    ] {
        assert_stopped(&line(&format!(r#""id":1,{members}"#)), -32600, "is repeated");
    }
    for params in [
        r#""name":"write_file","name":"read_file""#,
        r#""name":"read_file","arguments":{"a":[{"path":"secret","path":"notes"}]}"#,
    ] {
        assert_stopped(&call_with(1, params), -32602, "is repeated");
    }
}

#[test]
fn a_name_in_another_case_gets_no_call_past_the_rules() {
    let params = r#"{"name":"write_file"}"#;
    for members in [
        format!(r#""method":"ping","Method":"tools/call","params":{params}"#),
        format!(r#""method\u0000x":"tools/call","params":{params}"#),
        format!(r#""method":"tools/call","params":{{"name":"read_file"}},"paramſ":{params}"#),
        format!(r#""method":"Tools/Call","params":{params}"#),
    ] {
        assert_stopped(&line(&format!(r#""id":1,{members}"#)), -32600, "mistaken for");
    }
    assert_stopped(
        &call_with(1, r#""name":"read_file","NA_ME":"write_file""#),
        -32602,
        "mistaken for",
    );
    assert_refused(&Site::new().proxy().client_sent(&call(1, "READ_file")), "not-allowed");
}

#[test]
fn a_name_is_judged_as_it_reads_and_not_as_it_is_escaped() {
    let site = Site::new();
    let escaped = edited(
        &call(1, r"\u0077rite_file"),
        r#""method":"tools/call""#,
        r#""\u006dethod":"tools\/c\u0061ll""#,
    );
    assert_refused(&site.proxy().client_sent(&escaped), "not-allowed");
    site.allow("planner", "files", "*_notes");
    assert_invalid(
        &site.proxy().client_sent(&call(1, r"delete\u0000_notes")),
        -32602,
        "control character",
    );
}

#[test]
fn a_call_of_another_shape_gets_no_further() {
    for (members, code, words) in [
        (r#""method":"tools/call","params":{"name":"read_file"}"#, -32600, "needs an id"),
        (
            r#""id":1,"method":"tools/call","params":{"name":"read_a","$serde_json::private::RawValue":"1"}"#,
            -32602,
            "tool's name",
        ),
        (r#""id":true,"method":"ping""#, -32600, "a string or a number"),
        (r#""id":1,"method":["tools/call"],"params":{"name":"write_file"}"#, -32600, "is a string"),
        (r#""id":1,"method":"tools/call","params":["write_file"]"#, -32602, "tool's name"),
        (
            r#""id":1,"method":"tools/call","params":{"name":"read_file","arguments":[]}"#,
            -32602,
            "an object",
        ),
    ] {
        assert_stopped(&line(members), code, words);
    }
}

#[test]
fn no_other_response_is_signed_as_a_calls_result() {
    let (site, ping) = (Site::new(), line(r#""id":1,"method":"ping""#));
    for [first, second] in [[ping.clone(), call(1, "read_file")], [call(1, "read_file"), ping]] {
        let mut proxy = site.proxy();
        assert_eq!(proxy.client_sent(&first), to_server(&first));
        assert_invalid(&proxy.client_sent(&second), -32600, "in flight");
    }
}

#[test]
fn no_result_reaches_the_client_unsigned() {
    let site = Site::new();
    let mut proxy = site.proxy();
    let _ = proxy.client_sent(&call(1, "read_file"));
    let batch = [b"[", result(1).trim_ascii(), b"]"].concat();
    for sent in [
        edited(&result(1), r#""id":1"#, r#""id":"1""#),
        edited(&result(1), r#""id":1"#, r#""id":null"#),
        batch,
    ] {
        assert_eq!(proxy.server_sent(&sent), Output::default());
    }
    let both = line(r#""method":"ping","id":1,"result":{}"#);
    assert_eq!(proxy.server_sent(&both), Output::default());
    assert_eq!(site.states(), [State::Acknowledged]);
}

#[test]
fn a_response_that_cannot_be_read_fails_its_call() {
    let site = Site::new();
    let mut proxy = site.proxy();
    for result in [r#"{"n":NaN}"#, "[]", r#"{},"result":{}"#] {
        let _ = proxy.client_sent(&call(1, "read_file"));
        assert_invalid(
            &proxy.server_sent(&line(&format!(r#""id":1,"result":{result}"#))),
            -32603,
            "is invalid",
        );
        assert_eq!(site.home.handoffs().unwrap().pop().unwrap().status, Some(Status::Failed));
    }
}

#[test]
fn unanswered_requests_have_a_limit() {
    let (site, ping) = (Site::new(), |id| line(&format!(r#""id":"{id}","method":"ping""#)));
    let mut proxy = site.proxy();
    assert!((0..65_536).all(|id| !proxy.client_sent(&ping(id)).to_server.is_empty()));
    assert_invalid(&proxy.client_sent(&ping(-1)), -32603, "unanswered");
}

#[test]
fn an_error_never_has_the_id_of_another_request_in_flight() {
    let site = Site::new();
    let mut proxy = site.proxy();
    let _ = proxy.client_sent(&call(1, "read_file"));
    let mut id_for = |members| json(&proxy.client_sent(&line(members)).to_client)["id"].take();
    for members in [
        r#""id":1,"method":7"#,
        r#""id":"1","method":7"#,
        r#""id":1,"method":"Tools/Call""#,
        r#""id":2,"id":1.0,"method":"ping""#,
        r#""id":2,"result":{},"error":{}"#,
    ] {
        assert!(id_for(members).is_null(), "{members}");
    }
    assert_eq!(id_for(r#""id":2,"method":7"#), 2);
}

#[test]
fn a_name_that_a_server_could_trim_or_cut_gets_no_further() {
    let (site, longest) = (Site::new(), format!("read_{}", "é".repeat(195)));
    let mut proxy = site.proxy();
    for name in ["", " read_a", "read_a ", r"read_a\u00a0", r"read_\na", &format!("{longest}a")] {
        assert_invalid(&proxy.client_sent(&call(1, name)), -32602, "1 to 200 characters");
    }
    assert_eq!(proxy.client_sent(&call(1, &longest)), to_server(&call(1, &longest)));
}

#[test]
fn a_task_with_no_hops_can_call_tools_but_they_can_hand_nothing_on() {
    let site = Site::of(&["planner", "files"]);
    let [planner, files] = ["planner", "files"].map(|name| site.home.agent(name).unwrap());
    let opening = |to: &Agent, parent: Option<&HandoffId>, tool: Option<&str>, hops| {
        let mut opening = Opening::new(to.id().clone(), "task");
        (opening.parent, opening.hops) = (parent.cloned(), hops);
        opening.tool = tool.map(|it| it.parse().unwrap());
        opening
    };
    let task = files.request_and_ack(&opening(&planner, None, None, Some(0)), &planner).unwrap();
    let task = task.ack().id();
    let mut proxy = site.proxy().parent(Some(task.clone()));
    assert_eq!(proxy.client_sent(&call(1, "read_file")), to_server(&call(1, "read_file")));
    let call = site.last().id().clone();
    for refused in [
        planner.request_with(&opening(&files, Some(task), None, None)),
        planner.request_with(&opening(&files, Some(task), Some("read_file"), Some(1))),
        files.request_with(&opening(&planner, Some(&call), None, None)),
        files.request_with(&opening(&planner, Some(&call), Some("read_file"), None)),
    ] {
        assert_eq!(refused.unwrap_err().code(), Code::Refused("parent_violation"));
    }
    assert_eq!(proxy.server_sent(&result(1)), to_client(&result(1)));
    files.cancel(task, None).unwrap();
    site.assert_verifies();
}
