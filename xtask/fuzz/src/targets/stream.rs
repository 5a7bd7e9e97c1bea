//! The stream of JSON values that `check` reads.

use std::io::{self, Read};

use handseal_ledger::json_values::{JsonValues, Value};
use serde_json::{Deserializer, value::RawValue};

use crate::Harness;

pub(super) fn harness() -> Harness {
    Box::new(|bytes| {
        let whole = split(bytes, usize::MAX, usize::MAX);
        assert_eq!(split(bytes, 3, usize::MAX), whole, "it depends on how the bytes arrive");
        let expected = Deserializer::from_slice(bytes).into_iter::<&RawValue>();
        if let Ok(expected) = expected.map(|value| value.map(|it| it.get().into())).collect() {
            assert_eq!(whole, (expected, None));
        }
        // Only the buffer holds a longer value, and here that has too few bytes.
        assert!(split(bytes, 3, 40).0.iter().all(|value| value.len() <= 40));
        whole.1.is_none()
    })
}

/// The values of up to `limit` bytes, and any error, if `step` bytes arrive at a time.
fn split(bytes: &[u8], step: usize, limit: usize) -> (Vec<String>, Option<String>) {
    let (mut stream, mut values) = (JsonValues::new(Trickle { bytes, step }), Vec::new());
    while stream.wait().unwrap() {
        match stream.batch(limit) {
            Ok(batch) => values.extend(batch.into_iter().filter_map(|value| match value {
                Value::Json(json) => Some(json.get().into()),
                Value::TooLarge => None,
            })),
            Err(error) => return (values, Some(error.to_string())),
        }
    }
    (values, None)
}

struct Trickle<'a> {
    bytes: &'a [u8],
    step: usize,
}

impl Read for Trickle<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let most = self.step.min(into.len());
        self.bytes.read(&mut into[..most])
    }
}
