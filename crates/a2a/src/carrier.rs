//! The request that a seal's statement is checked as.

use handseal::{Checker, Envelope, Request, Verdict};
use serde::Serialize;
use serde_json::value::RawValue;

pub(crate) struct Carrier {
    pub(crate) request: String,
    /// The call, if it is between organisations and this is a reply to it.
    pub(crate) question: Option<Envelope>,
}

#[derive(Serialize)]
struct Wire<'a> {
    method: &'a str,
    params: Params<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Params<'a> {
    session_key: &'a str,
    message: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent_envelope: Option<&'a RawValue>,
}

impl Carrier {
    pub(crate) fn new(
        session_key: &str,
        message: &str,
        agent_envelope: Option<&RawValue>,
        question: Option<Envelope>,
    ) -> Self {
        let wire =
            Wire { method: "agent", params: Params { session_key, message, agent_envelope } };
        let request = serde_json::to_string(&wire).expect("texts and JSON can be written");
        Self { request, question }
    }

    /// Checks it, and logs the decision.
    pub(crate) fn check(&self, checker: &Checker) -> Verdict {
        match self.question.clone() {
            None => checker.check_json(&self.request),
            Some(question) => Request::from_json(&self.request)
                .map_or_else(Verdict::refused, |it| checker.check_response(it, question)),
        }
    }
}
