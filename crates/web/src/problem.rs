//! Why the page could not do what it was asked.

use std::fmt::Display;

use handseal_core::text::Printable;
use serde::Serialize;

/// The field of the form that takes the evidence.
pub(crate) const EVIDENCE: &str = "evidence";

/// A message, and the id of the field under which it is shown.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Problem {
    field: &'static str,
    message: String,
}

impl Problem {
    pub(crate) fn new(field: &'static str, message: impl Display) -> Self {
        Self { field, message: format!("{}.", Printable(message)) }
    }

    /// Worded as the command words it.
    pub(crate) fn unreadable(name: &str, cause: impl Display) -> Self {
        Self::new(EVIDENCE, format_args!("{name} cannot be read, so nothing was verified: {cause}"))
    }
}
