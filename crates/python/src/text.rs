//! The rules on texts and names.

use std::collections::HashMap;

use handseal::{AgentId, Error};
use handseal_payload::{Fault, Field};
use pyo3::{
    intern,
    prelude::*,
    types::{PyDict, PyList, PyString},
};

use crate::{call::call, snapshot::is_scalar};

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
        let token = role_token(&String::from_utf8_lossy(text));
        token.map_or(Ok(()), |fault| Err(Error::from(fault).into()))
    })
}

/// The texts in a value that have such a delimiter, with or without those in a tool's message.
///
/// `parts` gives a list of what to look at in anything but a plain list or dict.
#[pyfunction]
pub(crate) fn role_token_texts<'py>(
    value: Bound<'py, PyAny>,
    parts: &Bound<'py, PyAny>,
    with_tools: bool,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    // What has been seen is kept alive, or its address could be given to something new.
    let (mut found, mut left, mut seen) = (Vec::new(), vec![value], HashMap::new());
    while let Some(value) = left.pop() {
        if let Ok(text) = value.cast::<PyString>() {
            if role_token(&text.to_string_lossy()).is_some() {
                found.push(value);
            }
        } else if is_scalar(&value) || seen.insert(value.as_ptr(), value.clone()).is_some() {
            // It holds nothing new.
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            left.extend(list);
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            if with_tools || !is_tool_message(dict)? {
                left.extend(dict.iter().flat_map(<[_; 2]>::from));
            }
        } else {
            left.extend(parts.call1((value,))?.cast::<PyList>()?);
        }
    }
    Ok(found)
}

fn is_tool_message(dict: &Bound<'_, PyDict>) -> PyResult<bool> {
    let says_tool = |key| -> PyResult<bool> {
        Ok(dict.get_item(key)?.is_some_and(|it| it.cast::<PyString>().is_ok_and(|it| it == "tool")))
    };
    Ok(says_tool(intern!(dict.py(), "role"))? || says_tool(intern!(dict.py(), "type"))?)
}

fn role_token(text: &str) -> Option<Fault> {
    let faults = handseal_payload::validate_fields(&[(Field::Other("the text"), text)]);
    faults.into_iter().find(|fault| matches!(fault, Fault::RoleToken { .. }))
}
