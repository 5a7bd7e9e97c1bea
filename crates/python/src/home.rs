use std::{path::PathBuf, sync::Arc};

use handseal::{AppEvent, Draft, Error, Verdict, gateway::Malformed};
use handseal_cli::Place;
use handseal_payload::{Content, Provenance, Trust};
use pyo3::prelude::*;
use serde_json::{to_string, value::RawValue};

use crate::{call::call, error::Refused, slot::Slot};

#[pyclass(frozen, module = "handseal._native")]
pub(crate) struct Home(Arc<Slot>);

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
    /// Opens a home or, given agents and perhaps an owner, makes one.
    #[new]
    fn new(
        py: Python<'_>,
        places: [Option<PathBuf>; 4],
        init: Option<(Vec<String>, Option<String>)>,
    ) -> PyResult<Self> {
        call(py, || {
            let [home, config, store, secrets] = places;
            let place = Place::settled(home, config, store, secrets)?;
            let home = match init {
                Some((agents, owner)) => {
                    let owner = owner.as_deref().map(handseal_cli::sound_public_key).transpose()?;
                    place.options()?.init(agents, owner)?
                }
                None => place.options()?.open()?,
            };
            Ok(Self(Slot::new(place, home)))
        })
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || {
            self.0.close();
            Ok(())
        })
    }

    /// The agent and the session key that a name means.
    fn session(&self, py: Python<'_>, name: &str) -> PyResult<(String, String)> {
        self.with(py, |home| {
            let session = home.session(name)?;
            Ok((session.agent().to_string(), session.into()))
        })
    }

    fn sign(
        &self,
        py: Python<'_>,
        from: &str,
        to: &str,
        message: &str,
        context: Option<String>,
    ) -> PyResult<String> {
        self.with(py, |home| {
            let draft = Draft::with_context(home.session(to)?, message, context);
            Ok(home.agent(from)?.sign_draft(draft)?.to_json())
        })
    }

    fn sign_sibling(&self, py: Python<'_>, from: &str, to: &str, text: &str) -> PyResult<String> {
        self.with(py, |home| {
            let draft = Draft::sibling(home.session(to)?.agent().clone(), text, Vec::new());
            Ok(home.agent(from)?.sign_draft(draft)?.to_json())
        })
    }

    /// The verdict, and the agent that gets the delivery.
    fn check(&self, py: Python<'_>, request: &[u8]) -> PyResult<(String, Option<String>)> {
        call(py, || {
            let verdict = match str::from_utf8(request) {
                Ok(json) => self.0.checker()?.check_json(json),
                Err(cause) => Verdict::refused(Malformed::from(cause)),
            };
            let recipient = verdict.delivery().map(|to| to.session().agent().to_string());
            Ok((to_string(&verdict)?, recipient))
        })
    }

    /// Applies the text rules and the boundary to the parts of a message whose signer is proven.
    fn enclose(&self, py: Python<'_>, signer: &str, texts: Vec<String>) -> PyResult<Vec<String>> {
        let origin =
            Provenance { sender: Some(signer), session: None, trust: Trust::Verified, flags: &[] };
        let enclosed: Result<_, handseal_payload::Fault> = self.with(py, |home| {
            let limit = home.config().settings.max_payload_bytes;
            let enclose = |text: String| {
                let fault = handseal_payload::validate(&text, None, limit).into_iter().next();
                fault.map_or_else(|| Ok(origin.wrap(&Content::new(&text, None))), Err)
            };
            Ok(texts.into_iter().map(enclose).collect())
        })?;
        enclosed.map_err(|fault| Refused::new_err((fault.to_string(), fault.code())))
    }

    fn append_event(
        &self,
        py: Python<'_>,
        action: &str,
        agent: Option<&str>,
        session: Option<&str>,
        seq: Option<u64>,
        detail: &str,
    ) -> PyResult<u64> {
        self.with(py, |home| {
            let agent = agent.map(str::parse).transpose().map_err(Error::AgentId)?;
            let mut event = AppEvent::new(action);
            (event.agent, event.session, event.seq) = (agent.as_ref(), session, seq);
            Ok(home.append_event(event, &serde_json::from_str::<&RawValue>(detail)?)?)
        })
    }
}
