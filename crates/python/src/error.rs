//! Which exception an error becomes.

use handseal::{Code, Error};
use pyo3::{PyErr, import_exception};

import_exception!(handseal._errors, Refused);
import_exception!(handseal._errors, HomeError);
import_exception!(handseal._errors, StoreError);

pub(crate) fn exception(cause: &anyhow::Error) -> PyErr {
    let message = format!("{cause:#}");
    match cause.chain().find_map(Error::code_of) {
        Some(Code::Unavailable) => StoreError::new_err(message),
        Some(Code::Setup) | None => HomeError::new_err(message),
        Some(code) => Refused::new_err((message, code.as_str())),
    }
}
