//! The example client for Node, against a real gateway.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

fn client(site: &Site, url: &str, key_of: &str, args: &[&str]) -> Command {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../server/examples/client.mjs");
    let key = site.path(&format!("home/secrets/agent-keys/{key_of}.json"));
    let mut node = Command::new("node");
    node.args(["--experimental-websocket", script, url]).arg(key).args(args);
    node
}

#[test]
fn the_node_client_authenticates_sends_and_receives() {
    let site = Site::new();
    let (_server, url) = site.serve(ANY_PORT);
    let _writer = site.agent("writer", &url, "test $HANDSEAL_STEP != message || grep 🚀");

    let sent = run(client(&site, &url, "researcher", &["researcher", "writer", "é 🚀"]), "");
    assert_eq!(sent.exits(0).prints("é 🚀").json()["verified"], true);

    let node = Running::start(client(&site, &url, "researcher", &["researcher"]));
    assert_eq!(node.line(), "ready");
    site.run(&format!("send --gateway {url} --from writer --to researcher hello"))
        .exits(0)
        .prints("Trust: signature verified\n---\nNode read it.\n");
    let given: Value = node.line().parse().unwrap();
    assert_eq!(json!([given["sender"], given["verified"]]), json!(["writer", true]));

    run(client(&site, &url, "researcher", &["writer"]), "").exits(1).warns("unauthenticated");
    site.run("verify").exits(0);
}
