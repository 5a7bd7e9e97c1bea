//! Deserialisers that are stricter than serde's defaults, for input that two parsers must read
//! alike.

use std::{fmt, marker::PhantomData, str::FromStr};

use serde::de::{
    self, Deserialize, Deserializer, MapAccess, Visitor, value::MapAccessDeserializer,
};

/// A struct that was written as an object. A derived struct would also take an array.
#[derive(Clone, Debug, Default)]
pub struct Object<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        object(deserializer).map(Self)
    }
}

/// [`Object`] as a function, for `#[serde(deserialize_with)]`.
pub fn object<'de, T: Deserialize<'de>, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    struct OnlyMap<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for OnlyMap<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
            T::deserialize(MapAccessDeserializer::new(map))
        }
    }

    from.deserialize_map(OnlyMap(PhantomData))
}

/// Reads a string and parses it, without copying it.
pub fn parsed<'de, T, D>(from: D) -> Result<T, D::Error>
where
    T: FromStr<Err: fmt::Display>,
    D: Deserializer<'de>,
{
    struct Parse<T>(PhantomData<T>);

    impl<T: FromStr<Err: fmt::Display>> Visitor<'_> for Parse<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }
    }

    from.deserialize_str(Parse(PhantomData))
}

/// Reads a member that may be absent but not `null`. Use it with `#[serde(default)]`.
pub fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

/// Reads what JavaScript calls a non-negative safe integer, to which `5.0` is 5.
pub fn integer<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    const MAX_SAFE: f64 = ((1u64 << 53) - 1) as f64;
    // serde's own message would speak of f64, and quote what it found.
    match f64::deserialize(from) {
        Ok(number) if number.fract() == 0.0 && (0.0..=MAX_SAFE).contains(&number) => {
            Ok(number as u64)
        }
        _ => Err(de::Error::custom("expected a whole number from 0 to 2^53-1")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, serde::Deserialize)]
    struct Count {
        #[serde(deserialize_with = "integer")]
        n: u64,
    }

    fn count(json: &str) -> Option<u64> {
        serde_json::from_str::<Object<Count>>(json).ok().map(|count| count.0.n)
    }

    #[test]
    fn an_array_is_not_an_object() {
        assert_eq!(count("[1]"), None);
    }

    #[test]
    fn text_in_place_of_a_number_is_explained_and_not_quoted() {
        let error = serde_json::from_str::<Count>(r#"{"n":"secret"}"#).unwrap_err().to_string();
        assert!(error.contains("whole number") && !error.contains("secret"), "{error}");
    }

    #[test]
    fn integers_are_javascripts() {
        assert_eq!(count(r#"{"n":5.0}"#), Some(5));
        assert_eq!(count(r#"{"n":9007199254740991}"#), Some((1 << 53) - 1));
        for bad in ["9007199254740992", "-1", "1.5", "\"1\""] {
            assert_eq!(count(&format!(r#"{{"n":{bad}}}"#)), None, "{bad}");
        }
    }
}
