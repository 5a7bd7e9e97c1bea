//! The server's guards, met by a client that writes its own frames. The limits are set low, so the
//! server runs in this process.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::{Duration, Instant},
};

use handseal::{
    Home, SigningKey,
    flow::{Client, Gateway, Message as Outgoing, Run, Status},
};
use handseal_gateway::flow::protocol::handshake::{Challenge, Role};
use handseal_server::{Background, Limits, Options, Server, WebSocket};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{
    self, Message,
    client::IntoClientRequest,
    protocol::frame::{
        Frame,
        coding::{Data, OpCode},
    },
};

use crate::support::*;

const BRIEF: Duration = Duration::from_millis(200);
const NEVER: Duration = Duration::from_secs(3600);

/// A server at which `key` is the agent `raw`'s.
struct Fixture {
    server: Background,
    home: Home,
    key: SigningKey,
    _site: Site,
}

struct Raw(tungstenite::WebSocket<TcpStream>);

impl Fixture {
    fn new(limits: Limits) -> Self {
        let (site, key) = (Site::new(), SigningKey::generate().unwrap());
        site.run(&format!("keys add raw --public {}", key.public())).exits(0);
        site.write(CONFIG, &site.read(CONFIG).replace("\"allow\": [", "\"allow\": [\"raw\", "));
        let home = Home::open(site.path("home")).unwrap();
        let limits = Limits { grace: Duration::ZERO, ..limits };
        let options = Options { limits, hosts: vec!["proxy.test".into()], ..Options::default() };
        let server = Server::bind(Gateway::start(&home).unwrap(), options).unwrap();
        Self { server: server.spawn().unwrap(), home, key, _site: site }
    }

