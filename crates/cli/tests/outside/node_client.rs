//! The example client for Node, against a real gateway.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const EXAMPLE: &str = "../server/examples/client.mjs";
const FIRST: &str = "../../fixtures/stored/1/client/client.mjs";

fn client(script: &str, site: &Site, url: &str, key_of: &str, args: &[&str]) -> Command {
    let key = site.path(&format!("home/secrets/agent-keys/{key_of}.json"));
    let mut node = Command::new("node");
    node.arg("--experimental-websocket").arg(format!("{}/{script}", env!("CARGO_MANIFEST_DIR")));
    node.arg(url).arg(key).args(args);
    node
}

#[test]
fn the_node_client_and_its_first_version_authenticate_send_and_receive() {
    for (script, trust) in [(EXAMPLE, "verified"), (FIRST, "verified; flagged (unbound)")] {
        let site = Site::new();
        let (_server, url) = site.serve(ANY_PORT);
        let _writer = site.agent("writer", &url, "test $HANDSEAL_STEP != message || grep 🚀");
        let client = |args| client(script, &site, &url, "researcher", args);

        let sent = run(client(&["researcher", "writer", "é 🚀"]), "");
        assert_eq!(sent.exits(0).prints("é 🚀").json()["verified"], true);

        let node = Running::start(client(&["researcher"]));
        assert_eq!(node.line(), "ready");
        site.run(&format!("send --gateway {url} --from writer --to researcher hello"))
            .exits(0)
            .prints(&format!("Trust: signature {trust}\n---\nNode read it.\n"));
        let given: Value = node.line().parse().unwrap();
        assert_eq!(json!([given["sender"], given["verified"]]), json!(["writer", true]));

        run(client(&["writer"]), "").exits(1).warns("unauthenticated");
        site.run("verify").exits(0);
    }
}

#[test]
fn the_node_client_believes_no_key_that_its_own_owner_did_not_sign() {
    let (site, stranger) = (Site::new(), Site::new());
    let (_server, url) = site.serve(ANY_PORT);
    stranger.write(
        "home/secrets/agent-keys/writer.json",
        &site.read("home/secrets/agent-keys/writer.json"),
    );
    let node = Running::start(client(EXAMPLE, &stranger, &url, "writer", &["writer"]));
    assert_eq!(node.line(), "ready");
    let sent =
        site.run(&format!("send --gateway {url} --from researcher --to writer --json hello"));
    assert_eq!(sent.exits(1).json()["reasons"][0]["code"], "unsigned");
    assert_eq!(node.line().parse::<Value>().unwrap()["verified"], false);
}
