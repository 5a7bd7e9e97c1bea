//! The rules on texts and names, and the boundary.

use handseal::{AgentId, Error};
use handseal_payload::{Fault, Field, Provenance, Trust};
use pyo3::prelude::*;

use crate::{call::call, home::Home};

/// The rules and the boundary for one text in chunks, whose signer is proven.
#[pyclass(module = "handseal._native")]
pub(crate) struct Enclosure(handseal_payload::Enclosure);

#[pymethods]
impl Enclosure {
    #[new]
    fn new(py: Python<'_>, home: &Home, signer: &str) -> PyResult<Self> {
        home.with(py, |home| Ok(Self(home.enclosure(signer)?)))
    }

    fn push(&mut self, py: Python<'_>, parts: Vec<String>, last: bool) -> PyResult<Vec<String>> {
        call(py, move || {
            let parts = Vec::from_iter(parts.iter().map(String::as_str));
            Ok(self.0.push_parts(&parts, last).map_err(Error::from)?)
        })
    }

    fn held(&self) -> &str {
        self.0.held()
    }
}

/// The provenance note for a text whose sender nothing proves.
#[pyfunction]
pub(crate) fn unverified_note() -> String {
    Provenance { sender: None, session: None, trust: Trust::Unverified, flags: &[] }.note(true)
}

#[pyfunction]
pub(crate) fn clean_chunk(py: Python<'_>, chunk: &str) -> (String, String) {
    let (cleaned, unfinished) = py.detach(|| handseal_payload::clean_chunk(chunk));
    (cleaned.into_owned(), unfinished.into())
}

#[pyfunction]
pub(crate) fn clean(py: Python<'_>, text: &str) -> String {
    py.detach(|| handseal::clean(text).into_owned())
}

#[pyfunction]
pub(crate) fn agent_id(py: Python<'_>, display_name: &str) -> PyResult<String> {
    call(py, || Ok(AgentId::from_display_name(display_name)?.to_string()))
}

/// Fails if the text has a chat template's delimiter. It may hold lone surrogates.
#[pyfunction]
pub(crate) fn check_role_tokens(py: Python<'_>, text: &[u8]) -> PyResult<()> {
    call(py, || {
        let text = String::from_utf8_lossy(text);
        let faults = handseal_payload::validate_fields(&[(Field::Other("the text"), &text)]);
        let token = faults.into_iter().find(|fault| matches!(fault, Fault::RoleToken { .. }));
        token.map_or(Ok(()), |fault| Err(Error::from(fault).into()))
    })
}
