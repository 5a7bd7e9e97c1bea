//! A client of a gateway. No thread of the library's takes the GIL: Python fetches what happens.

use std::{
    mem, process,
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use handseal::{Code, flow::Error};
use handseal_bindings::client::{self, Bridge, Call, Notice};
use handseal_core::lock;
use pyo3::{exceptions::PyBaseException, prelude::*};

use crate::{
    call::{call, report_warnings},
    error::exception,
    home::Home,
    keys::Remote,
};

/// How soon a warning of a background thread reaches `logging`.
const WARNING_DELAY: Duration = Duration::from_millis(250);

/// A notice's kind, number, JSON, scope and error.
type Members = (&'static str, u32, Option<String>, Option<Scope>, Option<Py<PyBaseException>>);

#[pyclass(frozen, module = "handseal._native")]
pub(crate) struct Scope(client::Scope);

#[pyclass(frozen, module = "handseal._native")]
pub(crate) struct Client {
    bridge: Bridge,
    notices: Arc<Mutex<mpsc::Receiver<Notice>>>,
    process: u32,
}

#[pymethods]
impl Client {
    #[new]
    fn new(py: Python<'_>, home: &Home, session: &str, remote: Remote) -> PyResult<Self> {
        call(py, move || {
            let (notify, notices) = mpsc::channel();
            let notify = move |notice| drop(notify.send(notice));
            let bridge = Bridge::new(&home.0, session, &remote.get(), notify)?;
            Ok(Self { bridge, notices: Arc::new(notices.into()), process: process::id() })
        })
    }

    fn start(&self, id: u32, call: &str, scope: Option<&Scope>) -> PyResult<()> {
        let call = Call::read(call).map_err(|cause| Error::Host(Code::Malformed, cause.into()));
        let start = || self.bridge.start(id, call?, scope.map(|run| &run.0));
        start().map_err(|cause| exception(&cause))
    }

    fn finish(&self, run: u32, reply: Option<String>, failure: Option<String>) {
        self.bridge.finish(run, failure.map_or(Ok(reply), Err));
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| self.bridge.close());
    }

    /// Waits for the next notice. It waits outside the fork gate, and holds nothing of a home's.
    fn next(&self, py: Python<'_>) -> PyResult<Members> {
        let error = |cause| exception(&cause).into_value(py);
        loop {
            let notice = py.detach(|| lock(&self.notices).recv_timeout(WARNING_DELAY));
            // A log handler that raises must not lose the notice.
            report_warnings(py).unwrap_or_else(|error| error.write_unraisable(py, None));
            return Ok(match notice {
                Ok(Notice::Done(id, Ok(json))) => ("done", id, Some(json), None, None),
                Ok(Notice::Done(id, Err(cause))) => ("done", id, None, None, Some(error(cause))),
                Ok(Notice::Run(id, json, run)) => ("run", id, Some(json), Some(Scope(run)), None),
                Ok(Notice::Cancelled(id)) => ("cancelled", id, None, None, None),
                Ok(Notice::Closed(cause)) => ("closed", 0, None, None, cause.map(error)),
                Err(mpsc::RecvTimeoutError::Disconnected) => ("closed", 0, None, None, None),
                Err(mpsc::RecvTimeoutError::Timeout) => continue,
            });
        }
    }
}

/// The child of a fork leaves its parent's connections alone.
impl Drop for Client {
    fn drop(&mut self) {
        if self.process != process::id() {
            mem::forget((self.bridge.clone(), self.notices.clone()));
        }
    }
}
