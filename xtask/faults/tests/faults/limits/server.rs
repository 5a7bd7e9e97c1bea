//! `serve` under the caps, met by clients that write their own frames.

use std::{
    fs,
    io::{self, BufRead, BufReader, ErrorKind, Read},
    iter,
    net::TcpStream,
    process::{Child, Stdio},
    time::Duration,
};

use handseal::{Request, SigningKey};
use handseal_gateway::flow::protocol::{
    encode,
    frame::Routing,
    handshake::{Challenge, Role},
};
use serde_json::Value;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use super::{FAR, MIB, capped, many};
use crate::support::*;

const PATIENCE: Duration = Duration::from_secs(60);

struct Served {
    process: Child,
    address: String,
    site: Site,
}

#[derive(Debug)]
struct Flood {
    taken: usize,
    runs: usize,
    refusal: String,
}

struct Raw(WebSocket<TcpStream>);

impl Served {
    fn new() -> Self {
        let site = Site::new();
        let mut serve = capped(&site, "serve --listen 127.0.0.1:0");
        let (mut process, mut line) =
            (serve.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(), String::new());
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        Self {
            process,
            address: line.trim().strip_prefix("listening on ws://").unwrap().into(),
            site,
        }
    }

    fn dial(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        stream
    }

    fn challenged(&self) -> (Raw, Challenge) {
        let mut raw =
            Raw(tungstenite::client(format!("ws://{}", self.address), self.dial()).unwrap().0);
        let challenge = serde_json::from_value(raw.next()["payload"].take()).unwrap();
        (raw, challenge)
    }

    /// `proof_bytes` pads the proof of the key.
    fn admitted(&self, agent: &str, proof_bytes: usize) -> Raw {
        let key = fs::read_to_string(self.site.path(format!("secrets/agent-keys/{agent}.json")));
        let role = Role { agent_id: Some(id(agent)), receive: agent == "bob", steer: false };
        let (mut raw, challenge) = self.challenged();
        let key = SigningKey::from_file(&key.unwrap()).unwrap();
        raw.send(
            challenge.answer(&role, &Default::default(), "127.0.0.1", &key).unwrap().0,
            proof_bytes,
        );
        assert_eq!(raw.next()["ok"], true);
        raw
    }

    /// Sends `count` messages to `sessions` of `bob`, who ends no run, and waits `seconds` for each.
    fn flood(&self, count: usize, text: &str, sessions: usize, seconds: f64) -> Flood {
        let (mut bob, mut ann) = (self.admitted("bob", 0), self.admitted("ann", 0));
        let (signer, mut answers) = (self.site.open().agent("ann").unwrap(), Vec::new());
        for batch in (0..count).collect::<Vec<_>>().chunks(64) {
            for key in batch {
                let request = signer.sign(&format!("agent:bob:{}", key % sessions), text).unwrap();
                ann.send(post(&request, *key, seconds), 0);
                // Keeps him from being cut off as silent.
                bob.0.send(Message::Pong(Default::default())).unwrap();
            }
            answers.extend(batch.iter().map(|_| ann.next()));
        }
        bob.send(encode::request("last", "none", &()), 0);
        let refusal = answers.iter().find_map(|answer| answer["error"]["message"].as_str());
        Flood {
            taken: answers.iter().filter(|answer| answer["ok"] == true).count(),
            runs: iter::repeat_with(|| bob.next())
                .take_while(|frame| frame["id"] != "last")
                .count(),
            refusal: refusal.unwrap_or_default().into(),
        }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Raw {
    fn send(&mut self, frame: String, padded_to: usize) {
        let padding = " ".repeat(padded_to.saturating_sub(frame.len()));
        self.0.send((frame + &padding).into()).unwrap();
    }

    fn next(&mut self) -> Value {
        loop {
            if let Message::Text(text) = self.0.read().unwrap() {
                return text.parse().unwrap();
            }
        }
    }
}

fn post(request: &Request, key: usize, seconds: f64) -> String {
    let (idempotency_key, timeout_seconds) = (key.to_string(), Some(seconds));
    encode::send("1", request, &Routing { idempotency_key, timeout_seconds, ..Routing::default() })
}

/// The header of a masked frame.
fn header(first_byte: u8, len: usize) -> impl Read {
    io::Cursor::new([&[first_byte, 0xff][..], &(len as u64).to_be_bytes(), &[0; 4]].concat())
}

#[test]
fn frames() {
    const WHOLE: u8 = 0x81;
    let served = Served::new();
    let is_cut_off = |mut stream: &TcpStream, mut bytes: &mut dyn Read| {
        let ending = io::copy(&mut bytes, &mut stream).unwrap_err().kind();
        assert!(matches!(ending, ErrorKind::BrokenPipe | ErrorKind::ConnectionReset), "{ending}");
    };
    let endless = || many(b' ', FAR);
    is_cut_off(&served.dial(), &mut b"GET / HTTP/1.1\r\nx: ".chain(endless()));
    is_cut_off(served.challenged().0.0.get_ref(), &mut header(WHOLE, FAR).chain(endless()));
    is_cut_off(served.admitted("ann", 0).0.get_ref(), &mut header(WHOLE, FAR).chain(endless()));
    // One message in fragments, each of which is within the limit.
    let mut fragments = (0..FAR / MIB).fold(Box::new(io::empty()) as Box<dyn Read>, |all, at| {
        Box::new(all.chain(header((at == 0).into(), MIB)).chain(many(b' ', MIB)))
    });
    is_cut_off(served.admitted("ann", 0).0.get_ref(), &mut fragments);

    let (_bob, mut ann) = (served.admitted("bob", 0), served.admitted("ann", 31 << 10));
    ann.send(post(&hello(&served.site.open()), 0, 0.0), 2 * MIB);
    assert_eq!(ann.next()["payload"]["status"], "accepted");
}

#[test]
fn messages_waiting_for_a_session() {
    let flood = Served::new().flood(1300, "hello", 1, 0.0);
    assert_eq!((flood.taken, flood.runs), (1 + 1024, 1));
    assert!(flood.refusal.contains("1,024 messages"), "{flood:?}");
}

#[test]
fn requests_and_runs_on_one_connection() {
    let flood = Served::new().flood(1300, "hello", 100, 3600.0);
    assert_eq!((flood.taken, flood.runs), (1024, 64));
    assert!(flood.refusal.contains("1,024 requests"), "{flood:?}");
}

/// Only the long run gets as far as the limit.
#[test]
fn bytes_waiting_for_an_agent() {
    let (plan, _) = Plan::new("limits", 4, FAR / MIB);
    // Any more would take a debug build near the cap on time.
    let count = 4 * plan.runs.min(100);
    let flood = Served::new().flood(count, &"abc ".repeat(MIB / 16), 1, 0.0);
    // 64 MiB, and up to 8 MiB that were in flight.
    let is_full = (250..=256 + 32).contains(&flood.taken) && flood.refusal.contains("64 MiB");
    assert!(is_full || flood.taken == count && count <= 256 + 32, "{flood:?}");
}