    /// `Err` with the HTTP status.
    fn upgrade(&self, headers: &[(&'static str, &str)]) -> Result<Raw, u16> {
        let mut request = self.server.url().into_client_request().unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        match tungstenite::client(request, dial(self.server.url())) {
            Ok((socket, _)) => Ok(Raw(socket)),
            Err(tungstenite::HandshakeError::Failure(tungstenite::Error::Http(response))) => {
                Err(response.status().as_u16())
            }
            Err(other) => unreachable!("an upgrade is made or refused: {other}"),
        }
    }

    /// A new connection, and the answer to its challenge, not yet sent.
    fn challenged(&self, agent: &str, host: &str) -> (Raw, String) {
        let mut raw = self.upgrade(&[]).unwrap();
        let challenge: Challenge = serde_json::from_value(raw.next()["payload"].take()).unwrap();
        let role: Role =
            serde_json::from_value(json!({ "agentId": agent, "receive": true })).unwrap();
        (raw, challenge.answer(&role, &Default::default(), host, &self.key).unwrap().0)
    }

    fn admitted(&self) -> Raw {
        let (mut raw, proof) = self.challenged("raw", "localhost");
        assert_eq!(raw.ask(&proof)["ok"], true);
        raw
    }

    fn client(&self, agent: &str) -> Client {
        Client::new(self.home.agent(agent).unwrap(), WebSocket::new(self.server.url()).unwrap())
    }

    fn has_closed(&self, cause: &str) -> bool {
        get(self.server.url(), "/metrics").contains(&format!("closed_total{{cause=\"{cause}\"}}"))
    }
}

impl Raw {
    /// The next frame or, for a close, its reason.
    fn next(&mut self) -> Value {
        loop {
            match self.0.read().unwrap() {
                Message::Text(text) => return text.parse().unwrap(),
                Message::Close(close) => return close.unwrap().reason.as_str().into(),
                _ => {}
            }
        }
    }

    fn ask(&mut self, frame: &str) -> Value {
        self.0.send(frame.into()).unwrap();
        self.next()
    }

    /// Sends only the header of a text frame of this size.
    fn promise(&mut self, bytes: u64) {
        let header = [&[0x81, 0xff][..], &bytes.to_be_bytes(), &[0; 4]].concat();
        self.0.get_mut().write_all(&header).unwrap();
    }

    #[track_caller]
    fn is_denied(&mut self, proof: &str, cause: &str) {
        let response = self.ask(proof);
        assert!(response["error"]["message"].as_str().unwrap().contains(cause), "{response}");
        assert_eq!(self.next(), "unauthenticated");
    }
}

#[test]
fn claiming_another_agents_name_receives_nothing() {
    let fixture = Fixture::new(Limits::default());
    let (mut impostor, proof) = fixture.challenged("writer", "localhost");
    let began = Instant::now();
    impostor.is_denied(&proof, "not the one in force");
    assert!(began.elapsed() >= Limits::default().denial_pause);
    assert_eq!(
        fixture.client("researcher").send("writer", "hello").unwrap().reasons[0].code,
        "away"
    );
}

#[test]
fn a_recorded_proof_does_not_work_twice_nor_one_made_for_another_host() {
    let fixture = Fixture::new(Limits::default());
    let (mut first, proof) = fixture.challenged("raw", "Proxy.test");
    assert_eq!(first.ask(&proof)["ok"], true);
    fixture
        .challenged("raw", "proxy.test")
        .0
        .is_denied(&proof, "not over this connection's challenge");
    let (mut relay, proof) = fixture.challenged("raw", "elsewhere.test");
    relay.is_denied(&proof, "not a name of this gateway");
}

#[test]
fn a_page_from_another_origin_cannot_connect() {
    let fixture = Fixture::new(Limits::default());
    let own = fixture.server.local_addr().to_string();
    let status =
        |host: &str, origin: &str| fixture.upgrade(&[("host", host), ("origin", origin)]).err();
    assert_eq!(status(&own, &format!("http://{own}")), None);
    assert_eq!(status("proxy.test", "https://proxy.test"), None);
    // By default nginx names its upstream in `Host`.
    assert_eq!(status(&own, "https://Proxy.test:8443"), None);
    for origin in [
        "https://elsewhere.test",
        "https://proxy.test.elsewhere.test",
        "http://127.0.0.1:1",
        "http://127.0.0.1",
        "null",
        "",
    ] {
        assert_eq!(status(&own, origin), Some(403), "{origin}");
    }
    assert_eq!(status("rebound.test:80", "http://rebound.test:80"), Some(403));
}

#[test]
fn plain_text_stays_on_loopback() {
    // Making a transport dials nothing.
    let refusal = WebSocket::new("ws://elsewhere.test:1").err().unwrap();
    assert!(refusal.to_string().contains("use wss://"));
    assert!(WebSocket::new("ws://[::1]:1").is_ok());
    let site = Site::new();
    let gateway = Gateway::start(&Home::open(site.path("home")).unwrap()).unwrap();
    let options = Options { listen: "0.0.0.0:0".parse().unwrap(), ..Options::default() };
    assert!(Server::bind(gateway, options).err().unwrap().to_string().contains("--tls-cert"));
}

#[test]
fn a_limit_of_zero_is_refused_and_the_largest_work() {
    let (site, usual) = (Site::new(), Limits::default());
    let gateway = Gateway::start(&Home::open(site.path("home")).unwrap()).unwrap();
    for (name, limits) in [
        ("connections", Limits { connections: 0, ..usual }),
        ("admission_time", Limits { admission_time: Duration::ZERO, ..usual }),
        ("in_flight_bytes", Limits { in_flight_bytes: 0, ..usual }),
        ("outbox_bytes", Limits { outbox_bytes: 0, ..usual }),
        ("write_time", Limits { write_time: Duration::ZERO, ..usual }),
        ("ping_interval", Limits { ping_interval: Duration::ZERO, ..usual }),
    ] {
        let refusal = Server::bind(gateway.clone(), Options { limits, ..Options::default() }).err();
        assert!(refusal.unwrap().to_string().contains(name));
    }
    gateway.stop(Duration::MAX);
    assert!(gateway.health().unwrap_err().contains("has stopped"));

    let fixture = Fixture::new(Limits {
        connections: u32::MAX,
        admission_time: Duration::MAX,
        denial_pause: Duration::MAX,
        in_flight_bytes: u32::MAX,
        outbox_bytes: usize::MAX,
        write_time: Duration::MAX,
        ping_interval: Duration::MAX,
        ..usual
    });
    assert_eq!(fixture.admitted().ask(r#"{"type":"req","id":"1","method":"none"}"#)["id"], "1");
}

#[test]
fn frames_are_bounded_and_more_so_before_admission() {
    let fixture = Fixture::new(Limits { in_flight_bytes: 4096, ..Limits::default() });
    let request =
        |bytes| json!({ "type": "req", "id": "1", "method": "none", "params": "x".repeat(bytes) });
    let mut raw = fixture.admitted();
    // Each is larger than the whole budget, which must come back for the next.
    for _ in 0..2 {
        assert_eq!(raw.ask(&request(1 << 20).to_string())["id"], "1");
    }
    raw.promise((2 << 20) + 1);
    assert_eq!(raw.next(), "too-large");
    assert_eq!(fixture.admitted().ask("not JSON"), "malformed");

    let fixture = Fixture::new(Limits::default());
    let _ = fixture.challenged("raw", "localhost").0.0.send(request(40 << 10).to_string().into());
    until(|| fixture.has_closed("too-large"));
}

#[test]
fn a_socket_that_proves_no_key_in_time_is_closed() {
    let fixture = Fixture::new(Limits { admission_time: 5 * BRIEF, ..Limits::default() });
    let mut admitted = fixture.admitted();
    let mut half_a_request = dial(fixture.server.url());
    half_a_request.write_all(b"GET / HTTP/1.1\r\n").unwrap();
    let (mut pinging, _) = fixture.challenged("raw", "localhost");
    while !pinging
        .0
        .send(Message::Ping(Default::default()))
        .and_then(|()| pinging.0.read())
        .unwrap()
        .is_close()
    {
        std::thread::sleep(BRIEF / 4);
    }
    assert_eq!(half_a_request.read(&mut [0]).unwrap(), 0);
    assert!(fixture.has_closed("late"));
    assert_eq!(admitted.ask(r#"{"type":"req","id":"1","method":"none"}"#)["id"], "1");
}

#[test]
fn a_client_over_the_limit_is_turned_away_until_one_leaves() {
    let fixture = Fixture::new(Limits { connections: 2, ..Limits::default() });
    let _writer = fixture.client("writer").serve(|_: &Run| Ok(None)).unwrap();
    let leaves = fixture.admitted();
    let enter = || {
        let (mut raw, proof) = fixture.challenged("raw", "localhost");
        raw.ask(&proof)
    };
    assert_eq!(enter(), "full");
    assert!(get(fixture.server.url(), "/healthz").contains("\r\n\r\n"));
    drop(leaves);
    until(|| enter()["ok"] == true);
}

/// All come from one address, as they do behind a proxy.
#[test]
fn others_get_in_though_one_address_or_one_agent_takes_every_place() {
    let patient = Limits { admission_time: NEVER, ping_interval: NEVER, ..Limits::default() };
    let fixture = Fixture::new(Limits { connections: 32, ..patient });
    let others_get_in = || {
        until(|| get(fixture.server.url(), "/healthz").starts_with("HTTP/1.1 200"));
        let _writer = fixture.client("writer").serve(|_: &Run| Ok(None)).unwrap();
        assert_eq!(fixture.client("researcher").send("writer", "hi").unwrap().status, Status::Ok);
    };
    let mut first = fixture.admitted();
    let _silent = [(); 40].map(|()| dial(fixture.server.url()));
    let _challenged = [(); 40].map(|()| fixture.challenged("raw", "localhost"));
    others_get_in();

    until(|| metric(fixture.server.url(), "connections 1"));
    let mut greedy = [(); 31].map(|()| fixture.admitted());
    others_get_in();
    assert_eq!(greedy[30].next(), "full");
    assert_eq!(first.ask(r#"{"type":"req","id":"1","method":"none"}"#)["id"], "1");
}

#[test]
fn a_stuck_agent_is_cut_off_once_another_takes_its_runs_and_a_live_one_is_not() {
    let fixture = Fixture::new(Limits { ping_interval: NEVER, ..Limits::default() });
    let writer = || fixture.client("writer").serve(|_: &Run| Ok(None)).unwrap();
    let (_live, _stuck, _new) = ([writer(), writer()], fixture.admitted(), fixture.admitted());
    until(|| fixture.has_closed("silent"));
    assert!(metric(fixture.server.url(), "closed_total{cause=\"silent\"} 1"));
}

#[test]
fn frames_of_any_size_and_in_any_pieces_survive_the_renewal_of_buffers() {
    let fixture = Fixture::new(Limits::default());
    let mut raw = fixture.admitted();
    for (id, bytes) in [100_000, 1, 300_000, 70_000, 0, 65_000].into_iter().enumerate() {
        let (id, params) = (id.to_string(), "x".repeat(bytes));
        let text =
            json!({ "type": "req", "id": id, "method": "none", "params": params }).to_string();
        let (most, rest) = text.split_at(text.len() - 1);
        raw.0
            .send(Message::Frame(Frame::message(most.to_owned(), OpCode::Data(Data::Text), false)))
            .unwrap();
        // Once the pong is here, the server has had to wait in the middle of the message.
        raw.0.send(Message::Ping(Default::default())).unwrap();
        while !raw.0.read().unwrap().is_pong() {}
        raw.0
            .send(Message::Frame(Frame::message(
                rest.to_owned(),
                OpCode::Data(Data::Continue),
                true,
            )))
            .unwrap();
        assert_eq!(raw.next()["id"], id);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn idle_sockets_do_not_keep_the_memory_of_their_largest_frames() {
    const SOCKETS: u64 = 100;
    let (site, key) = (Site::new(), SigningKey::generate().unwrap());
    site.run(&format!("keys add raw --public {}", key.public())).exits(0);
    let (server, url) = site.serve(ANY_PORT);
    let request = r#"{"type":"req","id":"1","method":"none"}"#.to_owned() + &" ".repeat(2_000_000);
    let _idle =
        Vec::from_iter((0..SOCKETS).map(|_| {
            let mut raw = Raw(tungstenite::client(&url, dial(&url)).unwrap().0);
            let challenge: Challenge =
                serde_json::from_value(raw.next()["payload"].take()).unwrap();
            let role: Role = serde_json::from_value(json!({ "agentId": "raw" })).unwrap();
            assert_eq!(
                raw.ask(
                    &challenge.answer(&role, &Default::default(), "localhost", &key).unwrap().0
                )["ok"],
                true
            );
            assert_eq!(raw.ask(&request)["id"], "1");
            raw.0.into_inner()
        }));
    let status = site.read(&format!("/proc/{}/status", server.id()));
    let kept = status.split("VmRSS:").nth(1).unwrap().split_whitespace().next().unwrap();
    println!("the server keeps {kept} KiB");
    assert!(kept.parse::<u64>().unwrap() < SOCKETS << 10);
}

#[test]
fn a_peer_that_answers_no_ping_is_cut_off_and_an_idle_one_is_not() {
    let fixture = Fixture::new(Limits { ping_interval: 2 * BRIEF, ..Limits::default() });
    let _idle = fixture.client("writer").serve(|_: &Run| Ok(None)).unwrap();
    let _dead = fixture.admitted();
    until(|| fixture.has_closed("silent"));
    assert!(get(fixture.server.url(), "/metrics").contains("{cause=\"silent\"} 1\n"));
}

#[test]
fn a_client_that_does_not_read_is_cut_off_and_delays_nobody() {
    let patient = Limits { write_time: NEVER, ping_interval: NEVER, ..Limits::default() };
    for limits in
        [Limits { outbox_bytes: 1 << 20, ..patient }, Limits { write_time: 5 * BRIEF, ..patient }]
    {
        let fixture = Fixture::new(limits);
        let _writer = fixture.client("writer").serve(|_: &Run| Ok(None)).unwrap();
        let (_stalled, sender) = (fixture.admitted(), fixture.client("researcher"));
        for session in 0..60 {
            let large = Outgoing::new(format!("agent:raw:{session}"), "word ".repeat(50_000));
            let answer = sender.send_with(Outgoing { timeout: Duration::ZERO, ..large }).unwrap();
            assert_eq!(sender.send("writer", "hello").unwrap().status, Status::Ok);
            if answer.status != Status::Accepted {
                assert!(session > 0, "{answer:?}");
                break;
            }
        }
        until(|| fixture.has_closed("slow"));
    }
}

#[test]
fn requests_are_left_unread_while_their_responses_are() {
    let fixture = Fixture::new(Limits {
        write_time: NEVER,
        outbox_bytes: 8 << 20,
        in_flight_bytes: 1 << 20,
        ..Limits::default()
    });
    let mut raw = fixture.admitted();
    raw.0.get_ref().set_write_timeout(Some(10 * BRIEF)).unwrap();
    let request = json!({ "type": "req", "id": "i".repeat(256), "method": "none" }).to_string();
    let stalled =
        std::iter::repeat_with(|| raw.0.write(request.as_str().into())).find_map(Result::err);
    assert!(
        matches!(stalled, Some(tungstenite::Error::Io(error)) if error.kind() == std::io::ErrorKind::WouldBlock)
    );
    assert!(!fixture.has_closed("slow"));
    assert_eq!(raw.next()["ok"], false);
}
