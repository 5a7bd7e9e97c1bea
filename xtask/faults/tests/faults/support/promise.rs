//! What a caller was told, and the check that it still holds.

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use handseal::{
    Home, KeyState, PublicKey, Reason, Request, Severity,
    flow::{Answer, Client, Gateway, Message, Run, Serving, Transport},
    handoff::Record,
};
use handseal_identity::payload_hash;

use super::{Site, id};

const OK: &str = r#""outcome":"ok""#;
const DENIED: &str = r#""outcome":"denied""#;
const NOTED: &str = "noted: ";

pub(crate) type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

macro_rules! ensure {
    ($holds:expr, $($cause:tt)+) => {
        if !$holds {
            return Err(format!($($cause)+).into());
        }
    };
}
pub(crate) use ensure;

#[derive(Clone, Debug)]
pub(crate) enum Promise {
    Delivered(Box<Request>),
    /// A rejection with this code is in the log, in a record that holds the second text.
    Rejected(String, String),
    Token(String),
    /// This text is in the log.
    Logged(String),
    Revoked(PublicKey),
    /// A gateway gave `bob` this text, which was also its idempotency key.
    Ran(String),
    /// A gateway said that the task of this text had ended, so its announce waits for `ann`.
    Waiting(String),
    /// A gateway gave `ann` that announce.
    Heard(String),
}

#[derive(Clone, Default)]
pub(crate) struct Promises(Arc<Mutex<Vec<Promise>>>);

impl Promises {
    pub(crate) fn add(&self, promise: Promise) {
        self.0.lock().unwrap().push(promise);
    }

    pub(crate) fn so_far(&self) -> Vec<Promise> {
        self.0.lock().unwrap().clone()
    }

    /// Has `bob` answer what [`send`](Self::send) sends.
    pub(crate) fn serve(&self, home: &Home, way: impl Transport + 'static) -> Outcome<Serving> {
        let promises = self.clone();
        Ok(Client::new(home.agent("bob")?, way).serve(move |run: &Run| {
            let text = run.message.lines().find(|line| line.starts_with("note "));
            text.inspect(|text| promises.add(Promise::Ran((*text).into())));
            Ok(text.map(|text| format!("{NOTED}{text}")))
        })?)
    }

    /// A reply is a verdict too.
    pub(crate) fn send(&self, ann: &Client, text: &str) -> Outcome<Answer> {
        let answer = ann.send_with(Message {
            idempotency_key: Some(text.into()),
            timeout: Duration::from_secs(20),
            ..Message::new("bob", text)
        })?;
        if answer.reply.is_some() {
            self.add(Promise::Logged(payload_hash(&format!("{NOTED}{text}"), None).to_string()));
        }
        Ok(answer)
    }

    /// Sends to an agent that is not there, which only a gateway can know.
    pub(crate) fn send_astray(&self, ann: &Client, number: &str) -> Outcome {
        let session = format!("agent:nobody:{number}");
        let answer = ann.send(&session, "hello")?;
        let is_away = matches!(&*answer.reasons, [cause] if cause.code == "away");
        ensure!(is_away, "{answer:?}");
        self.add(Promise::Rejected("away".into(), format!("{session}\"")));
        Ok(())
    }

    /// Has `ann` take announces until none waits, or the gateway is out of order.
    pub(crate) fn hear(&self, home: &Home, gateway: &Gateway) -> Outcome {
        let promises = self.clone();
        let _ann = Client::new(home.agent("ann")?, gateway.clone()).serve(move |run: &Run| {
            let texts = run.message.lines().filter_map(|line| line.strip_prefix(NOTED));
            texts.for_each(|text| promises.add(Promise::Heard(text.into())));
            Ok(None)
        })?;
        until(|| {
            gateway.wait_until_idle();
            let waiting = gateway.stats().gauges.announces;
            Ok(gateway.health().map(|()| waiting == 0)?)
        })
    }
}

