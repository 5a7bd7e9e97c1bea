//! What a stream costs the log, and what is refused though most of its events get no record.
#![cfg(test)]

use std::{
    fs,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use handseal::{Clock, Home, ManualClock, SystemClock};
use handseal_a2a::{
    Backlog, Client, ClientCall, ClientOptions, Error, Hashed, Host, KeepError, Mode, Next, Server,
    ServerCall, Start, Wire,
};
use handseal_identity::{Envelope, payload_hash, sha256};
use serde_json::{Value, json};
use tempfile::TempDir;

const NEVER: Duration = Duration::from_secs(100);

/// One home for both agents, as the caller's host. It keeps all that the caller hashes.
struct Site {
    backlog: Arc<Backlog>,
    home: Home,
    clock: Arc<ManualClock>,
    kept: Mutex<Vec<(&'static str, String)>>,
    folder: TempDir,
}

impl Host for Site {
    fn home(&self) -> Result<Home, handseal::Error> {
        Ok(self.home.clone())
    }

    fn home_at_once(&self) -> Option<Home> {
        Some(self.home.clone())
    }

    fn backlog(&self) -> Arc<Backlog> {
        self.backlog.clone()
    }

    fn keep(&self, Hashed { kind, content, .. }: Hashed<'_>) -> Result<(), KeepError> {
        self.kept.lock().unwrap().push((kind, String::from_utf8(content.into())?));
        Ok(())
    }
}

impl Site {
    fn new(interval: Duration) -> Arc<Self> {
        let folder = tempfile::tempdir().unwrap();
        let clock = Arc::new(ManualClock::new(SystemClock.now()));
        let options = Home::at(folder.path()).clock(clock.clone());
        let home = options.init(["researcher", "writer", "editor"], None).unwrap();
        let backlog = Backlog::every(interval).into();
        Arc::new(Self { backlog, home, clock, kept: Mutex::default(), folder })
    }

    fn kept(&self, kind: &str) -> Vec<String> {
        let kept = self.kept.lock().unwrap();
        kept.iter().filter(|it| it.0 == kind).map(|it| it.1.clone()).collect()
    }

    /// The log's records of the writer's seals.
    fn records(&self) -> Vec<Value> {
        let log = self.home.store().snapshot().unwrap();
        let all = log.read(0).map(|line| serde_json::from_slice(&line.unwrap().bytes).unwrap());
        all.filter(|it: &Value| it["scope"] == "agent:researcher:a2a").collect()
    }

    fn is_logged(&self, statement: &str) -> bool {
        let hash = payload_hash(statement, None).to_string();
        let signs = |it: &Value| it["detail"]["envelope"]["payloadSha256"] == hash;
        self.records().iter().any(|it| it["outcome"] == "ok" && signs(it))
    }

    /// The chunks that an outsider can tie to the log's last valid seal, from the kept bytes alone.
    fn proven_text(&self) -> String {
        let find = |kind, hash: &Value| {
            self.kept(kind).into_iter().find(|it| *hash == sha256(it.as_bytes()).to_string())
        };
        let (mut seal, mut text) =
            (self.kept("seal").into_iter().rfind(|it| self.is_logged(it)), String::new());
        while let Some(statement) = seal.map(|it| it.parse::<Value>().unwrap()) {
            let body: Value = find("message", &statement["sha256"]).unwrap().parse().unwrap();
            text.insert_str(0, body["artifact"]["parts"][0]["text"].as_str().unwrap_or(""));
            seal = find("seal", &statement["after"]);
        }
        text
    }

    fn configure(&self, config: &Value) {
        fs::write(self.folder.path().join("handseal.json"), config.to_string()).unwrap();
    }
}

struct Stream {
    asking: ClientCall,
    serving: ServerCall,
}

impl Stream {
    /// A call that has had its task and four chunks, `0` to `3`.
    fn new(site: &Arc<Site>, id: &str) -> Self {
        Self::on(site.clone(), site, id)
    }

    fn on(host: Arc<dyn Host>, site: &Site, id: &str) -> Self {
        let client = Client::new(host, "researcher", "writer", ClientOptions::default());
        let server = Server::new(Arc::new(site.home.clone()), "writer", Mode::Enforce).unwrap();
        let mut asking = client.unwrap().call();
        let json = json!({"message": {"messageId": id, "parts": [{"text": "Count"}]}});
        let sent = asking.sign(&Wire::new("SendMessageRequest", json.to_string()), &[]);
        let mut serving = server.admit(sent.unwrap().unwrap().body, None, &[]).unwrap().0.unwrap();
        serving.start(&Start { context: id.into(), ..Start::default() }).unwrap();
        let mut stream = Self { asking, serving };
        let artifacts = json!([{"artifactId": "a", "parts": [{"text": "-"}]}]);
        let task = stream.seal("Task", &json!({"id": id, "artifacts": artifacts}));
        stream.receive(&task).unwrap();
        // A file that has only just changed is read again each time, and so not at once.
        thread::sleep(Duration::from_millis(30));
        (0..4).for_each(|number| drop(stream.pass(&number.to_string()).unwrap()));
        stream
    }

    fn seal(&mut self, kind: &str, json: &Value) -> Wire {
        let event = Wire::new(kind, json.to_string());
        let sealed = self.serving.stream_at_once(&event).unwrap();
        sealed.unwrap_or_else(|| self.serving.stream(Next::Event(event, None)).unwrap()).remove(0)
    }

    fn chunk(&mut self, text: &str) -> Wire {
        let Wire { kind, json } = chunk(text);
        self.seal(&kind, &json.parse().unwrap())
    }

    /// As an adapter does.
    fn receive(&mut self, event: &Wire) -> Result<Wire, Error> {
        let quick = self.asking.receive_at_once(event)?;
        quick.map_or_else(|| self.asking.receive(event.clone(), true), Ok)
    }

    fn pass(&mut self, text: &str) -> Result<Wire, Error> {
        let chunk = self.chunk(text);
        self.receive(&chunk)
    }

    fn refusal(&mut self, event: &Wire) -> &'static str {
        self.receive(event).unwrap_err().rule().unwrap()
    }
}

/// For what the timer does.
fn wait_until(is_done: impl Fn() -> bool) {
    let after_a_moment = |_| {
        thread::sleep(Duration::from_millis(10));
        is_done()
    };
    assert!((0..6000).any(after_a_moment));
}

fn chunk(text: &str) -> Wire {
    let artifact = json!({"artifactId": "a", "parts": [{"text": text}]});
    Wire::new("TaskArtifactUpdateEvent", json!({"artifact": artifact, "append": true}).to_string())
}

#[test]
fn a_stream_has_a_record_for_its_first_event_and_its_last() {
    let site = Site::new(NEVER);
    let mut stream = Stream::new(&site, "1");
    for _ in 0..50 {
        let [sealed] = &stream.serving.stream_at_once(&chunk("4")).unwrap().unwrap()[..] else {
            panic!("not one event");
        };
        assert!(stream.asking.receive_at_once(sealed).unwrap().unwrap().json.contains(r#""4""#));
    }
    let end = json!({"taskId": "1", "status": {"state": "TASK_STATE_COMPLETED"}});
    let end = Wire::new("TaskStatusUpdateEvent", end.to_string());
    assert_eq!(stream.serving.stream_at_once(&end).unwrap(), None);
    for event in stream.serving.stream(Next::Event(end, None)).unwrap() {
        stream.receive(&event).unwrap();
    }
    assert_eq!(site.proven_text(), format!("0123{}", "4".repeat(50)));
    site.backlog.flush();
    assert_eq!(site.records().len(), 2);
    let report = site.home.verify().unwrap();
    assert!(report.is_clean() && report.handoffs.handoffs_valid == 1);
}

#[test]
fn the_end_of_a_turn_is_logged_before_it_is_seen() {
    let site = Site::new(NEVER);
    let mut stream = Stream::new(&site, "1");
    let end = json!({"taskId": "1", "status": {"state": "TASK_STATE_INPUT_REQUIRED"}});
    let end = Next::Event(Wire::new("TaskStatusUpdateEvent", end.to_string()), None);
    for event in stream.serving.stream(end).unwrap() {
        stream.receive(&event).unwrap();
    }
    assert_eq!(site.proven_text(), "0123");
}

#[test]
fn an_abandoned_stream_is_logged_by_a_flush_or_by_the_timer() {
    let site = Site::new(NEVER);
    drop(Stream::new(&site, "1"));
    assert_eq!(site.proven_text(), "");
    site.backlog.flush();
    assert_eq!((site.proven_text().as_str(), site.records().len()), ("0123", 2));

    let site = Site::new(Duration::from_millis(20));
    drop(Stream::new(&site, "1"));
    wait_until(|| site.proven_text() == "0123");
}

#[test]
fn a_client_of_a_plain_home_logs_its_streams_when_it_is_dropped() {
    let site = Site::new(NEVER);
    let Stream { asking, .. } = Stream::on(Arc::new(site.home.clone()), &site, "1");
    assert_eq!(site.records().len(), 1);
    drop(asking);
    assert_eq!(site.records().len(), 2);
}

#[test]
fn after_a_crash_the_kept_envelope_signs_what_the_log_lacks() {
    let site = Site::new(NEVER);
    let _stream = Stream::new(&site, "1");
    let statement = site.kept("seal").pop().unwrap();
    assert!(!site.is_logged(&statement));
    let envelope = Envelope::from_json(&site.kept("envelope").pop().unwrap()).unwrap();
    let keys = site.home.checker().unwrap().keys_in_force().keyring.clone().unwrap();
    let claims = envelope.verify(&keys).unwrap().claims();
    assert_eq!(
        (claims.sender.as_str(), claims.payload),
        ("writer", payload_hash(&statement, None))
    );
}

#[test]
fn a_chunk_that_is_dropped_repeated_changed_or_from_another_stream_is_refused() {
    type Forge = fn(&mut Stream, &Arc<Site>) -> Wire;
    let forgeries: [Forge; 4] = [
        |stream, _| [stream.chunk("4"), stream.chunk("5")][1].clone(),
        |stream, _| {
            let chunk = stream.chunk("4");
            stream.receive(&chunk).map(|_| chunk).unwrap()
        },
        |stream, _| {
            let Wire { kind, json } = stream.chunk("four");
            Wire::new(kind, json.replace("four", "five"))
        },
        |_, site| Stream::new(site, "2").chunk("4"),
    ];
    for forge in forgeries {
        let site = Site::new(NEVER);
        let mut stream = Stream::new(&site, "1");
        let forged = forge(&mut stream, &site);
        assert_eq!(stream.refusal(&forged), "payload-mismatch");
        assert_eq!(site.records().last().unwrap()["outcome"], "denied");
        assert_eq!(stream.pass("6").unwrap_err().rule(), Some("unsigned"));
        site.backlog.flush();
        assert!(site.proven_text().starts_with("0123"));
    }
}

#[test]
fn another_agent_cannot_sign_a_chunk() {
    let site = Site::new(NEVER);
    let mut stream = Stream::new(&site, "1");
    let Wire { kind, json } = stream.chunk("4");
    let hash = |text: &str| sha256(text.as_bytes()).to_string();
    let statement = json!({
        "after": hash(&site.kept("seal").pop().unwrap()),
        "format": "handseal-a2a-seal-v3",
        "notes": hash(r#"{"open":true}"#),
        "sha256": hash(r#"{"append":true,"artifact":{"artifactId":"a","parts":[{"text":"4"}]}}"#),
        "tokens": [],
        "type": kind,
    });
    let editor = site.home.agent("editor").unwrap();
    let signed = editor.sign("agent:researcher:a2a", statement.to_string()).unwrap();
    let seal =
        json!({"envelope": signed.envelope().unwrap(), "tokens": [], "notes": {"open": true}});
    let mut body: Value = json.parse().unwrap();
    body["metadata"][handseal_a2a::EXTENSION] = seal.to_string().into();
    assert_eq!(stream.refusal(&Wire::new(kind, body.to_string())), "wrong-sender");
}

#[test]
fn a_revoked_key_stops_both_ends_at_the_next_chunk() {
    let site = Site::new(NEVER);
    let mut stream = Stream::new(&site, "1");
    let sealed = stream.chunk("4");
    let elsewhere = Home::open(site.folder.path()).unwrap();
    elsewhere.revoke_key(&"writer".parse().unwrap(), None, None).unwrap();
    assert_eq!(stream.refusal(&sealed), "revoked");
    assert_eq!(stream.serving.stream_at_once(&chunk("5")).unwrap(), None);
    let refusal = stream.serving.stream(Next::Event(chunk("5"), None)).unwrap_err();
    assert_eq!(refusal.rule(), Some("revoked"));
}

#[test]
fn a_rotated_key_goes_on() {
    let site = Site::new(NEVER);
    let mut stream = Stream::new(&site, "1");
    site.home.rotate_key(&"writer".parse().unwrap(), None).unwrap();
    site.clock.advance(Duration::from_secs(10));
    site.backlog.flush();
    assert_eq!(site.proven_text(), "0123");
    stream.pass("4").unwrap();
    site.backlog.flush();
    assert_eq!(site.proven_text(), "01234");
    assert_eq!(site.home.verify().unwrap().messages.messages_valid, 4);
}

#[test]
fn a_rule_that_is_withdrawn_stops_both_ends_at_the_next_chunk() {
    let site = Site::new(NEVER);
    let mut stream = Stream::new(&site, "1");
    let sealed = stream.chunk("4");
    site.configure(&json!({"tools": {"agentToAgent": {"enabled": true, "allow": ["editor"]}}}));
    assert_eq!(stream.refusal(&sealed), "not-allowed");
    assert_eq!(stream.serving.stream_at_once(&chunk("5")).unwrap(), None);
}

#[test]
fn what_another_process_has_logged_is_read_before_the_next_chunk() {
    let site = Site::new(NEVER);
    let mut stream = Stream::new(&site, "1");
    Home::open(site.folder.path()).unwrap().claim("job", "another").unwrap();
    let sealed = stream.chunk("4");
    assert_eq!(stream.asking.receive_at_once(&sealed).unwrap(), None);
    stream.receive(&sealed).unwrap();
    assert_eq!(site.records().len(), 1);
}

#[test]
fn the_text_rules_look_across_chunks() {
    let site = Site::new(NEVER);
    let mut stream = Stream::new(&site, "1");
    stream.pass("<|im_").unwrap();
    assert_eq!(stream.pass("start|>").unwrap_err().rule(), Some("role-token"));
}

#[test]
fn a_chunk_that_would_be_stale_by_its_turn_is_logged_at_once() {
    let site = Site::new(NEVER);
    let mut stream = Stream::new(&site, "1");
    let sealed = [stream.chunk("4"), stream.chunk("5")];
    site.clock.advance(Duration::from_secs(299));
    stream.receive(&sealed[0]).unwrap();
    assert_eq!(site.proven_text(), "01234");
    site.clock.advance(Duration::from_secs(2));
    assert_eq!(stream.refusal(&sealed[1]), "stale");
}

#[test]
fn once_a_waiting_seal_has_failed_the_next_is_logged_at_once() {
    let site = Site::new(NEVER);
    let mut stream = Stream::new(&site, "1");
    site.clock.advance(Duration::from_secs(301));
    site.backlog.flush();
    assert_eq!(site.proven_text(), "");
    stream.pass("4").unwrap();
    assert_eq!(site.proven_text(), "01234");
}

#[test]
fn a_seal_outlasts_an_outage_of_the_log_during_which_no_chunk_passes() {
    let site = Site::new(Duration::from_millis(300));
    let mut stream = Stream::new(&site, "1");
    let sealed = stream.chunk("4");
    let (lock, away) = (site.folder.path().join("chain/lock"), site.folder.path().join("away"));
    fs::rename(&lock, &away).unwrap();
    fs::create_dir(&lock).unwrap();
    let checker = site.home.checker().unwrap();
    // On a slow machine the timer may have come first.
    wait_until(|| checker.last_failure().is_some() || site.proven_text() == "0123");
    assert_eq!(stream.refusal(&sealed), "unavailable");
    fs::remove_dir(&lock).unwrap();
    wait_until(|| site.proven_text() == "0123");
}
