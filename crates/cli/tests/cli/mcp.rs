//! `handseal mcp` as a process: its server's life, its keys, and a gateway's log.

use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::*;

const MCP: &str = "mcp --agent researcher --server writer";
const CALL: &str = "{\"id\":1,\"method\":\"tools/call\",\"params\":{\"name\":\"read_file\"}}\n";
const RESULT: &str = r#"{"id":1,"result":{"content":[]}}"#;
/// It never reads a second line, and outlasts any signal but SIGKILL.
const STUBBORN: &str =
    "trap '' TERM HUP; read -r _; sleep 600 & echo $$ $! > pids; echo ready; wait";

/// In `script`, `$0` is the binary and `$1` is [`RESULT`].
fn proxy(site: &Site, args: &str, script: &str) -> Command {
    let mut command = site.command(&format!("{args} -- sh -c"));
    command.args([script, env!("CARGO_BIN_EXE_handseal"), RESULT]);
    command
}

fn last(site: &Site) -> Value {
    let mut list = site.run("handoff list --json").exits(0).json();
    list["handoffs"].as_array_mut().unwrap().pop().unwrap()
}

#[test]
fn the_server_finds_its_call_in_the_log_and_each_view_names_the_tool() {
    let site = Site::new();
    let script = r#"read -r _; "$0" handoff list >&2; echo "$1""#;
    let ran = run(proxy(&site, &format!("{MCP} --keep kept"), script), CALL).exits(0);
    assert_eq!(
        ran.warns("researcher -> writer  tool \"read_file\"  acknowledged").out.trim(),
        RESULT
    );
    let handoff = last(&site);
    assert_eq!((&handoff["tool"], &handoff["state"]), (&json!("read_file"), &json!("accepted")));
    let id = handoff["interaction_id"].as_str().unwrap();
    for view in [&format!("handoff show {id}"), "audit tail"] {
        site.run(view).exits(0).prints("tool \"read_file\"");
    }
    site.run("report --out report.html").exits(0);
    assert!(site.read("report.html").contains("<bdi>read_file</bdi>"));
    assert_eq!(site.files("kept").len(), 2);
    for file in site.files("kept").keys() {
        site.run(&format!("verify --payload {}", file.display())).exits(0).prints(id);
    }
}

#[test]
fn a_server_that_dies_fails_its_calls_and_takes_its_helpers_along() {
    let site = Site::new();
    assert_eq!(
        run(proxy(&site, MCP, "read -r _; sleep 600 & echo $! > pids; exit 7"), CALL).exits(7).out,
        ""
    );
    until(|| has_ended(&site.read("pids")));
    assert_eq!(last(&site)["status"], "failed");
    site.run("verify").exits(0);
}

#[test]
fn no_server_outlives_its_proxy() {
    for (signal, state) in [
        (Some(Signal::TERM), "cancelled"),
        (Some(Signal::KILL), "acknowledged"),
        (None, "cancelled"),
    ] {
        let site = Site::new();
        if let Some(signal) = signal {
            let mut proxy = Running::start(proxy(&site, MCP, STUBBORN));
            assert_eq!(proxy.ask(CALL), "ready");
            proxy.signal(signal);
        } else {
            run(proxy(&site, MCP, STUBBORN), CALL).exits(0);
        }
        until(|| site.read("pids").split(' ').all(has_ended));
        assert_eq!(last(&site)["state"], state);
    }
}

#[test]
fn a_line_over_the_limit_ends_the_session() {
    let site = Site::new();
    let script = "read -r _; head -c 67108865 /dev/zero; sleep 600";
    run(proxy(&site, MCP, script), CALL).exits(1).warns("over the limit of 64 MiB");
    assert_eq!(last(&site)["state"], "cancelled");
}

