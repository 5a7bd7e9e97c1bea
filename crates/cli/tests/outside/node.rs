//! Node's `crypto` and handseal read each other's keys and signatures.

use std::process::Command;

use crate::support::*;

fn node(site: &Site, args: &[&str], input: &str) -> Ran {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/peer.mjs");
    let mut node = Command::new("node");
    node.arg(script).args(args).current_dir(site.path(""));
    run(node, input)
}

#[test]
fn node_loads_a_key_file_and_verifies_an_envelope() {
    let site = Site::new();
    let verify = |agent: &str, request: &str| {
        node(&site, &["verify", &format!("home/secrets/agent-keys/{agent}.json")], request)
    };
    let request = site
        .pipe("sign --from researcher --to writer --context naïve", "\"é\" \\ 🚀\u{2028}\n")
        .exits(0)
        .out;
    verify("researcher", &request).exits(0).prints("verified");
    verify("writer", &request).exits(1).warns("bad signature");
    verify("researcher", &request.replace("naïve", "naive")).exits(1).warns("other payload");
}

#[test]
fn sign_works_with_a_key_file_that_node_wrote() {
    let (site, file) = (Site::empty(), "home/secrets/agent-keys/researcher.json");
    let made = node(&site, &["generate"], "").exits(0);
    site.write(file, &made.out);
    site.run("init --agents researcher,writer").exits(0);

    let request = site.hello();
    site.pipe("check", &request).exits(0).prints("signature verified");
    node(&site, &["verify", file], &request).exits(0).prints("verified");
    assert_eq!(site.read(file), made.out);
}
