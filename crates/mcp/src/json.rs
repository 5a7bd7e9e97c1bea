//! JSON that is taken apart without being respelt, and the bytes by which a value is hashed.

use std::{cell::Cell, collections::HashSet, fmt};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error, MapAccess, Visitor},
};
use serde_json::value::{RawValue, to_raw_value};

/// Each level reads its text once more, so this bounds the work as well as the stack.
const MAX_DEPTH: usize = 64;

/// An object's members in their order, repeats included, with each value as it was written.
#[derive(Clone, Default)]
pub(crate) struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Members<'a> {
    /// `None` for anything but an object.
    pub(crate) fn of(value: &'a RawValue) -> Option<Self> {
        read(value)
    }

    /// Those that come before the first flaw in `text`.
    pub(crate) fn at_start_of(text: &'a [u8]) -> Self {
        let mut members = Self::default();
        let _ = serde_json::Deserializer::from_slice(text).deserialize_map(&mut members);
        members
    }

    /// Of several the last, as in JavaScript and Python.
    pub(crate) fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().rfind(|member| member.0 == name).map(|member| member.1)
    }

    /// The member, if it is there and is a `T`.
    pub(crate) fn read<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        read(self.get(name)?)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|member| member.0.as_str())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn without(mut self, is_unwanted: impl Fn(&str) -> bool) -> Self {
        self.0.retain(|member| !is_unwanted(&member.0));
        self
    }

    pub(crate) fn with(mut self, name: &str, value: &'a RawValue) -> Self {
        match self.0.iter_mut().rfind(|member| member.0 == name) {
            Some(member) => member.1 = value,
            None => self.0.push((name.into(), value)),
        }
        self
    }

    /// Fails if another parser could read other values for the `known` members than this one does.
    pub(crate) fn check_names(&self, known: &[&str]) -> Result<(), String> {
        let mut seen = HashSet::new();
        for name in self.names() {
            if !seen.insert(name) {
                return Err(format!(
                    "the member {:?} is repeated",
                    handseal_core::text::clip(name, 40)
                ));
            } else if let Some(meant) = known.iter().find(|known| resembles(name, known)) {
                return Err(format!("a member could be mistaken for {meant:?}"));
            }
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut members = Self::default();
        from.deserialize_map(&mut members).map(|()| members)
    }
}

impl<'de> Visitor<'de> for &mut Members<'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(member) = map.next_entry::<String, _>()? {
            // serde_json would refuse to write it as an object's first member.
            if member.0.starts_with("$serde_json::") {
                return Err(A::Error::custom("a member has a name that is reserved"));
            }
            self.0.push(member);
        }
        Ok(())
    }
}

impl Serialize for Members<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

/// Whether `text` is not `word`, but a lenient reader could take it for that. Go's ignores letter
/// case, `_` and `-`, and C's end a string at a NUL.
pub(crate) fn resembles(text: &str, word: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        let read = text.chars().take_while(|c| *c != '\0');
        read.filter(|c| c.is_alphanumeric()).flat_map(char::to_uppercase)
    }
    text != word && letters(text).eq(letters(word))
}

fn read<'a, T: Deserialize<'a>>(value: &'a RawValue) -> Option<T> {
    serde_json::from_str(value.get()).ok()
}

pub(crate) fn raw(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("every key is a string, and none is reserved")
}

/// An object, at some depth, has two members of one name.
#[derive(Debug, PartialEq)]
pub struct Repeated;

/// The value's RFC 8785 form or, if that would lose something, the value as it was written.
///
/// RFC 8785 rounds each number to a double, so 2^53 and 2^53 + 1 would share a hash. Either form
/// reads back as the value itself, so no two values have the same bytes.
pub fn canonical(value: &RawValue) -> Result<String, Repeated> {
    let is_exact = &Cell::new(true);
    let canonical = serde_json_canonicalizer::to_string(&Walk { value, depth: 0, is_exact });
    // A walk gives it nothing else to fail on.
    let canonical = canonical.map_err(|_| Repeated)?;
    Ok(if is_exact.get() { canonical } else { value.get().into() })
}

/// Serialises a value from its text, since a parsed number no longer shows what was rounded off.
struct Walk<'a> {
    value: &'a RawValue,
    depth: usize,
    is_exact: &'a Cell<bool>,
}

impl Serialize for Walk<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (value, text) = (self.value, self.value.get());
        let below = |value| Walk { value, depth: self.depth + 1, is_exact: self.is_exact };
        match text.as_bytes().first() {
            _ if self.depth > MAX_DEPTH => {}
            Some(b'{') if let Some(Members(members)) = read(value) => {
                return to.collect_map(members.into_iter().map(|(name, it)| (name, below(it))));
            }
            Some(b'[') if let Some(items) = read::<Vec<&RawValue>>(value) => {
                return to.collect_seq(items.into_iter().map(below));
            }
            // A lone surrogate is in no `String`.
            Some(b'"') if let Some(text) = read::<String>(value) => return to.serialize_str(&text),
            Some(b't' | b'f') => return to.serialize_bool(text == "true"),
            Some(b'n') => return to.serialize_unit(),
            Some(b'-' | b'0'..=b'9') if let Some(number) = exact(text) => {
                return to.serialize_f64(number);
            }
            _ => {}
        }
        self.is_exact.set(false);
        to.serialize_unit()
    }
}

/// The number, if RFC 8785 writes it with the same decimal value.
fn exact(text: &str) -> Option<f64> {
    // Two numbers with the same digits and another exponent never round to one double, but to 0.
    let digits = |number: &str| {
        let mantissa = number.chars().take_while(|c| !matches!(c, 'e' | 'E'));
        String::from_iter(mantissa.filter(char::is_ascii_digit)).trim_matches('0').to_owned()
    };
    let number: f64 = text.parse().ok()?;
    let written = serde_json_canonicalizer::to_string(&number).ok()?;
    (number.is_finite() && digits(&written) == digits(text)).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn form(json: &str) -> Result<String, Repeated> {
        canonical(serde_json::from_str(json).unwrap())
    }

    #[test]
    fn spelling_and_order_make_no_difference() {
        let python = r#"{"\ufb33": [1.0, 1e-07, -0.0, 4.50, 1E30], "\ud83d\ude00": "\u20ac\/\u000a", "a": [true, false, null]}"#;
        let expected =
            "{\"a\":[true,false,null],\"😀\":\"€/\\n\",\"\u{fb33}\":[1,1e-7,0,4.5,1e+30]}";
        assert_eq!(form(python).unwrap(), expected);
    }

    #[test]
    fn what_the_canonical_form_would_lose_is_taken_as_it_was_written() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        for value in [
            "9007199254740993",
            "1152921504606846976",
            "123456789012345678901234567890",
            "0.10000000000000001",
            "1e400",
            "1e-400",
            r#""\ud83d""#,
            r#"{"\ud83d":1}"#,
            &deep,
        ] {
            let json = format!(r#"{{"b": 1.0, "a": {value}}}"#);
            assert!(form(&json).unwrap() == json, "{value:.40}");
        }
        assert_eq!(form("[ 9007199254740992 ]").unwrap(), "[9007199254740992]");
    }

    #[test]
    fn a_repeated_member_is_found_at_any_depth_and_in_any_spelling() {
        assert_eq!(form(r#"[1e400, {"x": {"a": 1, "\u0061": 2}}]"#), Err(Repeated));
    }
}
