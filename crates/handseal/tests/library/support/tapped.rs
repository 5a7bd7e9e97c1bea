//! A gateway that does not keep to the protocol.

use std::{io, sync::Arc};

use handseal::flow::{Gateway, Sink, Transport};
use serde_json::Value;

/// A gateway at a URL, whose frames to the client can be read and changed.
#[derive(Clone)]
pub(crate) struct Tapped(
    pub(crate) Gateway,
    pub(crate) &'static str,
    pub(crate) Arc<dyn Fn(Value) -> Vec<Value> + Send + Sync>,
);

struct Tap(Box<dyn Sink>, Tapped);

impl Transport for Tapped {
    fn host(&self) -> &str {
        self.0.host()
    }

    fn url(&self) -> Option<&str> {
        Some(self.1)
    }

    fn open(&self, inbox: Box<dyn Sink>) -> io::Result<Box<dyn Sink>> {
        self.0.open(Box::new(Tap(inbox, self.clone())))
    }
}

impl Sink for Tap {
    fn send(&self, frame: String) {
        self.1.2(frame.parse().unwrap())
            .into_iter()
            .for_each(|frame| self.0.send(frame.to_string()));
    }
}
