//! Why a call or its result was held back, in words for the model.

use handseal::{Code, Error, handoff::ToolName};
use serde_json::{Value, json};

use crate::{json::raw, meta, response::Response};

const NOT_ALLOWED: &str = "not-allowed";

pub(crate) struct Refusal {
    code: String,
    /// For the model. It has no path, and no advice on how to change the rules.
    reason: String,
    /// For whoever runs the proxy.
    pub(crate) cause: String,
}

impl Refusal {
    pub(crate) fn new(code: &str, reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self { code: code.into(), cause: reason.clone(), reason }
    }

    /// The tool error for a call that the server never saw.
    pub(crate) fn of_call(&self, tool: &ToolName) -> Response {
        let mut result = self.tool_error(&format!("handseal refused the call of \"{tool}\""));
        result[meta::META] = json!({ meta::REFUSED: self.code });
        Response::Result(raw(&result))
    }

    /// The one for a call that it may have seen.
    pub(crate) fn of_result(&self, tool: &ToolName) -> Response {
        let what = format!("handseal has no result for the call of \"{tool}\", which may have run");
        Response::Result(raw(&self.tool_error(&what)))
    }

    fn tool_error(&self, what: &str) -> Value {
        let Self { code, reason, cause } = self;
        tracing::warn!("{what} ({code}): {cause}");
        json!({
            "resultType": "complete",
            "content": [{ "type": "text", "text": format!("{what} ({code}): {reason}.") }],
            "isError": true,
        })
    }
}

impl<E: Into<Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        let error = error.into();
        let (code, cause) = (error.code(), error.to_string());
        let reason = match code {
            Code::Refused(NOT_ALLOWED) => "no access rule lets this agent call that tool",
            Code::Refused(_) | Code::Malformed => &cause,
            Code::Unavailable | Code::Setup => {
                "it could not be signed and logged. The proxy's standard error has the cause"
            }
        };
        Self { code: code.to_string(), reason: reason.into(), cause }
    }
}