pub(crate) fn until(mut is_done: impl FnMut() -> Outcome<bool>) -> Outcome {
    let began = Instant::now();
    while !is_done()? {
        ensure!(began.elapsed() < Duration::from_secs(60), "wrong: the wait has no end");
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

/// Fails with the reasons unless the request is rejected, and not for an outage.
pub(crate) fn reject(home: &Home, request: Request) -> Outcome<Promise> {
    let nonce = request.envelope()?.claims().nonce.to_string();
    let verdict = home.check(request);
    ensure!(verdict.delivery().is_none(), "wrong: {verdict:?}");
    let codes: Vec<_> = verdict.reasons().iter().map(Reason::code).collect();
    ensure!(!codes.contains(&"unavailable"), "{codes:?}");
    Ok(Promise::Rejected(codes[0].into(), nonce))
}

/// Fails with the reasons unless the request is delivered.
pub(crate) fn deliver(home: &Home, request: Request) -> Outcome<Promise> {
    let verdict = home.check(request.clone());
    let reasons = verdict.reasons().iter().map(|reason| format!("{}: {reason}", reason.code()));
    ensure!(verdict.delivery().is_some(), "{:?}", reasons.collect::<Vec<_>>());
    Ok(Promise::Delivered(request.into()))
}

/// Checks that every promise is kept, that the log verifies, and that all goes on with no repair.
///
/// A home that `was_broken` before the fault is given the `recover` that it was waiting for.
pub(crate) fn audit(site: &Site, promises: &[Promise], was_broken: bool) -> Outcome {
    let home = site.options().open()?;
    was_broken.then(|| home.recover()).transpose()?;
    verifies(&home)?;
    let log = text_of_logs(&site.path("chain"));
    for promise in promises {
        let traces = match promise {
            Promise::Delivered(request) => {
                vec![request.envelope()?.claims().nonce.to_string(), OK.into()]
            }
            Promise::Rejected(code, text) => {
                vec![text.clone(), format!("\"{code}: "), DENIED.into()]
            }
            Promise::Token(token) => vec![serde_json::to_string(&Record::from_token(token)?)?],
            Promise::Logged(text) => vec![text.clone()],
            Promise::Revoked(key) => vec![key.to_string()],
            Promise::Ran(text) | Promise::Waiting(text) => {
                vec![payload_hash(text, None).to_string()]
            }
            Promise::Heard(_) => vec![r#""step":"announce""#.into(), OK.into()],
        };
        let is_logged = log.lines().any(|line| traces.iter().all(|trace| line.contains(trace)));
        ensure!(is_logged, "lost from the log: {promise:?}");
        match promise {
            Promise::Delivered(request) => {
                ensure!(deliver(&home, *request.clone()).is_err(), "delivered twice: {request:?}");
            }
            Promise::Token(token) => {
                ensure!(!home.record(&Record::from_token(token)?)?, "recorded twice: {token}");
            }
            Promise::Revoked(key) => {
                let state = home.keys()?.into_iter().find(|info| info.public_key == *key);
                ensure!(state.is_some_and(|info| info.state == KeyState::Revoked), "{key} is back");
            }
            _ => {}
        }
    }
    announces_arrive_once(site, &home, promises)?;
    runs_nothing_again(&home, promises)?;

    let (ann, bob) = (home.agent("ann")?, home.agent("bob")?);
    drop(bob.ack(&ann.request("bob", "task")?, "task")?);
    for key in home.keys()?.iter().filter(|key| key.state == KeyState::Active) {
        ensure!(key.local || home.local_owner()?.is_none(), "{} has lost its key", key.agent_id);
    }
    if home.local_owner()?.is_some() {
        home.rotate_key(&id("ann"), None)?;
    }
    deliver(&home, ann.sign("bob", "hello")?)?;
    verifies(&home)
}

/// One that may have reached its parent is not sent again, and then the log says so.
fn announces_arrive_once(site: &Site, home: &Home, promises: &[Promise]) -> Outcome {
    for promise in promises {
        let Promise::Waiting(text) = promise else { continue };
        let (gateway, later) = (Gateway::start(home)?, Promises::default());
        let _bob = later.serve(home, gateway.clone())?;
        later.hear(home, &gateway)?;
        gateway.stop(Duration::ZERO);
        let is_heard =
            |promise: &&Promise| matches!(promise, Promise::Heard(heard) if heard == text);
        let times = promises.iter().chain(&later.so_far()).filter(is_heard).count();
        let is_dropped = text_of_logs(&site.path("chain")).contains("an announce was dropped");
        ensure!(times == 1 || times == 0 && is_dropped, "announced {times} times: {text}");
    }
    Ok(())
}

fn runs_nothing_again(home: &Home, promises: &[Promise]) -> Outcome {
    let mut texts = Vec::new();
    for promise in promises {
        if let Promise::Ran(text) = promise {
            ensure!(!texts.contains(&text), "run twice: {text}");
            texts.push(text);
        }
    }
    if !texts.is_empty() {
        let (gateway, again) = (Gateway::start(home)?, Promises::default());
        let _serving = again.serve(home, gateway.clone())?;
        let ann = Client::new(home.agent("ann")?, gateway);
        for text in texts {
            let answer = again.send(&ann, text)?;
            let is_run = |promise: &Promise| matches!(promise, Promise::Ran(ran) if ran == text);
            ensure!(!again.so_far().iter().any(is_run), "run twice: {text}, {answer:?}");
        }
    }
    Ok(())
}

fn verifies(home: &Home) -> Outcome {
    let report = home.verify()?;
    let failure = report.findings().find(|finding| finding.severity == Severity::Fail);
    ensure!(failure.is_none(), "the log does not verify: {failure:?}");
    Ok(())
}

/// The log, and any that `recover` has set aside.
fn text_of_logs(folder: &Path) -> String {
    let text = |path: std::path::PathBuf| match path.extension() {
        _ if path.is_dir() => text_of_logs(&path),
        Some(kind) if kind == "jsonl" => String::from_utf8_lossy(&fs::read(path).unwrap()).into(),
        _ => String::new(),
    };
    folder.read_dir().into_iter().flatten().map(|entry| text(entry.unwrap().path())).collect()
}
