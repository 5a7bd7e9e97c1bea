//! All that can be learned from one row alone, which is the work that the cores share.

use handseal_audit::Phase;
use ring::hmac;

use crate::{
    claim::Claim,
    json::{Document, Node},
    store::{Cell, CopyOf, Row},
};

pub(crate) struct Record {
    /// Whether the row's chain hash is the HMAC of the record.
    pub(crate) chained: bool,
    /// The columns that differ from their members.
    pub(crate) false_copies: Vec<&'static str>,
    pub(crate) session: Option<SessionEvent>,
    pub(crate) handoff: Option<Claim>,
}

pub(crate) struct SessionEvent {
    pub(crate) id: String,
    pub(crate) phase: Phase,
    pub(crate) seq: Option<i128>,
}

/// What a row's HMAC covers before its own text.
#[derive(Clone, Copy)]
pub(crate) enum Previous {
    Genesis,
    /// The hash of the row before, unless that is unreadable.
    Row(Option<[u8; 32]>),
}

impl Record {
    /// Checks a row, unless its `data` is not a JSON object with unique names.
    pub(crate) fn check(row: &Row, previous: Previous, key: &hmac::Key) -> Option<Self> {
        let record = Document::parse(row.data())?;
        let false_copies = row.copies().filter(|&copy| differs(row, copy, &record));
        Some(Self {
            chained: is_chained(row, &record, previous, key),
            false_copies: false_copies.map(|(column, ..)| column).collect(),
            session: SessionEvent::of(&record),
            handoff: Claim::of(&record),
        })
    }
}

fn is_chained(row: &Row, record: &Document<'_>, previous: Previous, key: &hmac::Key) -> bool {
    let mut covered = Vec::with_capacity(row.data().len());
    match previous {
        Previous::Genesis => covered.extend(b"genesis"),
        Previous::Row(Some(hash)) => covered.extend(hash),
        Previous::Row(None) => return false,
    }
    record.write_without("chain_hash", &mut covered);
    row.chain_hash().is_some_and(|hash| hmac::verify(key, &covered, &hash).is_ok())
}

fn differs(row: &Row, (column, of, cell): (&str, CopyOf, &Cell), record: &Document<'_>) -> bool {
    let member = match of {
        CopyOf::Text | CopyOf::Integer => record.member(column),
        CopyOf::Identity(name) => record.member_of(record.member("identity"), name),
    };
    match (member, of) {
        (Node::Null, _) => !matches!(cell, Cell::Null),
        (Node::String(text), CopyOf::Text | CopyOf::Identity(_)) => row.text(cell) != Some(text),
        (Node::Integer(digits), CopyOf::Integer) => {
            !matches!(cell, Cell::Integer(number) if digits.parse() == Ok(*number))
        }
        // SQLite converts a value of another type as it stores it, so only the HMAC guards that
        // member, and the HMAC leaves the chain hash out.
        _ => column == "chain_hash",
    }
}

impl SessionEvent {
    fn of(record: &Document<'_>) -> Option<Self> {
        let id = match record.member("session_id") {
            Node::Null => return None,
            id => record.label(id),
        };
        let phase = match record.member("type").string() {
            Some(b"session_start") => Phase::Start,
            Some(b"session_end") => Phase::End,
            _ => Phase::Middle,
        };
        let seq = match record.member("session_seq") {
            Node::Integer(digits) if digits.starts_with('-') => {
                digits.parse().ok().or(Some(i128::MIN))
            }
            Node::Integer(digits) => digits.parse().ok().or(Some(i128::MAX)),
            _ => None,
        };
        Some(Self { id, phase, seq })
    }
}
