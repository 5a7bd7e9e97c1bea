//! Why a call or its result was held back, in words for the model.

use handseal::{Code, Error, handoff::ToolName};
use serde_json::{Value, json};

use crate::{json::raw, message::INTERNAL_ERROR, meta, response::Response};

const NOT_ALLOWED: &str = "not-allowed";

pub(crate) struct Refusal {
    pub(crate) code: String,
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

    /// For a response with no tokens, in which the server's end may have `claimed` a refusal.
    pub(crate) fn unsigned_response(claimed: Option<String>) -> Self {
        let reason = match claimed {
            Some(code) => format!("the server's end says that it refused the call ({code}), but it has not signed that"),
            None => "the response is not signed, as `handseal mcp --server` would sign it at the server's end".into(),
        };
        Self::new("unsigned", reason)
    }

    /// Whether the same step may be taken later.
    pub(crate) fn is_outage(&self) -> bool {
        self.code == Code::Unavailable.to_string()
    }

    /// The tool error for a call that the server never saw.
    pub(crate) fn of_call(&self, tool: &ToolName) -> Response {
        let mut result = self.tool_error(&format!("handseal refused the call of \"{tool}\""));
        result[meta::META] = json!({ meta::REFUSED: self.code });
        Response::Result(raw(&result))
    }

    /// The one for a call that it may have seen.
    pub(crate) fn of_result(&self, tool: &ToolName) -> Response {
        Response::Result(raw(&self.tool_error(&no_result(tool))))
    }

    /// The same in place of a task's status, which cannot be a tool error.
    pub(crate) fn of_status(&self, tool: &ToolName) -> Response {
        Response::error(INTERNAL_ERROR, &self.told(&no_result(tool)))
    }

    fn tool_error(&self, what: &str) -> Value {
        json!({
            "resultType": "complete",
            "content": [{ "type": "text", "text": self.told(what) }],
            "isError": true,
        })
    }

    /// Warns, and returns the words for the model.
    fn told(&self, what: &str) -> String {
        let Self { code, reason, cause } = self;
        tracing::warn!("{what}: {cause}");
        format!("{what} ({code}): {reason}.")
    }
}

fn no_result(tool: &ToolName) -> String {
    format!("handseal has no result for the call of \"{tool}\", which may have run")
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
