//! Stands between a client and an honest gateway, and so plays a dishonest one.

use std::{
    io,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use handseal::flow::{Sink, Transport};
use serde_json::{Value, json};

use super::{expect::PATIENCE, wire::Route};

type Edit = Box<dyn FnMut(&mut Value) + Send>;

#[derive(Clone)]
pub(crate) struct Relay(Route, Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    edit: Option<Edit>,
    /// The newest connection's way to the client.
    inbox: Option<Box<dyn Sink>>,
    down: Vec<Value>,
    up: Vec<Value>,
}

impl Relay {
    pub(super) fn new(route: Route) -> Self {
        Self(route, Arc::default())
    }

    /// From now on, `edit` gets each frame for the client. One that it makes null is held back.
    fn edit(&self, edit: impl FnMut(&mut Value) + Send + 'static) {
        self.1.lock().unwrap().edit = Some(Box::new(edit));
    }

    /// Puts this in the place of each answer that has the status `ok`.
    pub(crate) fn reply_with(&self, answer: Value) {
        self.edit(move |frame| {
            if frame["payload"]["status"] == "ok" {
                frame["payload"] = answer.clone();
            }
        });
    }

    /// Holds back the events of this name.
    pub(crate) fn hold(&self, event: &'static str) {
        self.edit(move |frame| drop((frame["event"] == event).then(|| frame.take())));
    }

    /// The payload of the next frame from the gateway that is `wanted`, as the gateway sent it.
    #[track_caller]
    pub(crate) fn overhear(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        self.take(|state| &mut state.down, wanted)["payload"].take()
    }

    /// The parameters of the client's next call of this method.
    #[track_caller]
    pub(crate) fn sent(&self, method: &str) -> Value {
        self.take(|state| &mut state.up, |call| call["method"] == method)["params"].take()
    }

    pub(crate) fn deliver(&self, event: &str, payload: &Value) {
        let frame = json!({ "type": "event", "event": event, "payload": payload });
        self.1.lock().unwrap().inbox.as_ref().unwrap().send(frame.to_string());
    }

    /// Gives the client an event, and returns the parameters of the call by which it ends that.
    #[track_caller]
    pub(crate) fn offer(&self, event: &str, mut payload: Value) -> Value {
        let id = self.1.lock().unwrap().up.len() + 1;
        payload["id"] = id.into();
        self.deliver(event, &payload);
        let ends = |call: &Value| call["params"]["id"] == id && call["method"] != "run.start";
        self.take(|state| &mut state.up, ends)["params"].take()
    }

    #[track_caller]
    fn take(
        &self,
        side: fn(&mut State) -> &mut Vec<Value>,
        wanted: impl Fn(&Value) -> bool,
    ) -> Value {
        let began = Instant::now();
        loop {
            if let Some(frame) = side(&mut self.1.lock().unwrap()).iter_mut().find(|it| wanted(it))
            {
                return frame.take();
            }
            assert!(began.elapsed() < PATIENCE, "no such frame came");
            thread::park_timeout(Duration::from_millis(1));
        }
    }
}

impl Transport for Relay {
    fn host(&self) -> &str {
        self.0.host()
    }

    fn open(&self, inbox: Box<dyn Sink>) -> io::Result<Box<dyn Sink>> {
        self.1.lock().unwrap().inbox = Some(inbox);
        Ok(Box::new(Up(self.0.open(Box::new(Down(self.clone())))?, self.clone())))
    }
}

struct Down(Relay);

impl Sink for Down {
    fn send(&self, text: String) {
        let State { edit, inbox, down, .. } = &mut *self.0.1.lock().unwrap();
        let original: Value = text.parse().unwrap();
        let mut frame = original.clone();
        edit.iter_mut().for_each(|edit| edit(&mut frame));
        // Unchanged text, where possible, since parsing it reorders its members.
        let text = if frame == original { text } else { frame.to_string() };
        inbox.iter().filter(|_| !frame.is_null()).for_each(|inbox| inbox.send(text.clone()));
        down.push(original);
    }
}

struct Up(Box<dyn Sink>, Relay);

impl Sink for Up {
    fn send(&self, frame: String) {
        self.1.1.lock().unwrap().up.push(frame.parse().unwrap());
        self.0.send(frame);
    }
}
