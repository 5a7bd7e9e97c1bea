//! A use of a nonce, and how a nonce file records it.

use std::{borrow::Cow, fmt, time::Duration};

use handseal_core::{AgentId, Digest, Timestamp};
use serde::{Deserialize, Serialize};

/// Kurahi skips a longer `k`.
const MAX_KEY_CHARS: usize = 256;

/// One use of a nonce, taken from a message whose signature has been verified.
#[derive(Clone, Copy, Debug)]
pub struct Use<'a> {
    /// Nonces are kept per [account](AgentId::account).
    pub sender: &'a AgentId,
    /// Floors are kept per key.
    pub key_id: Digest,
    /// The nonce.
    pub nonce: &'a str,
    /// The message's signed date.
    pub timestamp: Timestamp,
}

/// What became of the first message with a nonce.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FirstCopy {
    /// Its nonce was accepted; no more is known.
    #[default]
    Accepted,
    /// It reached its recipient.
    Delivered,
    /// It verified, but was rejected for another reason.
    Rejected,
}

impl fmt::Display for FirstCopy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Accepted => "accepted",
            Self::Delivered => "delivered",
            Self::Rejected => "rejected",
        })
    }
}

/// One line of a nonce file.
///
/// ```text
/// {"k":"<sender>:<nonce>","e":<expiry>,"v":1,"t":<timestamp>,"keyId":"<hex>","first":"delivered"}
/// {"v":1,"keyId":"<hex>","floor":<timestamp>}
/// {"v":2,"ceiling":<timestamp>}
/// ```
///
/// Kurahi writes and reads only `k` and `e`, and skips a line without them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NonceEntry(pub(crate) Fact);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Fact {
    Used {
        sender: AgentId,
        nonce: String,
        key_id: Digest,
        timestamp: Timestamp,
        expiry: Timestamp,
        first: FirstCopy,
    },
    Inherited {
        sender: AgentId,
        nonce: String,
        expiry: Timestamp,
    },
    Floor {
        key_id: Digest,
        floor: Timestamp,
    },
    Ceiling(Timestamp),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wire<'a> {
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    k: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    e: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    v: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    t: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_id: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    first: Option<FirstCopy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    floor: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ceiling: Option<u64>,
}

impl NonceEntry {
    /// The line for an accepted nonce.
    pub fn used(used: Use<'_>, first: FirstCopy, window: Duration) -> Self {
        let Use { sender, key_id, nonce, timestamp } = used;
        let expiry = timestamp.after(window);
        Self(Fact::Used {
            sender: sender.clone(),
            nonce: nonce.into(),
            key_id,
            timestamp,
            expiry,
            first,
        })
    }

    /// The use and what became of its message, if this is the line of one.
    pub fn as_use(&self) -> Option<(Use<'_>, FirstCopy)> {
        let Fact::Used { ref sender, ref nonce, key_id, timestamp, first, .. } = self.0 else {
            return None;
        };
        Some((Use { sender, key_id, nonce, timestamp }, first))
    }

    /// The date of the message that spent the nonce, if this is such a line.
    pub fn date(&self) -> Option<Timestamp> {
        if let Fact::Used { timestamp, .. } = self.0 { Some(timestamp) } else { None }
    }

    /// Whether Kurahi wrote it, so that no log holds its nonce.
    pub fn is_inherited(&self) -> bool {
        matches!(self.0, Fact::Inherited { .. })
    }

    /// Reads a line. A torn or foreign one is `None`.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let wire: Wire<'_> = serde_json::from_slice(line).ok()?;
        if let (Some(key_id), Some(floor)) = (wire.key_id, wire.floor) {
            return Some(Self(Fact::Floor { key_id, floor: Timestamp(floor) }));
        }
        if let Some(ceiling) = wire.ceiling {
            return Some(Self(Fact::Ceiling(Timestamp(ceiling))));
        }
        let (key, expiry) = (wire.k?, Timestamp(wire.e?));
        let (sender, nonce) = key.split_once(':')?;
        let (sender, nonce) = (AgentId::exact_in_any_org(sender).ok()?, nonce.to_owned());
        match (wire.key_id, wire.t.map(Timestamp)) {
            (Some(key_id), Some(timestamp)) => {
                let first = wire.first.unwrap_or_default();
                Some(Self(Fact::Used { sender, nonce, key_id, timestamp, expiry, first }))
            }
            _ => (key.len() <= MAX_KEY_CHARS).then_some(Self(Fact::Inherited {
                sender,
                nonce,
                expiry,
            })),
        }
    }

    /// Adds the line, with its line feed, to `file`.
    pub fn write(&self, file: &mut Vec<u8>) {
        let nonce_line = |sender: &AgentId, nonce: &str, expiry: &Timestamp| Wire {
            k: Some([sender.as_str(), nonce].join(":").into()),
            e: Some(expiry.0),
            ..Wire::default()
        };
        let wire = match &self.0 {
            Fact::Inherited { sender, nonce, expiry } => nonce_line(sender, nonce, expiry),
            Fact::Used { sender, nonce, key_id, timestamp, expiry, first } => Wire {
                v: Some(1),
                t: Some(timestamp.0),
                key_id: Some(*key_id),
                first: Some(*first),
                ..nonce_line(sender, nonce, expiry)
            },
            Fact::Ceiling(at) => Wire { v: Some(2), ceiling: Some(at.0), ..Wire::default() },
            Fact::Floor { key_id, floor } => {
                Wire { v: Some(1), key_id: Some(*key_id), floor: Some(floor.0), ..Wire::default() }
            }
        };
        serde_json::to_writer(&mut *file, &wire).expect("a line is strings and numbers");
        file.push(b'\n');
    }
}
