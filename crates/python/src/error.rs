//! Which exception an error becomes.

use handseal::Code;
use pyo3::{PyErr, import_exception};

import_exception!(handseal._errors, Refused);
import_exception!(handseal._errors, HomeError);
import_exception!(handseal._errors, StoreError);

pub(crate) fn exception(cause: &anyhow::Error) -> PyErr {
    let message = format!("{cause:#}");
    match handseal_bindings::code(cause) {
        Code::Unavailable => StoreError::new_err(message),
        Code::Setup => HomeError::new_err(message),
        code => Refused::new_err((message, code.as_str())),
    }
}
