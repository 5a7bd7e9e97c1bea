//! What a caller was told, and the check that it still holds.

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use handseal::{
    Home, KeyState, PublicKey, Request, Severity,
    flow::{Answer, Client, Gateway, Message, Run, Serving, Transport},
    handoff::Record,
    identity::payload_hash,
};

use super::{Site, id};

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
    Token(String),
    /// This text is in the log.
    Logged(String),
    Revoked(PublicKey),
    /// A gateway gave `bob` this text, which was also its idempotency key.
    Ran(String),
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
            Ok(text.map(|_| "noted".into()))
        })?)
    }

    pub(crate) fn send(home: &Home, way: impl Transport + 'static, text: &str) -> Outcome<Answer> {
        let message = Message {
            idempotency_key: Some(text.into()),
            timeout: Duration::from_secs(20),
            ..Message::new("bob", text)
        };
        Ok(Client::new(home.agent("ann")?, way).send_with(message)?)
    }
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
        let trace = match promise {
            Promise::Delivered(request) => request.envelope()?.claims().nonce.to_string(),
            Promise::Token(token) => serde_json::to_string(&Record::from_token(token)?)?,
            Promise::Logged(text) => text.clone(),
            Promise::Revoked(key) => key.to_string(),
            Promise::Ran(text) => payload_hash(text, None).to_string(),
        };
        ensure!(log.contains(&trace), "lost from the log: {promise:?}");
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
            Promise::Logged(_) | Promise::Ran(_) => {}
        }
    }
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
        for text in texts {
            let answer = Promises::send(home, gateway.clone(), text)?;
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
