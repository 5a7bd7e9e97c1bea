//! A sender's text, made safe to put inside the boundary.

use std::borrow::Cow;

use crate::name;

/// A message and its context, with every spelling of the boundary's name rewritten.
///
/// Building one does not depend on who sent the text, so it can run beside the signature check.
#[derive(Debug, Clone)]
pub struct Content<'a> {
    message: Cow<'a, str>,
    context: Option<Cow<'a, str>>,
}

impl<'a> Content<'a> {
    /// Rewrites the name wherever it occurs. Text without it is borrowed as it is, and an empty
    /// context counts as none.
    pub fn new(message: &'a str, context: Option<&'a str>) -> Self {
        Self {
            message: name::rewrite(message),
            context: context.filter(|text| !text.is_empty()).map(name::rewrite),
        }
    }

    /// The body in pieces. Line feeds flank the sender's, so no name can form across a join.
    pub(crate) fn body(&self) -> [&str; 4] {
        match &self.context {
            None => ["", "", "", &self.message],
            Some(context) => ["Sender's context:\n", context, "\n\nMessage:\n", &self.message],
        }
    }
}
