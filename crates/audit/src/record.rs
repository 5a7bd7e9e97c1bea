//! The format of a log's lines: writing an event, and reading it back.

use std::{borrow::Cow, fmt};

use handseal_core::{Digest, Timestamp, text};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::key::split_mac;

/// The longest line, without its line feed.
pub const MAX_RECORD_BYTES: usize = 1 << 20;

/// The version that is written. Its members are those of version 1; it says that the log's writer
/// signs its proofs, so that a proof with such a line cannot pass for an unsigned one.
pub(crate) const VERSION: u32 = 2;

/// Something to be logged.
#[derive(Debug, Serialize)]
pub struct Event<'a, Detail> {
    /// What happened, such as `agent.message.verify`.
    pub action: &'a str,
    /// How it ended.
    pub outcome: Outcome,
    /// The sender or author.
    pub identity: Option<&'a str>,
    /// The recipient.
    pub scope: Option<&'a str>,
    /// Whatever else belongs to this action.
    pub detail: &'a Detail,
    /// For an application's event: its session, and its number there.
    #[serde(flatten)]
    pub session: Option<InSession<'a>>,
    /// For an application's event: the [signature](crate::records::event) of `identity`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signed: Option<&'a RawValue>,
}

impl<'a, Detail> Event<'a, Detail> {
    /// An event that ended well and names nobody.
    pub fn new(action: &'a str, detail: &'a Detail) -> Self {
        Self {
            action,
            outcome: Outcome::Ok,
            identity: None,
            scope: None,
            detail,
            session: None,
            signed: None,
        }
    }
}

/// An event's place in a session.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct InSession<'a> {
    /// The session.
    pub session_id: &'a str,
    /// The event's number, from 0.
    pub session_seq: u64,
}

/// How an event ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// Nothing was wrong.
    Ok,
    /// Something was wrong, and it went ahead.
    Flagged,
    /// It was refused.
    Denied,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ok => "ok",
            Self::Flagged => "flagged",
            Self::Denied => "denied",
        })
    }
}

/// One line of a log, read but not authenticated.
#[derive(Debug, Deserialize)]
#[non_exhaustive]
pub struct Record<'a> {
    /// The version of its format: 1 or 2.
    #[serde(rename = "v")]
    pub version: u32,
    /// Its place in the log, from 0.
    pub seq: u64,
    /// When it was written, by the writer's clock.
    pub time: Timestamp,
    /// The leaf hash of the line before; zeros in the first record.
    pub prev: Digest,
    /// See [`Event::action`].
    #[serde(borrow)]
    pub action: Cow<'a, str>,
    /// See [`Event::outcome`].
    pub outcome: Outcome,
    /// See [`Event::identity`].
    pub identity: Option<String>,
    /// See [`Event::scope`].
    pub scope: Option<String>,
    /// See [`Event::detail`].
    #[serde(borrow)]
    pub detail: &'a RawValue,
    /// See [`InSession::session_id`].
    pub session_id: Option<String>,
    /// See [`InSession::session_seq`].
    pub session_seq: Option<u64>,
    /// See [`Event::signed`].
    #[serde(borrow)]
    pub signed: Option<&'a RawValue>,
}

impl<'a> Record<'a> {
    /// Reads a line, given without its line feed.
    pub fn parse(line: &'a [u8]) -> Result<Self, Malformed> {
        if line.len() > MAX_RECORD_BYTES {
            return Err(Malformed::TooLarge);
        } else if line.trim_ascii().is_empty() {
            return Err(Malformed::Blank);
        } else if matches!(
            line,
            [.., b'\r'] | [0xEF, 0xBB, 0xBF, ..] | [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]
        ) {
            return Err(Malformed::Converted);
        }
        let record: Self = serde_json::from_slice(line).map_err(Malformed::from)?;
        if !(1..=VERSION).contains(&record.version) {
            return Err(Malformed::Version(record.version));
        }
        split_mac(line)
            .map(|_| record)
            .ok_or_else(|| Malformed::Shape("it does not end with its mac".into()))
    }

    /// Reads `detail` as the type that belongs to the record's action.
    pub fn detail<T: Deserialize<'a>>(&self) -> Result<T, Malformed> {
        Ok(serde_json::from_str(self.detail.get())?)
    }
}

/// Why a line is not a record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Malformed {
    /// It is too long.
    #[error("the line is over the limit of 1 MiB")]
    TooLarge,
    /// It is empty.
    #[error("the line is blank, so the file was probably edited: copy the log byte for byte")]
    Blank,
    /// An editor or a transfer changed its bytes.
    #[error(
        "the line has a CRLF ending or a byte order mark, so the file was saved again as text, perhaps as UTF-16: copy the log byte for byte"
    )]
    Converted,
    /// It is of a later format.
    #[error("the record has version {0}, and this handseal reads versions 1 and 2")]
    Version(u32),
    /// It is not JSON with a record's members.
    #[error("the line is not a record: {0}")]
    Shape(String),
}

impl From<serde_json::Error> for Malformed {
    fn from(error: serde_json::Error) -> Self {
        Self::Shape(text::clip(&error.to_string(), 200))
    }
}
