//! The rules on texts and names.

use handseal::{AgentId, Error};
use handseal_payload::{Fault, Field};
use pyo3::prelude::*;

use crate::call::call;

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
