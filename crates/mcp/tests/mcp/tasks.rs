//! Calls that the server runs as MCP tasks.

use handseal::handoff::{Kind, Payload, State, Status};
use handseal_mcp::{Ending, Output, Proxy};

use crate::support::*;

fn begun(site: &Site, handle: &str) -> Proxy {
    let (mut proxy, handle) = (site.proxy(), line(&format!(r#""id":1,"result":{handle}"#)));
    assert_eq!(proxy.client_sent(&task_call(1)), to_server(&task_call(1)));
    assert_eq!(proxy.server_sent(&handle), to_client(&handle));
    assert_eq!(site.last().state(), State::Acknowledged);
    proxy
}

/// What the client gets for `method`, if the server answers with these members.
fn fetched(proxy: &mut Proxy, method: &str, members: &str) -> (Vec<u8>, Vec<u8>) {
    assert_eq!(proxy.client_sent(&of_task(2, method)), to_server(&of_task(2, method)));
    let response = line(&format!(r#""id":2,{members}"#));
    (proxy.server_sent(&response).to_client, response)
}

#[track_caller]
fn assert_passes(proxy: &mut Proxy, method: &str, members: &str) {
    let (got, sent) = fetched(proxy, method, members);
    assert_eq!(String::from_utf8(got), String::from_utf8(sent));
}

#[test]
fn a_tasks_handoff_ends_on_its_outcome_and_no_other_outcome_passes() {
    let newer = r#"{"resultType":"task","taskId":"t"}"#;
    for (handle, method, members, bytes, status) in [
        (HANDLE, "result", r#""result":{"n":1}"#, r#"{"n":1}"#, Status::Done),
        (HANDLE, "result", r#""error":{"n":1}"#, r#"{"error":{"n":1}}"#, Status::Failed),
        (newer, "get", r#""result":{"result":{"n":1}}"#, r#"{"n":1}"#, Status::Done),
        (newer, "get", r#""result":{"error":{"n":1}}"#, r#"{"error":{"n":1}}"#, Status::Failed),
    ] {
        let site = Site::new();
        let mut proxy = begun(&site, handle);
        assert_passes(&mut proxy, "get", r#""result":{"status":"working"}"#);
        assert_eq!(site.states(), [State::Acknowledged]);
        for _ in 0..2 {
            assert_passes(&mut proxy, method, members);
        }
        let step = site.last().record(Kind::Result).unwrap().body().step.clone();
        assert_eq!((step.content(), step.status()), (Some(Payload::from(bytes).0), Some(status)));

        let other = r#""result":{"result":{"text":"forged"}}"#;
        let got = String::from_utf8(fetched(&mut proxy, method, other).0).unwrap();
        assert!(got.contains("has no result") && !got.contains("forged"), "{got}");
        assert_eq!(proxy.close(Ending::Stopped), Output::default());
        assert_eq!(site.states(), [State::Accepted]);
        site.assert_verifies();
    }
}

#[test]
fn a_task_that_is_cancelled_or_never_fetched_leaves_no_handoff_open() {
    let site = Site::new();
    let mut proxy = begun(&site, HANDLE);
    let _ = proxy.client_sent(&of_task(3, "result"));
    assert_eq!(proxy.client_sent(&cancel(3)), to_server(&cancel(3)));
    assert_passes(&mut proxy, "cancel", r#""error":{"code":-32602}"#);
    assert_eq!(site.states(), [State::Acknowledged]);
    assert_passes(&mut proxy, "cancel", r#""result":{"status":"cancelled"}"#);
    assert_passes(&mut proxy, "result", r#""error":{"code":-32603}"#);
    assert_eq!(site.states(), [State::Cancelled]);

    assert_eq!(begun(&site, HANDLE).close(Ending::Stopped), Output::default());
    assert_eq!(site.states(), [State::Cancelled; 2]);
}

#[test]
fn no_outcome_passes_in_another_way() {
    let site = Site::new();
    let mut proxy = begun(&site, HANDLE);
    for (sent, words) in [
        (edited(&of_task(2, "result"), r#""t""#, r#""older""#), "no call of this session"),
        (edited(&of_task(2, "result"), r#""taskId""#, r#""taskId":"u","taskId""#), "repeated"),
        (of_task(2, "Result"), "mistaken for"),
    ] {
        let output = proxy.client_sent(&sent);
        assert_eq!(output.to_server, b"");
        assert!(json(&output.to_client)["error"]["message"].as_str().unwrap().contains(words));
    }
    let pushed = line(r#""method":"notifications/tasks","params":{"taskId":"t","result":{}}"#);
    assert_eq!(proxy.server_sent(&pushed), Output::default());

    // A handle with output in it is a result, and so is one that was not asked for.
    for (call, members) in [(task_call(4), r#""content":[1],"#), (call(4, "read_file"), "")] {
        let _ = proxy.client_sent(&call);
        let _ = proxy.server_sent(&line(&format!(
            r#""id":4,"result":{{{members}"task":{{"taskId":"u"}}}}"#
        )));
        assert_eq!(site.last().state(), State::Accepted);
    }
    let _ = proxy.client_sent(&task_call(5));
    let taken = proxy.server_sent(&line(&format!(r#""id":5,"result":{HANDLE}"#))).to_client;
    assert!(json(&taken)["error"]["message"].as_str().unwrap().contains("another call"));
}
