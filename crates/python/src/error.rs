//! Which exception an error becomes.

use handseal::{Error, gateway::Unsendable, handoff};
use pyo3::{PyErr, import_exception};

import_exception!(handseal._errors, Refused);
import_exception!(handseal._errors, HomeError);
import_exception!(handseal._errors, StoreError);

pub(crate) fn exception(cause: &anyhow::Error) -> PyErr {
    let message = format!("{cause:#}");
    let code = match (cause.downcast_ref(), cause.downcast_ref()) {
        (Some(Error::Unsendable(Unsendable::Rejected(reasons))), _) => {
            reasons.first().map(handseal::Reason::code)
        }
        (Some(Error::Store(_)), _) => return StoreError::new_err(message),
        (Some(Error::Handoff(refusal)), _) | (_, Some(refusal)) => handoff_code(refusal),
        (Some(Error::NoHandoff(_)), _) => Some("no-handoff"),
        (Some(Error::NotAllowed(_)), _) => Some("not-allowed"),
        (Some(Error::Revoked(_)), _) => Some("revoked"),
        (Some(Error::Unlisted(_) | Error::Unregistered { .. }), _) => Some("unknown-agent"),
        (Some(Error::AgentId(_) | Error::Event(_) | Error::Unwritable(_)), _) => Some("malformed"),
        _ => None,
    };
    match code {
        Some(code) => Refused::new_err((message, code)),
        None => HomeError::new_err(message),
    }
}

fn handoff_code(refusal: &handoff::Error) -> Option<&'static str> {
    match refusal {
        handoff::Error::Violation(violation) => Some(violation.issue()),
        handoff::Error::Key(fault) => Some(fault.code()),
        handoff::Error::BadSignature => Some("bad-signature"),
        handoff::Error::Malformed(_) => Some("malformed"),
        _ => None,
    }
}
