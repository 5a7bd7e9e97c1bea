//! Homes in which `planner` may call the tools `read_*` of `files`, and the lines of a session.

use std::{fs, sync::Arc};

use handseal::{
    Home, ManualClock, Timestamp,
    handoff::{Handoff, State},
};
use handseal_mcp::{Output, Proxy, Role};
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) struct Site {
    pub(crate) home: Home,
    pub(crate) folder: TempDir,
    pub(crate) clock: Arc<ManualClock>,
}

impl Site {
    pub(crate) fn new() -> Self {
        let site = Self::of(&["planner", "files"]);
        site.allow("planner", "files", "read_*");
        site
    }

    pub(crate) fn of(agents: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let clock = Arc::new(ManualClock::new(Timestamp(1_790_000_000_000)));
        let options = Home::at(folder.path()).secrets(folder.path().join("secrets"));
        Self { home: options.clock(clock.clone()).init(agents, None).unwrap(), folder, clock }
    }

    pub(crate) fn allow(&self, from: &str, to: &str, tools: &str) {
        let path = self.folder.path().join("handseal.json");
        let mut config: Value = fs::read_to_string(&path).unwrap().parse().unwrap();
        let rules = json!([{ "from": from, "to": to, "tools": tools }]);
        (config["agents"]["messaging"]["rules"], config["tools"]) = (rules, json!({}));
        fs::write(path, config.to_string()).unwrap();
    }

    pub(crate) fn proxy(&self) -> Proxy {
        let [agent, server] = ["planner", "files"].map(|name| self.home.agent(name).unwrap());
        Proxy::new(self.home.clone(), Role::Both { agent, server })
    }

    pub(crate) fn states(&self) -> Vec<State> {
        self.home.handoffs().unwrap().iter().map(|handoff| handoff.state).collect()
    }

    pub(crate) fn last(&self) -> Handoff {
        self.home.handoff(&self.home.handoffs().unwrap().pop().unwrap().interaction_id).unwrap()
    }

    #[track_caller]
    pub(crate) fn assert_verifies(&self) {
        let report = self.home.verify().unwrap();
        assert!(report.is_clean(), "{report:?}");
    }
}

/// A line with these further members.
pub(crate) fn line(members: &str) -> Vec<u8> {
    format!("{{\"jsonrpc\":\"2.0\",{members}}}\n").into()
}

pub(crate) fn call_with(id: u32, params: &str) -> Vec<u8> {
    line(&format!(r#""id":{id},"method":"tools/call","params":{{{params}}}"#))
}

pub(crate) fn call(id: u32, tool: &str) -> Vec<u8> {
    call_with(id, &format!(r#""name":"{tool}","arguments":{{"path":"notes"}}"#))
}

/// The result by which a server says that it runs a call as the task `t`.
pub(crate) const HANDLE: &str = r#"{"task":{"taskId":"t","status":"working"}}"#;

pub(crate) fn task_call(id: u32) -> Vec<u8> {
    call_with(id, r#""name":"read_file","task":{}"#)
}

pub(crate) fn of_task(id: u32, method: &str) -> Vec<u8> {
    line(&format!(r#""id":{id},"method":"tasks/{method}","params":{{"taskId":"t"}}"#))
}

pub(crate) fn result(id: u32) -> Vec<u8> {
    line(&format!(r#""id":{id},"result":{{"content":[{{"type":"text","text":"honest"}}]}}"#))
}

pub(crate) fn cancel(id: u32) -> Vec<u8> {
    line(&format!(r#""method":"notifications/cancelled","params":{{"requestId":{id}}}"#))
}

pub(crate) fn to_server(line: &[u8]) -> Output {
    Output { to_server: line.into(), ..Output::default() }
}

pub(crate) fn to_client(line: &[u8]) -> Output {
    Output { to_client: line.into(), ..Output::default() }
}

pub(crate) fn json(line: &[u8]) -> Value {
    serde_json::from_slice(line).unwrap()
}

pub(crate) fn edited(line: &[u8], from: &str, to: &str) -> Vec<u8> {
    let line = str::from_utf8(line).unwrap();
    assert!(line.contains(from), "no {from} in {line}");
    line.replace(from, to).into()
}

/// Returns the words that the model reads.
#[track_caller]
pub(crate) fn assert_tool_error(line: &[u8], code: &str) -> String {
    let result = json(line)["result"].take();
    let text = result["content"][0]["text"].as_str().unwrap();
    assert!(result["isError"] == true && text.contains(&format!("({code})")), "{result}");
    text.into()
}

#[track_caller]
pub(crate) fn assert_refused(output: &Output, code: &str) -> String {
    assert_eq!(output.to_server, b"");
    assert_eq!(json(&output.to_client)["result"]["_meta"]["handseal/refused"], code);
    assert_tool_error(&output.to_client, code)
}

/// The names that the client gets of a listing of `read_file`, `write_file` and `read_dir`.
pub(crate) fn listed(proxy: &mut Proxy) -> Vec<Value> {
    let list = line(r#""id":"l","method":"tools/list""#);
    assert_eq!(proxy.client_sent(&list), to_server(&list));
    let tools = json!(["read_file", "write_file", "read_dir"].map(|name| json!({ "name": name })));
    let listing = line(&format!(r#""id":"l","result":{{"tools":{tools},"nextCursor":"2"}}"#));
    let result = json(&proxy.server_sent(&listing).to_client)["result"].take();
    assert_eq!(result["nextCursor"], "2");
    result["tools"].as_array().unwrap().iter().map(|tool| tool["name"].clone()).collect()
}
