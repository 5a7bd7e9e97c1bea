//! One row of the `events` table, with the columns that repeat parts of its record.

use std::ops::Range;

use rusqlite::types::ValueRef;

/// What a column repeats from the record.
#[derive(Clone, Copy)]
pub(crate) enum CopyOf {
    /// The string member of the same name.
    Text,
    /// The integer member of the same name.
    Integer,
    /// This string member of `identity`.
    Identity(&'static str),
}

/// The columns that repeat a member, the chain hash first.
pub(crate) const COPIES: [(&str, CopyOf); 21] = [
    ("chain_hash", CopyOf::Text),
    ("run_id", CopyOf::Text),
    ("trace_id", CopyOf::Text),
    ("timestamp", CopyOf::Text),
    ("type", CopyOf::Text),
    ("framework", CopyOf::Text),
    ("agent", CopyOf::Text),
    ("model", CopyOf::Text),
    ("status", CopyOf::Text),
    ("interaction_id", CopyOf::Text),
    ("counterparty_id", CopyOf::Text),
    ("payload_hash", CopyOf::Text),
    ("nonce", CopyOf::Text),
    ("signature", CopyOf::Text),
    ("signature_alg", CopyOf::Text),
    ("public_key", CopyOf::Text),
    ("session_seq", CopyOf::Integer),
    ("prev_session_seq", CopyOf::Integer),
    ("agent_identity", CopyOf::Identity("agent_name")),
    ("owner", CopyOf::Identity("owner")),
    ("fingerprint", CopyOf::Identity("fingerprint")),
];

/// One row, with all its text in one buffer.
pub(crate) struct Row {
    bytes: Vec<u8>,
    data_len: usize,
    /// In the order of [`COPIES`]. `None` where the table lacks the column.
    copies: [Option<Cell>; COPIES.len()],
}

#[derive(Clone)]
pub(crate) enum Cell {
    Null,
    Integer(i64),
    Text(Range<usize>),
    Other,
}

impl Row {
    /// Reads the copies and then `data`.
    pub(super) fn read(row: &rusqlite::Row<'_>, has_copy: &[bool]) -> rusqlite::Result<Self> {
        let data = row.get_ref(COPIES.len())?.as_bytes().unwrap_or_default();
        let mut bytes = Vec::with_capacity(data.len() + data.len().min(1024));
        bytes.extend(data);
        let mut copies = [const { None }; COPIES.len()];
        for (index, copy) in copies.iter_mut().enumerate().filter(|(index, _)| has_copy[*index]) {
            *copy = Some(match row.get_ref(index)? {
                ValueRef::Null => Cell::Null,
                ValueRef::Integer(number) => Cell::Integer(number),
                ValueRef::Text(text) => {
                    bytes.extend(text);
                    Cell::Text(bytes.len() - text.len()..bytes.len())
                }
                ValueRef::Real(_) | ValueRef::Blob(_) => Cell::Other,
            });
        }
        Ok(Self { bytes, data_len: data.len(), copies })
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn data(&self) -> &[u8] {
        &self.bytes[..self.data_len]
    }

    /// The chain hash, if the column holds 64 lowercase hex digits.
    pub(crate) fn chain_hash(&self) -> Option<[u8; 32]> {
        let text = self.text(self.copies[0].as_ref()?)?;
        base16ct::lower::decode(text, &mut [0; 32]).ok()?.try_into().ok()
    }

    pub(crate) fn copies(&self) -> impl Iterator<Item = (&'static str, CopyOf, &Cell)> {
        let all = COPIES.iter().zip(&self.copies);
        all.filter_map(|(&(column, of), cell)| Some((column, of, cell.as_ref()?)))
    }

    pub(crate) fn text(&self, cell: &Cell) -> Option<&[u8]> {
        match cell {
            Cell::Text(range) => self.bytes.get(range.clone()),
            _ => None,
        }
    }
}
