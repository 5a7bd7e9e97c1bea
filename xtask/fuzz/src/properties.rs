//! What several targets assert.

use std::{
    collections::BTreeSet,
    fmt::{Debug, Display},
    str::FromStr,
};

use handseal_payload::{Field, validate_fields};
use serde_json::Value;

/// Gives bytes to some parsers, and says whether any accepted them. It panics on a finding.
pub type Harness = Box<dyn FnMut(&[u8]) -> bool>;

/// A harness for parsers that take text.
pub fn on_text(mut read: impl FnMut(&str) -> bool + 'static) -> Harness {
    Box::new(move |bytes| read(&String::from_utf8_lossy(bytes)))
}

/// Asserts that nothing unsigned is accepted: all that `believed` takes from a text, it also takes
/// from one of the `signed` ones.
pub fn only_signed<Facts: IntoIterator<Item = String>>(
    signed: &[&str],
    believed: impl Fn(&str) -> Facts + 'static,
) -> Box<dyn Fn(&str) -> bool> {
    let mut sound = BTreeSet::new();
    for text in signed {
        let facts = Vec::from_iter(believed(text));
        assert!(!facts.is_empty(), "this is signed, and refused: {text}");
        sound.extend(facts);
    }
    Box::new(move |text| {
        let facts = BTreeSet::from_iter(believed(text));
        assert_eq!(facts.difference(&sound).next(), None, "nobody signed this");
        !facts.is_empty()
    })
}

/// Asserts that what `read` takes from `text` is read again from what `write` makes of it.
pub(crate) fn round_trip_by<T: PartialEq + Debug>(
    text: &str,
    read: impl Fn(&str) -> Option<T>,
    write: impl Fn(&T) -> String,
) -> bool {
    read(text).inspect(|value| assert_eq!(read(&write(value)).as_ref(), Some(value))).is_some()
}

/// The same by `FromStr` and `Display`.
pub(crate) fn round_trip<T: FromStr + Display + PartialEq + Debug>(text: &str) -> bool {
    round_trip_by(text, |text| text.parse::<T>().ok(), T::to_string)
}

/// Asserts that a text for a model keeps the rules, and names the boundary only in its markers.
pub(crate) fn assert_enclosed(text: &str) {
    assert_eq!(validate_fields(&[(Field::Message, text)]), [], "{text:?}");
    assert_eq!(text.to_lowercase().matches("external_untrusted_content").count(), 2, "{text:?}");
    assert!(text.ends_with("\n<<<END_EXTERNAL_UNTRUSTED_CONTENT>>>"), "{text:?}");
}

/// Asserts that serde_json reads one value from both, if it can read the first.
pub(crate) fn assert_same_json(given: &[u8], written: &[u8]) {
    if let Ok(given) = serde_json::from_slice(given) {
        let written = serde_json::from_slice(written).unwrap();
        assert!(is_same(&given, &written), "{given} became {written}");
    }
}

fn is_same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        // serde_json can miss a double's last bits.
        (Value::Number(one), Value::Number(other)) => {
            let [one, other] = [one, other].map(|number| number.as_f64().unwrap());
            (one - other).abs() <= one.abs() * 1e-14 + f64::MIN_POSITIVE
        }
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(a, b)| is_same(a, b))
        }
        (Value::Object(one), Value::Object(other)) => {
            let is_kept = |(name, a)| other.get::<String>(name).is_some_and(|b| is_same(a, b));
            one.len() == other.len() && one.iter().all(is_kept)
        }
        _ => one == other,
    }
}
