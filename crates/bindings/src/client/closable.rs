//! A transport that can be closed for good, under the threads that still wait on it.

use std::{
    io,
    sync::{Arc, Mutex, Weak},
};

use handseal::{
    Code,
    flow::{Error, Sink, Transport},
};
use handseal_core::lock;

type Connection = Mutex<Option<Box<dyn Sink>>>;

#[derive(Clone)]
pub(super) struct Closable {
    inner: Arc<dyn Transport>,
    /// `None` once closed.
    connections: Arc<Mutex<Option<Vec<Weak<Connection>>>>>,
}

impl Closable {
    pub(super) fn new(inner: impl Transport + 'static) -> Self {
        Self { inner: Arc::new(inner), connections: Arc::new(Some(Vec::new()).into()) }
    }

    /// Ends every connection, and opens no more: a send that waits would otherwise be sent again.
    pub(super) fn close(&self) {
        let all = lock(&self.connections).take().unwrap_or_default();
        all.iter().filter_map(Weak::upgrade).for_each(|connection| *lock(&connection) = None);
    }
}

impl Transport for Closable {
    fn host(&self) -> &str {
        self.inner.host()
    }

    fn url(&self) -> Option<&str> {
        self.inner.url()
    }

    fn open(&self, inbox: Box<dyn Sink>) -> io::Result<Box<dyn Sink>> {
        let refusal = || io::Error::other("the client is closed");
        if lock(&self.connections).is_none() {
            return Err(refusal());
        }
        let connection = Arc::new(Mutex::new(Some(self.inner.open(inbox)?)));
        let mut all = lock(&self.connections);
        let all = all.as_mut().ok_or_else(refusal)?;
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&connection));
        Ok(Box::new(Outgoing(connection)))
    }
}

struct Outgoing(Arc<Connection>);

impl Sink for Outgoing {
    fn send(&self, frame: String) {
        if let Some(open) = &*lock(&self.0) {
            open.send(frame);
        }
    }
}

/// The error of a call that a close has ended, or that comes after it.
pub(super) fn closed(message: &str) -> Error {
    Error::Host(Code::Refused("closed"), message.into())
}
