//! Lets a test speak the protocol frame by frame.

use std::{
    cell::RefCell,
    sync::{
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
};

use handseal::{
    Request,
    flow::{Answer, Sink, Transport},
};
use handseal_gateway::flow::protocol::{
    encode,
    handshake::{Challenge, Role},
};
use serde_json::{Value, json};

use super::{expect::PATIENCE, keys::key};

/// A client that keeps none of the rules that the real one keeps.
pub(crate) struct Raw {
    out: Box<dyn Sink>,
    frames: mpsc::Receiver<Value>,
    unread: RefCell<Vec<Value>>,
}

struct Inbox(mpsc::Sender<Value>);

impl Sink for Inbox {
    fn send(&self, frame: String) {
        let _ = self.0.send(serde_json::from_str(&frame).unwrap());
    }
}

impl Raw {
    pub(super) fn connect(transport: &dyn Transport, agent: &str, receive: bool) -> Self {
        let (inbox, frames) = mpsc::channel();
        let out = transport.open(Box::new(Inbox(inbox))).unwrap();
        let raw = Self { out, frames, unread: RefCell::default() };
        let challenge: Challenge = serde_json::from_value(raw.event("connect.challenge")).unwrap();
        let role = Role { agent_id: Some(agent.parse().unwrap()), receive, steer: false };
        raw.out.send(
            challenge.answer(&role, &Default::default(), transport.host(), &key(agent)).unwrap().0,
        );
        assert_eq!(raw.take(|frame| frame["id"] == "connect")["ok"], true);
        raw
    }

    /// The payload of the next event of this name.
    #[track_caller]
    pub(crate) fn event(&self, name: &str) -> Value {
        self.take(|frame| frame["event"] == name)["payload"].take()
    }

    /// The first response to a request.
    #[track_caller]
    pub(crate) fn call(&self, method: &str, params: &Value) -> Value {
        static REQUESTS: AtomicU64 = AtomicU64::new(0);
        let id = REQUESTS.fetch_add(1, Ordering::Relaxed).to_string();
        self.out.send(encode::request(&id, method, params));
        self.take(|frame| frame["id"] == *id)
    }

    /// The first answer to a message. `routing` is added to its parameters.
    #[track_caller]
    pub(crate) fn send(&self, message: &Request, key: &str, routing: &Value) -> Answer {
        let mut whole: Value = serde_json::from_str(&message.to_json()).unwrap();
        let mut params = whole["params"].take();
        params["idempotencyKey"] = key.into();
        params.as_object_mut().unwrap().extend(routing.as_object().unwrap().clone());
        let response = self.call(whole["method"].as_str().unwrap(), &params);
        let answer = response.get("payload").unwrap_or(&response["error"]["details"]);
        serde_json::from_value(answer.clone()).unwrap()
    }

    #[track_caller]
    pub(crate) fn post(&self, message: &Request, key: &str) -> Answer {
        self.send(message, key, &json!({ "timeoutSeconds": 0 }))
    }

    /// Answers a `run` or a `sign` event. Returns whether the gateway took that.
    #[track_caller]
    pub(crate) fn complete(&self, method: &str, event: &Value, request: &Request) -> bool {
        let request: Value = serde_json::from_str(&request.to_json()).unwrap();
        self.call(method, &json!({ "id": event["id"], "request": request }))["ok"] == true
    }

    #[track_caller]
    fn take(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        let mut unread = self.unread.borrow_mut();
        loop {
            match unread.iter().position(&wanted) {
                Some(at) => return unread.remove(at),
                None => unread.push(self.frames.recv_timeout(PATIENCE).unwrap()),
            }
        }
    }
}
