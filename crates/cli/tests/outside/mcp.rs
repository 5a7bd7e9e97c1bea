//! The official MCP clients and servers, with and without the proxy between them.

use std::{env, os::unix::fs::symlink, process::Command};

use serde_json::{Value, json};

use crate::support::{CONFIG, Site, run};

const OLD: &str = "2025-11-25";
const NEW: &str = "2026-07-28";
const NEAR: &str = "handseal --home home mcp --agent planner --server files --";
const FAR: &str = "handseal --home far mcp --server files --";

/// A home for `planner` and `files`, beside the scripts.
fn site() -> Site {
    let site = Site::empty();
    site.run("init --agents planner,files").exits(0);
    allow(&site, "*");
    site.write("client.py", include_str!("mcp/client.py"));
    site.write("server.py", include_str!("mcp/server.py"));
    site.write("client.mjs", include_str!("mcp/client.mjs"));
    site.write("server.mjs", include_str!("mcp/server.mjs"));
    symlink(set_by_xtask("XTASK_MCP_MODULES"), site.path("node_modules")).unwrap();
    site
}

fn allow(site: &Site, tools: &str) {
    let mut config: Value = site.read(CONFIG).parse().unwrap();
    let rules = json!([{ "from": "planner", "to": "files", "tools": tools }]);
    (config["agents"]["messaging"]["rules"], config["tools"]) = (rules, json!({}));
    site.write(CONFIG, &config.to_string());
}

fn set_by_xtask(name: &str) -> String {
    env::var(name).map_err(|_| format!("`cargo xtask outside` sets {name}")).unwrap()
}

/// What the client that `words` start has seen, where no proxy warns of anything.
fn seen(site: &Site, words: &[&str]) -> Value {
    let (seen, said) = seen_and_said(site, words);
    assert!(!said.contains("warning: "), "{said}");
    seen
}

fn seen_and_said(site: &Site, words: &[&str]) -> (Value, String) {
    let words = words.iter().flat_map(|words| words.split(' ')).map(|word| match word {
        "python" => set_by_xtask("XTASK_PYTHON"),
        "handseal" => env!("CARGO_BIN_EXE_handseal").into(),
        word => word.into(),
    });
    let words = Vec::from_iter(words);
    let mut client = Command::new(&words[0]);
    client.args(&words[1..]).current_dir(site.path(""));
    let printed = run(client, "").exits(0);
    (printed.json(), printed.err)
}

/// Each handoff's tool and how it ended, once the home's log has verified.
fn outcomes(site: &Site, home: &str) -> Vec<String> {
    site.run(&format!("--home {home} verify")).exits(0);
    let list = site.run(&format!("--home {home} handoff list --json")).exits(0).json();
    let outcome =
        |it: &Value| format!("{} {}", it["tool"], it.get("status").unwrap_or(&it["state"]));
    list["handoffs"].as_array().unwrap().iter().map(|it| outcome(it).replace('"', "")).collect()
}

fn behaves_the_same(client: &str, server: &str, version: &str) {
    let site = site();
    let direct = seen(&site, &[client, server]);
    let text = |result: &Value| result["content"][0]["text"].clone();
    assert_eq!(
        json!([
            direct["version"],
            text(&direct["echo"]),
            direct["fail"]["isError"],
            direct["progress"]
        ]),
        json!([version, "é\u{2028}🚀 0.5", true, [1, 2, 3]])
    );
    assert_eq!(
        json!([
            text(&direct["greet"]),
            text(&direct["meet"][7]),
            text(&direct["was_cancelled"]),
            direct["large"]
        ]),
        json!(["Hello, planner", "7", "cancelled", 9 << 20])
    );
    assert!(direct["die"][1].as_str().unwrap().contains("Connection closed"), "{direct}");

    // The newer protocol asks its question in a result, and the call is then made again.
    let greetings = vec!["greet done"; if version == NEW { 2 } else { 1 }];
    let logged = [
        &["echo done", "fail failed", "count done"][..],
        &greetings,
        &["meet done"; 8],
        &["hang cancelled", "was_cancelled done", "large done", "die failed"],
    ];
    let logged = logged.concat();
    assert_eq!(seen(&site, &[client, NEAR, server]), direct);
    assert_eq!(outcomes(&site, "home"), logged);

    let site = with_the_servers_key_elsewhere();
    assert_eq!(seen(&site, &[client, NEAR, FAR, server]), direct);
    for home in ["home", "far"] {
        assert_eq!(outcomes(&site, home), logged);
    }
}

fn with_the_servers_key_elsewhere() -> Site {
    let site = site();
    let owner = site.run("keys public --owner").exits(0).out;
    site.run(&format!("--home far init --owner {}", owner.trim())).exits(0);
    site.write("far/handseal.json", &site.read(CONFIG));
    site.write("keys", &site.run("keys export").exits(0).out);
    let key = "secrets/agent-keys/files.json";
    site.write(&format!("far/{key}"), &site.read(&format!("home/{key}")));
    site.remove(&format!("home/{key}"));
    site.run("--home far keys import keys").exits(0);
    site
}

#[test]
fn python_calls_python() {
    behaves_the_same("python client.py auto", "python server.py", NEW);
}

#[test]
fn python_calls_typescript_in_the_older_protocol() {
    behaves_the_same("python client.py legacy", "node server.mjs", OLD);
}

#[test]
fn typescript_calls_typescript() {
    behaves_the_same("node client.mjs v2", "node server.mjs", NEW);
}

#[test]
fn typescript_calls_python_in_the_older_protocol() {
    behaves_the_same("node client.mjs v1", "python server.py", OLD);
}

#[test]
fn each_client_reads_a_refusal_as_a_tool_error() {
    let site = site();
    allow(&site, "fail");
    for client in [
        "python client.py auto",
        "python client.py legacy",
        "node client.mjs v1",
        "node client.mjs v2",
    ] {
        let (seen, warnings) = seen_and_said(&site, &[client, NEAR, "node server.mjs"]);
        assert_eq!((&seen["tools"], &seen["echo"]["isError"]), (&json!(["fail"]), &json!(true)));
        assert!(seen["echo"]["content"][0]["text"].as_str().unwrap().contains("no access rule"));
        assert!(warnings.contains(r#"tools: "echo" } to agents.messaging.rules"#), "{warnings}");
    }
    assert_eq!(outcomes(&site, "home"), ["fail failed"; 4]);
}

#[test]
fn each_server_shows_that_it_is_no_proxy() {
    let site = with_the_servers_key_elsewhere();
    allow(&site, "fail");
    for (client, server) in
        [("python client.py auto", "python server.py"), ("node client.mjs v1", "node server.mjs")]
    {
        let (seen, _) = seen_and_said(&site, &[client, NEAR, server]);
        assert!(
            seen["fail"]["content"][0]["text"].as_str().unwrap().contains("is not one"),
            "{seen}"
        );
    }
    assert_eq!(outcomes(&site, "home"), [""; 0]);
}
