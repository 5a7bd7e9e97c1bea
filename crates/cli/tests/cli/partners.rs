//! Two organisations and a third party, by the command alone.

use std::{
    io::{Read, Write},
    net::TcpListener,
    thread,
};

use serde_json::{Value, json};

use crate::support::*;

/// A home with an `assistant` and this one rule, and its owner's key.
fn company(name: &str, from: &str, to: &str) -> (Site, String) {
    let site = Site::empty();
    site.run(&format!("init --org {name} --agents assistant")).exits(0).prints(name);
    let mut config: Value = site.read(CONFIG).parse().unwrap();
    config["agents"]["messaging"]["rules"] = json!([{ "from": from, "to": to }]);
    config["agents"]["messaging"]["signing"]["partnerPollSeconds"] = 1.into();
    site.write(CONFIG, &config.to_string());
    let owner = site.run("keys public --owner").exits(0).out.trim().into();
    (site, owner)
}

fn pair() -> [(Site, String); 2] {
    [
        company("acme", "assistant", "assistant@globex"),
        company("globex", "assistant@acme", "assistant"),
    ]
}

#[test]
fn a_task_by_tokens_is_settled_by_a_third_party() {
    let [(acme, acme_key), (globex, globex_key)] = pair();
    // As an editor on Windows would save it.
    acme.write(
        "in.bundle",
        &format!("\u{feff}{}\r\n", globex.run("org bundle").exits(0).out.trim()),
    );
    for slip in [format!("globx --owner {globex_key}"), format!("globex --owner {acme_key}")] {
        acme.run(&format!("partners add {slip} --bundle in.bundle")).exits(1);
    }
    assert!(!acme.read(LOG).contains("registry.partner"));
    acme.run(&format!("partners add Globex --owner {globex_key} --bundle in.bundle")).exits(0);
    let bundle = acme.run("org bundle --valid-for 2h").exits(0).out;
    globex.pipe("partners import", &bundle).exits(1).warns("not a partner");
    globex.run(&format!("partners add acme --owner {acme_key}")).exits(0);
    globex.run("doctor").exits(2).prints("has no bundle");
    globex.pipe("partners import -", &bundle).exits(0);
    globex.run("doctor").exits(0);
    let listed = globex.run("partners list --json").exits(0).json();
    assert_eq!(
        (&listed["partners"][0]["state"], &listed["partners"][0]["agents"]),
        (&json!("active"), &json!(["assistant@acme"]))
    );

    let step = |site: &Site, args: &str, content| {
        site.pipe(&format!("handoff {args}"), content).exits(0).out.trim().to_owned()
    };
    let request = step(&acme, "request --from assistant --to assistant@globex --id job", "Quote");
    let ack = step(&globex, &format!("ack --as assistant {request}"), "Quote");
    let result = step(&globex, "result --as assistant job@acme", "1,200 EUR");
    acme.run(&format!("handoff record {ack}"))
        .exits(0)
        .prints("the ack by assistant@globex in job");
    let accept = step(&acme, &format!("accept --as assistant {result}"), "1,200 EUR");
    globex.run(&format!("handoff record {accept}")).exits(0);
    globex.run("audit tail --agent assistant@acme").exits(0).prints("handoff.accept");

    let auditor = Site::empty();
    auditor.write("a.proof", &acme.run("prove job").exits(0).out);
    auditor.write("g.proof", &globex.run("prove job").exits(0).out);
    auditor.write("answer", "1,200 EUR");
    let keys = format!("--owner {acme_key} --partner globex={globex_key}");
    for proof in ["a.proof", "g.proof"] {
        let verified = auditor.run(&format!("verify {keys} {proof} --payload answer")).exits(0);
        verified
            .prints("agreed by both")
            .prints(&format!("assistant@globex: owner {globex_key}, checked against a key"));
    }
    auditor.run(&format!("verify {keys} a.proof g.proof")).exits(0).prints("The two proofs agree");
    auditor
        .run(&format!("verify --owner {acme_key} a.proof"))
        .exits(0)
        .prints("on the word of the log's keeper");
    auditor.run(&format!("verify --owner {acme_key} --partner globex={acme_key} a.proof")).exits(1);
    auditor.run(&format!("report --owner {acme_key} a.proof --out page.html")).exits(0);
    assert!(auditor.read("page.html").contains("keeper says that it is theirs"));
}

