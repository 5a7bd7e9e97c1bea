//! The JSON in a row of air-trust's stores.

use handseal_airtrust::{Claim, Document};
use serde_json::{Map, Value};

use crate::{Harness, properties::assert_same_json};

pub(super) fn harness() -> Harness {
    Box::new(|bytes| {
        let Some(record) = Document::parse(bytes) else { return false };
        Claim::of(&record);
        let written = canonical(&record);
        assert!(written.is_ascii());
        assert_eq!(canonical(&Document::parse(&written).unwrap()), written);
        // serde_json reads some numbers that are infinite to Python.
        if !String::from_utf8_lossy(&written).contains("Infinity")
            && let Ok(mut members) = serde_json::from_slice::<Map<String, Value>>(bytes)
        {
            members.remove(UNCOVERED);
            assert_same_json(&serde_json::to_vec(&members).unwrap(), &written);
        }
        true
    })
}

const UNCOVERED: &str = "chain_hash";

fn canonical(record: &Document<'_>) -> Vec<u8> {
    let mut written = Vec::new();
    record.write_without(UNCOVERED, &mut written);
    written
}
