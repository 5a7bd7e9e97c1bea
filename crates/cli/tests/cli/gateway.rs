//! `serve`, `agent`, `send` and `spawn`, as processes.

use std::{
    collections::HashSet,
    fs,
    io::{Read, Write},
    net::TcpStream,
    sync::{Barrier, mpsc},
    thread,
};

use handseal::{
    Attachment, Home,
    flow::{Client, Message, Run, Status},
};
use handseal_server::WebSocket;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn send(site: &Site, url: &str, args: &str) -> Ran {
    site.run(&format!("send --gateway {url} --from researcher --to writer {args}"))
}

#[test]
fn two_agents_that_always_answer_stop_at_the_cap_with_each_hop_in_the_log() {
    let site = Site::new();
    let (_server, url) = site.serve(ANY_PORT);
    let script = "echo $HANDSEAL_STEP $HANDSEAL_SENDER $HANDSEAL_VERIFIED >> steps; echo Noted.";
    let _agents = ["researcher", "writer"].map(|name| site.agent(name, &url, script));

    send(&site, &url, "secret-words").exits(0).prints("Trust: signature verified\n---\nNoted.\n");
    until(|| site.read("steps").contains("announce") && metric(&url, "runs_active 0"));
    let turns = "reply writer true\nreply researcher true\n".repeat(2);
    let steps =
        format!("message researcher true\n{turns}reply writer true\nannounce researcher true\n");
    assert_eq!(site.read("steps"), steps);

    // The message, its reply, five turns and the announce step.
    let report = site.run("verify --json").exits(0).json();
    assert_eq!(report["messages"]["messages_valid"], 8);
    assert!(metric(&url, "messages_total{decision=\"deliver\"} 8"));
    let log = site.read("serve.log");
    assert!(log.lines().all(|line| line.parse::<Value>().is_ok()) && log.contains("connected"));
    assert!(!log.contains("secret-words") && !log.contains("Noted"));
}

#[test]
fn a_command_is_given_its_run_and_its_output_is_the_reply() {
    let site = Site::new();
    let (_server, url) = site.serve(ANY_PORT);
    let script = r#"cat > input; cp -p "$HANDSEAL_CONTEXT_FILE" context
        echo "$HANDSEAL_CONTEXT_FILE" > name; printf '%s\n\n' $HANDSEAL_SESSION"#;
    let _writer = site.agent("writer", &url, script);

    let args = format!("send --gateway {url} --from researcher --to writer --context aside --json");
    let answer = site.pipe(&args, "one\ntwo").exits(0).json();
    assert!(answer["reply"].as_str().unwrap().contains("---\nagent:writer:main\n\n<<<END"));
    assert!(site.read("input").contains("one\ntwo") && site.read("input").contains("aside"));
    assert!(site.read("context").contains("researcher"));
    let mode = site.path("context").metadata().unwrap().permissions();
    assert_eq!(std::os::unix::fs::PermissionsExt::mode(&mode) & 0o777, 0o600);
    assert!(!site.path(site.read("name").trim()).exists());

    site.run(&format!("send --gateway {url} --operator --to writer plain")).exits(0);
    assert_eq!(site.read("input"), "plain");
    assert_eq!(send(&site, &url, "--sibling --json psst").exits(0).json()["status"], "accepted");
    until(|| site.read("input").contains("psst"));
}

