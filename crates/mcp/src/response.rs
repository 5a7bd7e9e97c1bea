//! The response to a call, and the bytes that are signed for it.

use handseal::handoff::{Record, Status};
use serde_json::{json, value::RawValue};

use crate::{
    json::{Members, Repeated, canonical, raw},
    message::{self, Id, Message},
    meta::{self, META},
};

/// The error that is signed for a call whose connection ends.
const CLOSED: &str = r#"{"code":-32000,"message":"handseal: the connection closed"}"#;

pub(crate) enum Response {
    /// An object.
    Result(Box<RawValue>),
    Error(Box<RawValue>),
}

impl Response {
    /// `None` if it has neither an error nor an object as its result.
    pub(crate) fn of(message: &Message<'_>) -> Option<Self> {
        let result = message.get("result").filter(|it| Members::of(it).is_some());
        let error = || message.get("error").map(|it| Self::Error(it.to_owned()));
        result.map(|it| Self::Result(it.to_owned())).or_else(error)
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