#[test]
fn a_partners_agent_serves_at_our_gateway_until_its_revocation_is_polled() {
    let [(acme, acme_key), (globex, globex_key)] = pair();
    let ((_ours, url), (_theirs, their_url)) = (
        acme.serve(&format!("{ANY_PORT} --publish")),
        globex.serve(&format!("{ANY_PORT} --publish")),
    );
    let http = |url: &str| url.replace("ws://", "http://");
    acme.run(&format!("partners add globex --owner {globex_key} --url {}", http(&their_url)))
        .exits(0);
    globex.run(&format!("partners add acme --owner {acme_key} --url {}", http(&url))).exits(0);

    let _agent = globex.agent("assistant", &url, "echo \"$HANDSEAL_SENDER asked\"");
    let send = format!("send --from assistant --to assistant@globex --gateway {url} hello");
    acme.run(&send)
        .exits(0)
        .prints("From: agent \"assistant@globex\"")
        .prints("assistant@acme asked");
    globex.run("keys revoke assistant").exits(0);
    until(|| acme.read(LOG).contains("\"revoked\":[{"));
    until(|| metric(&url, "connections 0"));
    acme.run(&send).exits(1).warns("away");
    acme.run("verify").exits(0);
}

#[test]
fn nothing_is_published_unless_asked() {
    let (site, _) = company("acme", "a", "b");
    let (_gateway, url) = site.serve(ANY_PORT);
    let response = get(&url, "/.well-known/handseal");
    assert!(response.contains("404") && !response.contains("assistant"));
}

/// A server on loopback that reads a request, writes `head` and then so many bytes, and stays open.
fn server(head: String, bytes: usize) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]);
            let _ = stream.write_all(head.as_bytes());
            let _ = std::io::copy(&mut std::io::repeat(b' ').take(bytes as u64), &mut stream);
            let _ = stream.read(&mut [0]);
        }
    });
    url
}

#[test]
fn a_server_that_is_down_slow_redirecting_or_serving_garbage_costs_only_its_own_refresh() {
    let [(acme, _), (globex, key)] = pair();
    let (_gateway, honest) = globex.serve(&format!("{ANY_PORT} --publish"));
    let honest = honest.replace("ws://", "http://");
    let ok = |length: usize, body: &str| {
        format!("HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\n{body}")
    };
    let down =
        format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let redirect = format!(
        "HTTP/1.1 302 Found\r\nlocation: {honest}/.well-known/handseal\r\ncontent-length: 0\r\n\r\n"
    );
    let bad = [
        (down, "refused"),
        (server(redirect, 0), "no redirect"),
        (server(ok(6, "<html>"), 0), "not a bundle"),
        (server(ok(100 << 20, ""), 100 << 20), "limit"),
        (server(ok(1000, "{"), 0), "did not answer"),
    ];
    let add = |name: &str, url: &str| {
        acme.run(&format!("partners add {name} --owner {key} --url {url}")).exits(0)
    };
    add("globex", &honest);
    for (url, cause) in bad {
        add("globex", &url).warns(cause);
        assert_eq!(
            acme.run("partners list --json").exits(0).json()["partners"][0]["state"],
            "active"
        );
    }
    add("globex", &honest);
    acme.run(&format!("partners add other --owner {key} --url {honest}"))
        .exits(1)
        .warns("of \"globex\"");
    add("other", &server(ok(6, "<html>"), 0));
    acme.run("partners refresh").exits(1).prints("globex: ");
    acme.run(&format!("partners add x --owner {key} --url http://agents.example"))
        .exits(3)
        .warns("https://");
}

#[test]
fn the_page_on_partners_runs_as_it_is_written() {
    let blocks = include_str!("../../../../docs/partners.md").split("```sh\n").skip(1);
    let script = String::from_iter(blocks.filter_map(|rest| rest.split("```").next()));
    let (site, mut shell) = (Site::empty(), std::process::Command::new("sh"));
    shell.env_clear().current_dir(site.path("")).arg("-ec");
    shell.args([
        &format!("handseal() {{ \"$0\" \"$@\"; }}\n{script}"),
        env!("CARGO_BIN_EXE_handseal"),
    ]);
    run(shell, "").exits(0).prints("agreed by both").prints("The two proofs agree");
}