#[test]
fn a_command_is_given_a_siblings_attachments() {
    let site = Site::new();
    let (_server, url) = site.serve(ANY_PORT);
    let _writer = site.agent("writer", &url, r#"(cat "$HANDSEAL_ATTACHMENTS_FILE"; echo) > got"#);
    let researcher = Home::open(site.path("home")).unwrap().agent("researcher").unwrap();
    let files = vec![Attachment::file("a.txt", "text/plain", "aGk=")];
    let message = Message { sibling: Some(files.clone()), ..Message::new("writer", "psst") };
    Client::new(researcher, WebSocket::new(&url).unwrap()).send_with(message).unwrap();
    assert_eq!(written(&site, "got").parse::<Value>().unwrap(), json!(files));
}

#[test]
fn each_way_that_a_command_can_end_reaches_the_sender() {
    let site = Site::new();
    let (_server, url) = site.serve(ANY_PORT);
    let _writer = site.agent("writer", &url, ". ./script");
    let with = |script: &str| {
        site.write("script", script);
        let args = format!("send --gateway {url} --from researcher --to writer");
        site.pipe(&args, &"more than a pipe holds ".repeat(10_000))
    };
    assert_eq!(with("true").exits(0).warns("no reply").out, "");
    with("yes | head -c 200000; cat > /dev/null").exits(0).prints("y\ny\n");
    with("echo words; exit 7").exits(1).warns("run-failed: the command ended with exit status: 7");
    with("yes").exits(1).warns("over the limit of 262144 bytes");
    with(r"printf '\377'").exits(1).warns("not UTF-8");
    with(r"printf 'a\000b'").exits(1).warns("control-chars");
    with(r"printf 'a\rb\nc'").exits(0).prints("a\\rb\nc\n");
}

#[test]
fn a_late_reply_is_fetched_with_the_same_key() {
    let site = Site::new();
    let (_server, url) = site.serve(ANY_PORT);
    send(&site, &url, "hello").exits(1).warns("rejected: away");
    let script = "echo run >> runs; until test -e go; do sleep 0.02; done; echo Late.";
    let _writer = site.agent("writer", &url, script);

    let first = send(&site, &url, "--idempotency-key k --timeout 0.05 --json hello").exits(1);
    assert_eq!(first.json()["status"], "timeout");
    site.write("go", "");
    send(&site, &url, "--idempotency-key k hello").exits(0).prints("Late.");
    send(&site, &url, "--idempotency-key k other").exits(1).warns("idempotency-conflict");
    assert_eq!(site.read("runs"), "run\n");
}

#[test]
fn a_ring_of_commands_ends_though_they_change_folder() {
    let site = Site::new();
    fs::rename(site.path(CONFIG), site.path("config.json")).unwrap();
    let places = "--config config.json --store store";
    let (_server, url) = site.serve(&format!("{ANY_PORT} {places}"));
    let pass_to = |next: &str| {
        format!(
            r#"here=$PWD; cd /; test $HANDSEAL_STEP = message || exit 0
            "$0" send --to {next} --timeout $(cat "$here/wait") --json on >> "$here/answers""#
        )
    };
    let _agents = [("researcher", "writer"), ("writer", "researcher")]
        .map(|(name, next)| site.agent(&format!("{name} {places}"), &url, &pass_to(next)));
    let answers = || fs::read_to_string(site.path("answers")).unwrap_or_default();

    site.write("wait", "0");
    send(&site, &url, &format!("{places} go")).exits(0);
    until(|| answers().contains("chain-limit") && metric(&url, "runs_active 0"));
    assert_eq!(answers().matches(r#""status":"accepted""#).count(), 15);

    site.write("wait", "60");
    send(&site, &url, &format!("{places} go")).exits(1);
    assert!(answers().contains(r#""code":"cycle""#));
}

#[test]
fn agents_come_back_after_a_killed_gateway_and_a_waiting_announce_arrives() {
    let site = Site::new();
    let mut config: Value = site.read(CONFIG).parse().unwrap();
    config["agents"]["list"][0]["subagents"] = json!({ "allowAgents": ["writer"] });
    site.write(CONFIG, &config.to_string());
    let (server, url) = site.serve(ANY_PORT);
    let _writer = site.agent("writer", &url, "echo Found-it.");

    let args =
        format!("spawn --gateway {url} --from researcher --agent writer --label hunt --json look");
    let spawned = site.run(&args).exits(0).json();
    assert!(spawned["childSessionKey"].as_str().unwrap().starts_with("agent:writer:subagent:"));
    until(|| metric(&url, "announces_waiting 1"));
    assert_eq!(server.signal(Signal::KILL), None);
    send(&site, &url, "hello").exits(3).warns("cannot reach");

    let mut parent = site.command(&format!("agent researcher --gateway {url} -- sh -c"));
    parent.arg("(cat; echo; echo $HANDSEAL_STEP $HANDSEAL_VERIFIED) > part; mv part heard");
    parent.stderr(fs::File::create(site.path("parent.log")).unwrap());
    let parent = Running::start(parent);
    assert!(written(&site, "parent.log").contains("waiting for the gateway"));
    let _server = site.serve(&format!("--listen {}", &url["ws://".len()..]));
    assert_eq!(parent.line(), "ready");
    let heard = written(&site, "heard");
    assert!(heard.contains("\"hunt\" completed") && heard.contains("Found-it."), "{heard}");
    assert!(heard.ends_with("announce true\n"));
    site.run("verify").exits(0);
}

#[test]
fn a_cancelled_run_or_a_stopped_agent_leaves_no_process() {
    let site = Site::new();
    let (_server, url) = site.serve(ANY_PORT);
    let script =
        "test $HANDSEAL_STEP = announce && exit; sleep 600 & echo $! > $HANDSEAL_STEP; wait";
    let writer = site.agent("writer", &url, script);

    site.run(&format!("spawn --gateway {url} --from writer --agent writer --run-timeout 2 look"))
        .exits(0);
    let grandchild = written(&site, "spawn");
    until(|| has_ended(&grandchild));

    thread::scope(|scope| {
        let sent = scope.spawn(|| send(&site, &url, "hello"));
        let grandchild = written(&site, "message");
        assert!(!has_ended(&grandchild));
        assert_eq!(writer.signal(Signal::TERM), Some(0));
        until(|| has_ended(&grandchild));
        sent.join().unwrap().exits(1).warns("error: ");
    });
}

#[test]
fn a_stopping_gateway_lets_a_run_end_and_tells_whoever_still_waits() {
    let ends = "until grep -q stopping serve.log; do sleep 0.02; done; echo Done.";
    for (signal, script, exit, word) in
        [(Signal::TERM, ends, 0, "Done."), (Signal::INT, "sleep 20", 1, "cut-short")]
    {
        let site = Site::new();
        let (server, url) = site.serve(ANY_PORT);
        let writer = site.agent("writer", &url, &format!("echo > began; {script}"));
        thread::scope(|scope| {
            let sent = scope.spawn(|| send(&site, &url, "--json hello"));
            written(&site, "began");
            assert_eq!(server.signal(signal), Some(0));
            sent.join().unwrap().exits(exit).prints(word);
        });
        assert_eq!(writer.signal(Signal::INT), Some(0));
    }
}

#[test]
fn tls_carries_a_message_only_for_a_client_that_trusts_the_certificate() {
    let site = Site::new();
    for name in ["own", "other"] {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        site.write(&format!("{name}.pem"), &made.cert.pem());
        site.write(&format!("{name}.key"), &made.signing_key.serialize_pem());
    }
    let serve = |files: &str| site.run(&format!("serve {ANY_PORT} {files}")).exits(3);
    serve("--tls-cert own.pem --tls-key other.key").warns("cannot use other.key");
    serve("--tls-cert own.key --tls-key own.key").warns("no certificate");

    let (_server, by_address) =
        site.serve(&format!("{ANY_PORT} --tls-cert own.pem --tls-key own.key"));
    let url = by_address.replace("wss://127.0.0.1", "wss://localhost");
    let _writer = site.agent("writer --ca own.pem", &url, "echo Private.");
    send(&site, &url, "--ca own.pem hello").exits(0).prints("Private.");
    send(&site, &url, "--ca other.pem hello").exits(3).warns("invalid peer certificate");
    send(&site, &url, "hello").exits(3).warns("invalid peer certificate");
    send(&site, &by_address, "--ca own.pem hello").exits(3).warns("not valid for name");
    site.run(&format!("agent writer --gateway {url} -- true")).exits(3).warns("certificate");
}

#[test]
fn with_tls_metrics_are_served_only_on_their_own_address() {
    let site = Site::new();
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    site.write("own.pem", &made.cert.pem());
    site.write("own.key", &made.signing_key.serialize_pem());
    let tls = format!("{ANY_PORT} --tls-cert own.pem --tls-key own.key");
    let (server, url) = site.serve(&tls);
    let get_by_tls = |path: &str| {
        let config =
            handseal_tls::client(handseal_tls::roots(Some(&site.path("own.pem"))).unwrap());
        let session = rustls::ClientConnection::new(config.into(), "localhost".try_into().unwrap());
        let mut stream =
            rustls::StreamOwned::new(session.unwrap(), dial(&url.replace("wss", "ws")));
        write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        let mut response = String::new();
        let _ = stream.read_to_string(&mut response);
        response
    };
    assert!(get_by_tls("/metrics").starts_with("HTTP/1.1 404"));
    assert!(get_by_tls("/healthz").contains("ok\n"));
    drop(server);

    for args in [&tls, ANY_PORT] {
        let (server, url) = site.serve(&format!("{args} --metrics 127.0.0.1:0"));
        let monitors = server.line().replace("metrics on http", "ws").replace("/metrics", "");
        assert!(metric(&monitors, "connections 0"));
        assert!(args == tls || get(&url, "/metrics").starts_with("HTTP/1.1 404"));
    }
}

#[test]
fn a_wrong_setup_is_refused_with_its_cause() {
    let site = Site::new();
    let (_server, url) = site.serve(ANY_PORT);
    site.run(&format!("serve {ANY_PORT}")).exits(3).warns("another gateway");
    let refused = send(&site, &url.replace("://", "://me:hunter2@"), "hello").exits(3);
    assert!(!refused.warns("no user or password").err.contains("hunter2"));
    send(&site, &url.replace("ws:", "http:"), "hello").exits(3).warns("must be like");
    send(&site, &url, "--timeout nan hello").exits(3).warns("number of seconds");

    site.run("--home other init --agents researcher,writer").exits(0);
    let stranger = send(&site, &url, "--home other --json hello").exits(1).json();
    assert_eq!(stranger["reasons"][0]["code"], "unauthenticated");
    site.run(&format!("--home other agent writer --gateway {url} -- true"))
        .exits(1)
        .warns("not the one in force");
    site.run("keys revoke researcher").exits(0);
    assert_eq!(send(&site, &url, "--json hello").exits(1).json()["reasons"][0]["code"], "revoked");
}

#[test]
fn idle_sockets_cannot_take_the_files_that_the_log_needs() {
    let site = Site::new();
    let mut serve = std::process::Command::new("/bin/sh");
    let script = format!("ulimit -Sn 100 && ulimit -Hn 200 && exec \"$0\" serve {ANY_PORT}");
    serve.args(["-c", &script, env!("CARGO_BIN_EXE_handseal")]);
    serve.env_clear().env("HANDSEAL_HOME", site.path("home"));
    serve.stderr(fs::File::create(site.path("serve.log")).unwrap());
    let server = Running::start(serve);
    let url = server.line().replace("listening on ", "");
    let _writer = site.agent("writer", &url, "echo Noted.");
    let researcher = Home::open(site.path("home")).unwrap().agent("researcher").unwrap();
    let client = Client::new(researcher, WebSocket::new(&url).unwrap());
    assert_eq!(client.send("writer", "first").unwrap().status, Status::Ok);

    let _idle = [(); 250].map(|()| TcpStream::connect(&url["ws://".len()..]).unwrap());
    until(|| ["\"full\"", "cannot accept"].iter().any(|end| site.read("serve.log").contains(end)));
    let answer = client.send("writer", "second").unwrap();
    assert_eq!(answer.status, Status::Ok, "{answer:?}");
}

#[test]
fn healthz_gives_the_cause_while_the_log_cannot_be_written() {
    let site = Site::new();
    let (_server, url) = site.serve(ANY_PORT);
    assert!(get(&url, "/healthz").starts_with("HTTP/1.1 200"));
    site.write(LOG, "");
    until(|| get(&url, "/healthz").starts_with("HTTP/1.1 503"));
    assert!(get(&url, "/healthz").split_once("\r\n\r\n").unwrap().1.contains("log"));
    assert!(metric(&url, "healthy 0"));
}

#[test]
fn two_hundred_connections_deliver_each_message_once_within_256_mib() {
    const CONNECTIONS: usize = 200;
    const EACH: usize = 10;
    let site = Site::new();
    let (server, url) = site.serve(ANY_PORT);
    let home = Home::open(site.path("home")).unwrap();
    let client =
        |session: &str| Client::new(home.agent(session).unwrap(), WebSocket::new(&url).unwrap());
    let (seen, runs) = mpsc::channel();
    let _writer = client("writer")
        .serve(move |run: &Run| {
            seen.send(run.message.split('#').nth(1).unwrap().to_owned())?;
            Ok(None)
        })
        .unwrap();

    let connected = Barrier::new(CONNECTIONS);
    let deliver = |connection: usize| {
        let sender = client("researcher");
        let one = |number| {
            let text = format!("#{connection} {number}# {}", "word ".repeat(800));
            sender
                .send(&format!("agent:writer:{connection}"), text)
                .map(|answer| answer.status)
                .ok()
        };
        let first = one(0);
        connected.wait();
        assert!((1..EACH).map(one).chain([first]).all(|status| status == Some(Status::Ok)));
    };
    thread::scope(|scope| {
        (0..CONNECTIONS).for_each(|number| drop(scope.spawn(move || deliver(number))))
    });
    let delivered: Vec<_> = runs.try_iter().collect();
    assert_eq!(
        [delivered.len(), HashSet::<_>::from_iter(delivered).len()],
        [CONNECTIONS * EACH; 2]
    );

    if cfg!(target_os = "linux") {
        let status = site.read(&format!("/proc/{}/status", server.id()));
        let peak = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
        println!("the server's peak memory: {peak} KiB");
        assert!(peak.parse::<u64>().unwrap() < 256 << 10);
    }
}

#[test]
fn a_revoked_agent_and_its_gateway_both_say_who_and_why() {
    let (site, far) = (Site::new(), Site::empty());
    let copy =
        std::process::Command::new("cp").arg("-R").args([site.path("home"), far.path("")]).status();
    assert!(copy.unwrap().success());
    site.run("keys revoke writer").exits(0);
    let (_server, url) = site.serve(ANY_PORT);
    let cause = "is revoked";
    far.run(&format!("send --gateway {url} --from writer --to researcher hi"))
        .exits(1)
        .warns(cause);
    assert!(site.read("serve.log").lines().any(|it| it.contains("writer") && it.contains(cause)));
}
