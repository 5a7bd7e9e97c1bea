//! A client of a gateway. No thread of the library's takes the GIL: Python fetches what happens.

use std::{
    mem, process,
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use handseal::flow::{Bridge, Notice};
use handseal_core::lock;
use pyo3::{exceptions::PyBaseException, prelude::*};

use crate::{
    call::{report_warnings, with_warnings},
    error::exception,
    home::Home,
    keys::Remote,
};

/// How soon a warning of a background thread reaches `logging`.
const WARNING_DELAY: Duration = Duration::from_millis(250);

/// A notice's kind, number, JSON and error.
type Members = (&'static str, u32, Option<String>, Option<Py<PyBaseException>>);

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
        home.with(py, move |home| {
            let (notify, notices) = mpsc::channel();
            let notify = move |notice| drop(notify.send(notice));
            let bridge = Bridge::new(home.agent(session)?, remote.socket(&home)?, notify);
            Ok(Self { bridge, notices: Arc::new(notices.into()), process: process::id() })
        })
    }

    fn start(&self, id: u32, call: &str, scope: Option<&str>) -> PyResult<()> {
        with_warnings(|| self.bridge.start(id, call, scope)).map_err(|it| exception(&it.into()))
    }

    fn finish(&self, run: u32, reply: Option<String>, failure: Option<String>) {
        self.bridge.finish(run, failure.map_or(Ok(reply), Err));
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| self.bridge.close());
    }

    /// Waits for the next notice. It waits outside the fork gate, and holds nothing of a home's.
    fn next(&self, py: Python<'_>) -> PyResult<Members> {
        let error = |cause: handseal::flow::Error| exception(&cause.into()).into_value(py);
        loop {
            let notice = py.detach(|| lock(&self.notices).recv_timeout(WARNING_DELAY));
            // A log handler that raises must not lose the notice.
            report_warnings(py).unwrap_or_else(|error| error.write_unraisable(py, None));
            return Ok(match notice {
                Ok(Notice::Done(id, Ok(json))) => ("done", id, Some(json), None),
                Ok(Notice::Done(id, Err(cause))) => ("done", id, None, Some(error(cause))),
                Ok(Notice::Run(id, json)) => ("run", id, Some(json), None),
                Ok(Notice::Cancelled(id)) => ("cancelled", id, None, None),
                Ok(Notice::Closed(cause)) => ("closed", 0, None, cause.map(error)),
                Err(mpsc::RecvTimeoutError::Disconnected) => ("closed", 0, None, None),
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
