//! One line of JSON-RPC, read so that the other end cannot read it otherwise.

use serde::Serialize;
use serde_json::{error::Category, value::RawValue};

use crate::json::{self, Members};

pub(crate) const PARSE_ERROR: i32 = -32700;
pub(crate) const INVALID_REQUEST: i32 = -32600;
pub(crate) const METHOD_NOT_FOUND: i32 = -32601;
pub(crate) const INVALID_PARAMS: i32 = -32602;
pub(crate) const INTERNAL_ERROR: i32 = -32603;

const MEMBERS: [&str; 5] = ["id", "method", "params", "result", "error"];
/// An id is held until its response comes.
const MAX_ID_BYTES: usize = 256;

/// The lines to send, each with its line feed. Either may be empty.
#[derive(Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Output {
    /// For the client.
    pub to_client: Vec<u8>,
    /// For the server.
    pub to_server: Vec<u8>,
}

pub(crate) type Parsed<'a> = Result<Message<'a>, Invalid>;

/// A request, a notification or a response.
pub(crate) struct Message<'a> {
    pub(crate) members: Members<'a>,
    /// `None` also for `null`.
    pub(crate) id: Option<Id>,
    pub(crate) method: Option<String>,
}

/// A request's id.
#[derive(Clone)]
pub(crate) struct Id {
    /// The same for each spelling, since the other end writes it anew.
    pub(crate) key: String,
    written: Box<RawValue>,
}

/// Why a line goes no further.
#[derive(Clone)]
pub(crate) struct Invalid {
    pub(crate) id: Option<Id>,
    pub(crate) code: i32,
    pub(crate) cause: String,
}

impl<'a> Message<'a> {
    pub(crate) fn parse(line: &'a [u8]) -> Parsed<'a> {
        let members: Members<'a> = serde_json::from_slice(line).map_err(|error| {
            let (code, cause) = match error.classify() {
                Category::Data => {
                    (INVALID_REQUEST, "a message is one object, and never a batch".into())
                }
                _ => (PARSE_ERROR, format!("the line is not JSON: {error}")),
            };
            Invalid { id: None, code, cause }
        })?;
        let id = members.get("id").and_then(Id::of);
        let message = Self { method: members.read("method"), members, id };
        match message.check(line) {
            Ok(()) => Ok(message),
            Err(cause) => {
                // A response has an id that the other side chose.
                let id = message.id.filter(|_| message.members.get("method").is_some());
                Err(Invalid { id, code: INVALID_REQUEST, cause })
            }
        }
    }

    /// The member, unless it is `null`, which some libraries write for one that is absent.
    pub(crate) fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.members.get(name).filter(|value| value.get() != "null")
    }

    /// Its `params`, or none if they are not an object.
    pub(crate) fn params(&self) -> Members<'a> {
        self.members.read("params").unwrap_or_default()
    }

    /// The request that a `notifications/cancelled` names.
    pub(crate) fn cancelled(&self) -> Option<Id> {
        self.params().get("requestId").and_then(Id::of)
    }

    /// The line with another value for one member.
    pub(crate) fn with(&self, name: &str, value: &RawValue) -> Vec<u8> {
        line(&self.members.clone().with(name, value))
    }

    fn check(&self, line: &[u8]) -> Result<(), String> {
        self.members.check_names(&MEMBERS)?;
        let has = |name| self.get(name).is_some();
        // It is white space to JSON, but Python ends a line there, and would find a message inside.
        if line.trim_ascii_end().contains(&b'\r') {
            Err("the line has a carriage return in it".into())
        } else if has("id") && self.id.is_none() {
            Err(format!("an id is a string or a number, of {MAX_ID_BYTES} bytes at most"))
        } else if has("method") && self.method.is_none() {
            Err("a method is a string".into())
        } else if ["method", "result", "error"].into_iter().filter(|name| has(name)).count() > 1 {
            Err("a message has only one of a method, a result and an error".into())
        } else {
            Ok(())
        }
    }
}

impl Id {
    /// That of a response, which need be JSON only up to there.
    pub(crate) fn of_response(line: &[u8]) -> Option<Self> {
        let members = Members::at_start_of(line);
        Self::of(members.get("id").filter(|_| members.get("method").is_none())?)
    }

    pub(crate) fn of(written: &RawValue) -> Option<Self> {
        let text = written.get();
        if text.len() > MAX_ID_BYTES || !text.starts_with(|c| matches!(c, '"' | '-' | '0'..='9')) {
            return None;
        }
        Some(Self { key: json::canonical(written).ok()?, written: written.to_owned() })
    }
}

impl Serialize for Id {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.written.serialize(to)
    }
}

impl Output {
    pub(crate) fn to_client(line: Vec<u8>) -> Self {
        Self { to_client: line, ..Self::default() }
    }
}

/// The line with its line feed, which the last of a stream may lack.
pub(crate) fn whole(line: &[u8]) -> Vec<u8> {
    [line.strip_suffix(b"\n").unwrap_or(line), b"\n"].concat()
}

pub(crate) fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("every key is a string");
    line.push(b'\n');
    line
}
