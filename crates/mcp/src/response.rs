//! The response to a call, and the bytes that are signed for it.

use handseal::handoff::{Record, Status};
use serde_json::{json, value::RawValue};

use crate::{
    json::{Members, Repeated, canonical, raw},
    message::{self, Id},
    meta::{self, META},
};

/// The error that is signed for a call whose connection ends.
const CLOSED: &str = r#"{"code":-32000,"message":"handseal: the connection closed"}"#;

#[derive(Clone)]
pub(crate) enum Response {
    /// An object.
    Result(Box<RawValue>),
    Error(Box<RawValue>),
}

impl Response {
    /// The `result` or else the `error` of a message, or of a task's status.
    pub(crate) fn among(members: &Members<'_>) -> Result<Option<Self>, &'static str> {
        let get = |name| members.get(name).filter(|it| it.get() != "null");
        match get("result") {
            Some(result) if Members::of(result).is_none() => Err("its result is not an object"),
            Some(result) => Ok(Some(Self::Result(result.to_owned()))),
            None => Ok(get("error").map(|error| Self::Error(error.to_owned()))),
        }
    }

    /// The outcome that a task's status has inside it.
    pub(crate) fn inside(&self) -> Result<Option<Self>, &'static str> {
        let status = self.members();
        // Another parser could find another outcome there than was signed.
        let is_plain = status.check_names(&["result", "error"]).is_ok();
        let has = |name| status.get(name).is_some_and(|it| it.get() != "null");
        if !is_plain || has("result") && has("error") {
            return Err("its task has more than one outcome");
        }
        Self::among(&status)
    }

    pub(crate) fn error(code: i32, message: &str) -> Self {
        Self::Error(raw(&json!({ "code": code, "message": message })))
    }

    pub(crate) fn closed() -> Self {
        Self::Error(RawValue::from_string(CLOSED.into()).expect("it is JSON"))
    }

    /// The members of a result.
    pub(crate) fn members(&self) -> Members<'_> {
        match self {
            Self::Result(result) => Members::of(result).unwrap_or_default(),
            Self::Error(_) => Members::default(),
        }
    }

    /// The result without its `_meta`, or `{"error":…}`.
    pub(crate) fn output(&self) -> (String, Status) {
        let (members, has_failed) = match self {
            Self::Result(_) => {
                let members = self.members().without(|name| name == META);
                let is_error = members.read("isError") == Some(true);
                (members, is_error)
            }
            Self::Error(error) => (Members::default().with("error", error), true),
        };
        let output = raw(&members);
        // The tool has run, so it is too late to refuse.
        let output = canonical(&output).unwrap_or_else(|Repeated| output.get().into());
        (output, if has_failed { Status::Failed } else { Status::Done })
    }

    /// The same as it goes from the server's end to the agent's.
    pub(crate) fn wrapped(&self, steps: &[Record]) -> Self {
        Self::Result(match self {
            Self::Result(_) => meta::with_steps(self.members(), steps),
            Self::Error(error) => {
                let empty = raw(&json!({ "content": [], "isError": true }));
                meta::with(Members::of(&empty).unwrap_or_default(), steps, Some(error))
            }
        })
    }

    /// The reverse of that.
    pub(crate) fn unwrapped(&self) -> Self {
        let members = self.members();
        match meta::of(&members).get(meta::ERROR) {
            Some(error) => Self::Error(error.to_owned()),
            None => Self::Result(meta::with_steps(members, &[])),
        }
    }

    pub(crate) fn line(&self, id: Option<&Id>) -> Vec<u8> {
        let (name, value) = match self {
            Self::Result(result) => ("result", result),
            // A client has its own error for that, which it raises when the proxy's output ends.
            Self::Error(error) if error.get() == CLOSED => return Vec::new(),
            Self::Error(error) => ("error", error),
        };
        let (version, id) = (raw(&"2.0"), raw(&id));
        message::line(
            &Members::default().with("jsonrpc", &version).with("id", &id).with(name, value),
        )
    }
}
