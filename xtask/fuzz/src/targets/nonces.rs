//! The nonce file.

use handseal_replay::{Guard, NonceEntry};

use crate::{Harness, fixtures::NOW};

pub(super) fn harness() -> Harness {
    Box::new(|bytes| {
        let mut guard = Guard::default();
        let lines = bytes.split(|byte| *byte == b'\n');
        let entries = Vec::from_iter(lines.filter_map(NonceEntry::parse));
        entries.iter().for_each(|entry| guard.load(entry, NOW));
        for entry in entries.iter().cloned().chain(guard.lines(NOW)) {
            let mut line = Vec::new();
            entry.write(&mut line);
            assert_eq!(NonceEntry::parse(&line), Some(entry));
        }
        !entries.is_empty()
    })
}