#[test]
fn what_could_serve_no_call_is_an_error_before_the_server_starts() {
    let site = Site::new();
    site.write("file", "");
    for (args, status, words) in [
        ("mcp --agent researcher --server wirter", 1, "writer"),
        ("mcp --agent nobody --server writer", 1, "nobody"),
        ("mcp --server writer --keep file/kept", 3, "file"),
    ] {
        run(proxy(&site, args, "touch started"), CALL).exits(status).warns(words);
    }
    assert!(!site.path("started").exists());
    site.run(&format!("{MCP} -- ./missing")).exits(3).warns("cannot start ./missing");
}

#[test]
fn joined_homes_log_a_call_at_the_gateway_as_a_part_of_the_run() {
    let (owner, planner, files) = (Site::new(), Site::empty(), Site::empty());
    let mut config: Value = owner.read(CONFIG).parse().unwrap();
    config["agents"]["messaging"]["rules"] = json!([
        { "from": "researcher", "to": "planner" },
        { "from": "planner", "to": "files", "tools": "read_*" },
    ]);
    owner.write(CONFIG, &config.to_string());
    let (_server, url) = owner.serve(ANY_PORT);
    let key = owner.run("keys public --owner").exits(0).out;
    for (site, name) in [(&planner, "planner"), (&files, "files")] {
        let join = site.start(&format!("join {url} --owner {} --agent {name}", key.trim()));
        owner.run(&format!("keys approve {} --gateway {url}", join.line())).exits(0);
        assert_eq!(join.wait(), Some(0));
    }
    planner.write("calls", &(CALL.replace("1", "2").replace("read_", "write_") + CALL));
    let (gateways, servers) = (owner.path("home"), files.path("home"));
    planner.write(
        "server",
        &format!("read -r _; \"$1\" --home {gateways:?} handoff list > seen; echo '{RESULT}'; cat"),
    );
    let script = format!(
        r#""$0" mcp --agent planner --server files -- "$0" --home {servers:?} mcp --server files -- sh server "$0" < calls"#
    );
    let _planner = planner.agent("planner", &url, &script);
    let send =
        format!("send --from researcher --to planner --gateway {url} --handoff --once --json go");
    let answer = owner.run(&send).exits(0).prints("not-allowed").json();

    assert!(planner.read("seen").contains("planner -> files  tool \"read_file\"  acknowledged"));
    let call = last(&owner);
    assert_eq!((&call["parent"], &call["state"]), (&answer["handoff"], &json!("accepted")));
    assert_eq!(owner.run("verify --json").exits(0).json()["handoffs"]["handoffs_valid"], 2);
}

#[test]
fn two_proxies_can_share_a_home_and_take_their_parent_from_the_environment() {
    let site = Site::new();
    site.pipe("handoff request --from writer --to researcher --id job", "task").exits(0);
    site.pipe("handoff ack --as researcher job", "task").exits(0);
    let far = r#"exec "$0" mcp --server writer -- sh -c 'read -r _; echo "$0"; cat' "$1""#;
    run(proxy(&site, MCP, far), CALL).exits(0).prints("(unsigned)");

    let mut near = proxy(&site, &format!("{MCP} --remote"), far);
    near.env("HANDSEAL_HANDOFF", "job");
    assert_eq!(run(near, CALL).exits(0).json()["result"], json!({ "content": [] }));
    let call = last(&site);
    assert_eq!((&call["parent"], &call["state"]), (&json!("job"), &json!("accepted")));
}

#[test]
fn a_plain_server_gets_no_call_that_a_second_proxy_should_sign() {
    let site = Site::new();
    let plain = r#"tee seen | sed -u 's/"method":"[^"]*"/"result":{}/'"#;
    run(proxy(&site, &format!("{MCP} --remote"), plain), CALL).exits(0).prints("(no-proxy)");
    assert!(!site.read("seen").contains("tools/call"));
    assert_eq!(site.run("handoff list --json").exits(0).json()["handoffs"], json!([]));
}

