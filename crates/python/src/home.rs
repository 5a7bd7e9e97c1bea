//! A home's messages and events.

use std::{path::PathBuf, sync::Arc};

use handseal::{AppEvent, Error, Location};
use handseal_bindings::{
    agent_id, message,
    slot::{Init, Slot},
};
use handseal_ledger::EventCounter;
use pyo3::{prelude::*, pybacked::PyBackedBytes};
use serde_json::value::RawValue;

use crate::{call::call, signer, verdict::Members};

#[pyclass(frozen, module = "handseal._native")]
pub(crate) struct Home(pub(crate) Arc<Slot>);

impl Home {
    pub(crate) fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(handseal::Home) -> anyhow::Result<T> + Send,
    ) -> PyResult<T> {
        call(py, || work(self.0.home()?))
    }
}

#[pymethods]
impl Home {
    /// Opens a home or, given `init`, makes one.
    #[new]
    fn new(
        py: Python<'_>,
        places: [Option<PathBuf>; 4],
        init: Option<Init>,
        signers: signer::Given,
    ) -> PyResult<Self> {
        call(py, || Ok(Self(Slot::open(location(places)?, init, signer::signers(signers)?)?)))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || {
            self.0.close();
            Ok(())
        })
    }

    /// The id and the session key of the agent that a name means.
    fn agent(&self, py: Python<'_>, name: &str) -> PyResult<(String, String)> {
        self.with(py, |home| {
            let agent = home.agent(name)?;
            Ok((agent.id().to_string(), agent.session().clone().into()))
        })
    }

    /// Fails unless the agent can sign here.
    fn check_signer(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        self.with(py, |home| Ok(home.agent(name)?.public_key().map(drop)?))
    }

    /// Fails unless the rules let one agent hand work to the other.
    fn check_edge(&self, py: Python<'_>, from: &str, to: &str) -> PyResult<()> {
        self.with(py, |home| Ok(home.agent(from)?.may_request(to)?))
    }

    fn sign(
        &self,
        py: Python<'_>,
        from: &str,
        to: &str,
        message: &str,
        context: Option<String>,
    ) -> PyResult<String> {
        self.with(py, |home| message::sign(&home, from, to, message, context))
    }

    fn sign_sibling(&self, py: Python<'_>, from: &str, to: &str, text: &str) -> PyResult<String> {
        self.with(py, |home| message::sign_sibling(&home, from, to, text))
    }

    fn check_all(&self, py: Python<'_>, requests: Vec<PyBackedBytes>) -> PyResult<Vec<Members>> {
        let checked = call(py, || Ok(self.0.checker()?.check_all(&requests)));
        // With the GIL, which they need.
        drop(requests);
        Ok(checked?.into_iter().map(Members).collect())
    }

    fn append_event(
        &self,
        py: Python<'_>,
        action: &str,
        agent: Option<&str>,
        detail: &str,
        flagged: bool,
    ) -> PyResult<u64> {
        self.with(py, |home| {
            let (agent, mut event) = (agent_id(agent)?, AppEvent::new(action));
            (event.agent, event.flagged) = (agent.as_ref(), flagged);
            Ok(home.append_event(event, &serde_json::from_str::<&RawValue>(detail)?)?)
        })
    }

    fn claim(&self, py: Python<'_>, action: &str, contender: &str) -> PyResult<String> {
        self.with(py, |home| Ok(home.claim(action, contender)?))
    }
}

/// It holds no open home, so it lives through a fork.
#[pyclass(frozen, module = "handseal._native")]
pub(crate) struct Session(Arc<Slot>, EventCounter);

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python<'_>, home: &Home, id: &str, agent: Option<&str>) -> PyResult<Self> {
        call(py, || Ok(Self(home.0.clone(), EventCounter::new(id, agent_id(agent)?))))
    }

    fn event(&self, py: Python<'_>, action: &str, detail: &str) -> PyResult<u64> {
        call(py, || {
            self.1.next(action, |event| {
                Ok(self
                    .0
                    .home()?
                    .append_event(event, &serde_json::from_str::<&RawValue>(detail)?)?)
            })
        })
    }

    /// Uses up the number of an event that could not be encoded.
    fn skip(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.1.next("", |_| Ok(())))
    }
}

pub(crate) fn location(
    [home, config, store, secrets]: [Option<PathBuf>; 4],
) -> Result<Location, Error> {
    Location { home, config, store, secrets }.or_environment().absolute()
}
