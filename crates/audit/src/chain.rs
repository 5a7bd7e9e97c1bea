//! One record is one line:
//!
//! ```text
//! {"v":2,"seq":0,"time":"…","prev":"<hex>","action":"…","outcome":"ok","identity":"…","scope":"…","detail":{…},"mac":"<hex>"}
//! ```
//!
//! `prev` is the leaf hash of the line before, and `mac` is HMAC-SHA256 of the bytes before
//! `,"mac":"`. Both cover stored bytes, so no JSON is ever canonicalised.

use handseal_core::{Digest, Timestamp};
use handseal_identity::Hasher;
use serde::{Deserialize, Serialize};

use crate::{ChainKey, Event, MAX_RECORD_BYTES, key::MAC_BYTES, record::VERSION};

/// The RFC 6962 leaf hash: SHA-256 of a zero byte and the line without its line feed.
pub fn leaf_hash(line: &[u8]) -> Digest {
    sha256(&[&[0], line])
}

pub(crate) fn sha256(parts: &[&[u8]]) -> Digest {
    let mut hasher = Hasher::default();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finish()
}

/// The end of a chain. The default is that of an empty one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// The number of records, and so the next one's `seq`.
    pub records: u64,
    /// The last line's leaf hash, and so the next one's `prev`.
    pub hash: Digest,
}

impl Head {
    /// Writes the line that follows this head, without a line feed, and moves the head past it.
    pub fn append<Detail: Serialize>(
        &mut self,
        key: &ChainKey,
        time: Timestamp,
        event: &Event<'_, Detail>,
    ) -> Result<Vec<u8>, Unwritable> {
        #[derive(Serialize)]
        struct Unsealed<'a, Detail> {
            v: u32,
            seq: u64,
            time: Timestamp,
            prev: Digest,
            #[serde(flatten)]
            event: &'a Event<'a, Detail>,
        }
        if time > Timestamp::LATEST {
            return Err(Unwritable::Time(time));
        }
        let mut line = Vec::with_capacity(1024);
        let unsealed = Unsealed { v: VERSION, seq: self.records, time, prev: self.hash, event };
        serde_json::to_writer(&mut line, &unsealed)
            .map_err(|error| Unwritable::NotJson(error.to_string()))?;
        line.pop();
        if line.len() + MAC_BYTES > MAX_RECORD_BYTES {
            return Err(Unwritable::TooLarge(line.len() + MAC_BYTES));
        } else if line.contains(&b'\n') {
            return Err(Unwritable::NotJson("raw JSON in it spans several lines".into()));
        }
        key.seal(&mut line);
        *self = Self { records: self.records + 1, hash: leaf_hash(&line) };
        Ok(line)
    }
}

/// An event that cannot be a record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unwritable {
    /// Its line would have this many bytes.
    #[error("the record would be {0} bytes, and the limit is 1 MiB")]
    TooLarge(usize),
    /// Its time cannot be written as a date.
    #[error("the clock says {0}, which no record can hold: correct the clock")]
    Time(Timestamp),
    /// Its detail is not one line of JSON.
    #[error("the detail cannot be written as one line of JSON: {0}")]
    NotJson(String),
}
