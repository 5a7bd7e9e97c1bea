//! The A2A rules, for `../handseal/a2a`. A body is the name of its type, and its JSON.

use std::sync::{Arc, Mutex};

use handseal_a2a::{self as a2a, ClientOptions, Error, Hashed, Host, Mode, Next, Start, Wire};
use handseal_bindings::a2a::{Keep, host, mode};
use handseal_core::lock;
use pyo3::{exceptions::PyValueError, prelude::*};

use crate::{call::call, error::exception, home::Home};

type Body = (String, String);

/// A home, the function that keeps what is hashed, and the mode.
#[derive(FromPyObject)]
struct Setup(Py<Home>, Option<Py<PyAny>>, String);

impl Setup {
    fn read(self) -> PyResult<(Arc<dyn Host>, Mode)> {
        let keep = self.1.map(|keep| -> Keep {
            Box::new(move |Hashed { interaction_id, kind, content }| {
                let kept =
                    |py: Python<'_>| keep.call1(py, (interaction_id, kind, content)).map(drop);
                Ok(Python::try_attach(kept).ok_or("Python is shutting down")??)
            })
        });
        Ok((host(&self.0.get().0, keep), mode(&self.2).map_err(PyValueError::new_err)?))
    }
}

#[pyclass(frozen, module = "handseal._native")]
pub(crate) struct A2aClient(a2a::Client);

#[pymethods]
impl A2aClient {
    #[new]
    fn new(
        py: Python<'_>,
        setup: Setup,
        agent: &str,
        to: &str,
        boundary: bool,
        deadline: Option<String>,
    ) -> PyResult<Self> {
        let (host, mode) = setup.read()?;
        let options = ClientOptions { boundary, deadline, mode };
        run(py, || a2a::Client::new(host, agent, to, options)).map(Self)
    }

    fn call(&self) -> A2aClientCall {
        A2aClientCall(self.0.call().into())
    }

    fn notification(&self, py: Python<'_>, event: Body) -> PyResult<Body> {
        run(py, || self.0.notification(wire(event))).map(body)
    }
}

#[pyclass(frozen, module = "handseal._native")]
pub(crate) struct A2aClientCall(Mutex<a2a::ClientCall>);

#[pymethods]
impl A2aClientCall {
    fn sign(
        &self,
        py: Python<'_>,
        request: Body,
        versions: Vec<String>,
    ) -> PyResult<Option<(Body, Option<String>)>> {
        let sent = run(py, move || lock(&self.0).sign(&wire(request), &versions))?;
        Ok(sent.map(|sent| (body(sent.body), sent.header)))
    }

    fn receive(&self, py: Python<'_>, reply: Body, streams: bool) -> PyResult<Body> {
        run(py, || lock(&self.0).receive(wire(reply), streams)).map(body)
    }

    fn receive_at_once(&self, py: Python<'_>, event: Body) -> PyResult<Option<Body>> {
        Ok(run(py, || lock(&self.0).receive_at_once(&wire(event)))?.map(body))
    }
}

#[pyclass(frozen, module = "handseal._native")]
pub(crate) struct A2aServer(a2a::Server);

#[pymethods]
impl A2aServer {
    #[new]
    fn new(py: Python<'_>, setup: Setup, agent: Option<&str>, card: &str) -> PyResult<Self> {
        let (host, mode) = setup.read()?;
        let server = run(py, || match agent {
            Some(agent) => a2a::Server::new(host, agent, mode),
            None => a2a::Server::for_card(host, card, mode),
        });
        server.map(Self)
    }

    fn admit(
        &self,
        py: Python<'_>,
        request: Body,
        header: Option<&str>,
        versions: Vec<String>,
    ) -> PyResult<(Option<A2aServerCall>, Body)> {
        let (call, handled) = run(py, move || self.0.admit(wire(request), header, &versions))?;
        let call = call.map(|call| A2aServerCall {
            caller: (call.caller().into(), call.note().into()),
            task_id: call.task_id().into(),
            opens: call.opens(),
            call: call.into(),
        });
        Ok((call, body(handled)))
    }

    fn finish(&self, py: Python<'_>, task: &str) -> PyResult<()> {
        call(py, || {
            self.0.finish(task);
            Ok(())
        })
    }