#[test]
fn the_far_end_gets_the_accept_though_the_client_has_closed_its_input() {
    let site = Site::new();
    let far = r#"tee seen | "$0" mcp --server writer -- sh -c 'read -r _; sleep 0.2; echo "$0"; cat' "$1""#;
    run(proxy(&site, &format!("{MCP} --remote"), far), CALL).exits(0).prints("content");
    assert!(site.read("seen").contains("notifications/handseal/steps"));
}

#[test]
fn a_server_that_closes_its_output_and_hangs_is_a_failure() {
    let site = Site::new();
    run(proxy(&site, MCP, "exec sleep 600 >&-"), "").exits(1).warns("closed its output");
}

#[test]
fn rules_that_admit_every_tool_by_chance_or_none_get_a_warning() {
    let site = Site::new();
    let listing = || {
        let server = r#"read -r _; echo '{"id":1,"result":{"tools":[{"name":"now"}]}}'"#;
        run(proxy(&site, MCP, server), "{\"id\":1,\"method\":\"tools/list\"}\n").exits(0)
    };
    listing().warns("only because tools.agentToAgent.allow");
    let mut config: Value = site.read(CONFIG).parse().unwrap();
    config["agents"]["messaging"]["rules"] = json!([{ "from": "*", "to": "writer", "tools": "*" }]);
    site.write(CONFIG, &config.to_string());
    assert_eq!(listing().err, "");
    (config["agents"]["messaging"]["rules"], config["tools"]) = (json!([]), json!({}));
    site.write(CONFIG, &config.to_string());
    listing().warns(r#"add { from: "researcher", to: "writer", tools: "now" }"#);
}

/// A gateway, its address, and a proxy whose call is running. The server answers at the next line.
fn call_at_a_gateway(site: &Site) -> (Running, String, Running) {
    let (gateway, url) = site.serve(ANY_PORT);
    let script = r#"read -r _; echo running; read -r _; echo "$1"; echo answered; cat"#;
    let mut proxy = Running::start(proxy(site, &format!("{MCP} --gateway {url}"), script));
    assert_eq!(proxy.ask(CALL), "running");
    (gateway, format!("--listen {}", url.split('/').nth(2).unwrap()), proxy)
}

const GO_ON: &str = "{\"method\":\"notifications/go\"}\n";

#[test]
fn a_result_outlasts_a_restart_of_the_gateway() {
    let site = Site::new();
    let (gateway, address, mut proxy) = call_at_a_gateway(&site);
    gateway.signal(Signal::KILL);
    assert_eq!(proxy.ask(GO_ON), "answered");
    // The proxy has to find it gone.
    std::thread::sleep(std::time::Duration::from_millis(300));
    let _gateway = site.serve(&address);
    assert_eq!(proxy.line(), RESULT);
    assert_eq!(last(&site)["state"], "accepted");
}

#[test]
fn a_result_that_found_no_gateway_is_logged_later() {
    let site = Site::new();
    let (gateway, address, mut proxy) = call_at_a_gateway(&site);
    gateway.signal(Signal::KILL);
    assert_eq!(proxy.ask(GO_ON), "answered");
    assert!(proxy.line().contains("may have run (unavailable)"));
    let _gateway = site.serve(&address);
    proxy.signal(Signal::TERM);
    assert_eq!(last(&site)["state"], "done");
}

#[test]
fn a_stopped_gateway_holds_up_only_the_calls() {
    let site = Site::new();
    let (gateway, _, mut proxy) = call_at_a_gateway(&site);
    let pid = Pid::from_raw(gateway.id().try_into().unwrap()).unwrap();
    kill_process(pid, Signal::STOP).unwrap();
    assert_eq!(proxy.ask(&(CALL.replace('1', "2") + GO_ON)), "answered");
    // The server now echoes.
    let ping = "{\"id\":3,\"method\":\"ping\"}\n";
    assert_eq!(proxy.ask(ping), ping.trim());
    kill_process(pid, Signal::CONT).unwrap();
    assert!([proxy.line(), proxy.line()].contains(&RESULT.into()));
}