    fn notification(&self, py: Python<'_>, task: &str, event: Body) -> PyResult<Body> {
        call(py, || Ok(body(self.0.notification(task, wire(event)))))
    }
}

/// What never changes is outside the lock, for which the event loop must not wait.
#[pyclass(frozen, module = "handseal._native")]
pub(crate) struct A2aServerCall {
    call: Mutex<a2a::ServerCall>,
    #[pyo3(get)]
    caller: (String, String),
    #[pyo3(get)]
    task_id: String,
    #[pyo3(get)]
    opens: bool,
}

#[pymethods]
impl A2aServerCall {
    fn owns_context(&self, py: Python<'_>, id: &str) -> PyResult<bool> {
        run(py, || lock(&self.call).owns_context(id))
    }

    fn start(
        &self,
        py: Python<'_>,
        context: String,
        names_context: bool,
        neighbour: Option<String>,
        stored: Option<String>,
        related: Vec<String>,
    ) -> PyResult<Option<Vec<String>>> {
        let start = Start { context, names_context, neighbour, stored, related };
        run(py, || lock(&self.call).start(&start))
    }

    fn visible(&self, py: Python<'_>, tasks: Vec<String>) -> PyResult<Vec<String>> {
        run(py, move || lock(&self.call).visible(&tasks))
    }

    fn reply(&self, py: Python<'_>, reply: Body) -> PyResult<Body> {
        run(py, || lock(&self.call).reply(wire(reply), None)).map(body)
    }

    /// The events to send, and whether one is held. With no event, the stream is quiet or has `ended`.
    fn stream(
        &self,
        py: Python<'_>,
        event: Option<Body>,
        stored: Option<String>,
        ended: bool,
    ) -> PyResult<(Vec<Body>, bool)> {
        let otherwise = if ended { Next::End } else { Next::Quiet };
        let next = event.map_or(otherwise, |event| Next::Event(wire(event), stored));
        run(py, || {
            let mut call = lock(&self.call);
            Ok((call.stream(next)?.into_iter().map(body).collect(), call.holds()))
        })
    }

    fn stream_at_once(&self, py: Python<'_>, event: Body) -> PyResult<Option<(Vec<Body>, bool)>> {
        run(py, || {
            let mut call = lock(&self.call);
            let ready = call.stream_at_once(&wire(event))?;
            Ok(ready.map(|ready| (ready.into_iter().map(body).collect(), call.holds())))
        })
    }

    fn release(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || {
            lock(&self.call).release();
            Ok(())
        })
    }

    fn fail(&self, py: Python<'_>, failure: &str) -> PyResult<()> {
        call(py, || {
            lock(&self.call).fail(failure);
            Ok(())
        })
    }
}

#[pyfunction]
pub(crate) fn a2a_is_final(state: &str) -> bool {
    a2a::is_final(state)
}

#[pyfunction]
pub(crate) fn a2a_paginate(
    py: Python<'_>,
    tasks: Vec<(String, String)>,
    token: &str,
    size: usize,
) -> PyResult<(Vec<usize>, String)> {
    run(py, move || a2a::paginate(&tasks, token, size)).map(|page| (page.chosen, page.token))
}

/// The extension's URI, the header, the look-ahead in seconds, and the note for an unguarded call.
#[pyfunction]
pub(crate) fn a2a_constants() -> (&'static str, &'static str, f64, String) {
    (a2a::EXTENSION, a2a::HEADER, a2a::LOOKAHEAD.as_secs_f64(), a2a::unverified_note())
}

/// What `keep` raises is passed on as it is.
fn run<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T, Error> + Send) -> PyResult<T> {
    call(py, || Ok(work()))?.map_err(|error| match error {
        Error::Handseal(cause) => exception(&cause.into()),
        Error::Keep(cause) => (cause.downcast::<PyErr>())
            .map_or_else(|other| exception(&anyhow::anyhow!(other)), |raised| *raised),
    })
}

fn wire((kind, json): Body) -> Wire {
    Wire { kind, json }
}

fn body(Wire { kind, json }: Wire) -> Body {
    (kind, json)
}
