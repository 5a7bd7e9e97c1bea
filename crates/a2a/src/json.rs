//! JSON as A2A carries it, and the one way in which it is written for a hash.
//!
//! Every number is a double. Members are sorted by code point, and there are no spaces. A whole
//! number is written with all its digits, and any other with the fewest that read back the same:
//! `0.0001`, and below that `9.9e-05`. gRPC also carries `NaN`, `Infinity` and `-Infinity`.

use std::{
    collections::BTreeMap,
    fmt,
    io::{self, Write},
};

use handseal_identity::sha256;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

/// Protobuf's own parsers stop at 100.
const MAX_DEPTH: usize = 120;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Json {
    #[default]
    Null,
    Bool(bool),
    Number(f64),
    Text(String),
    List(Vec<Json>),
    Object(BTreeMap<String, Json>),
}

impl Json {
    /// Only json5 reads every double exactly, and those that are not finite. serde_json reads a long
    /// text several times as fast, and most bodies have no number.
    pub(crate) fn read(text: &str) -> Result<Self, json5::Error> {
        let quick = serde_json::from_str(text).ok().filter(|json: &Self| !json.has_number());
        quick.map_or_else(|| json5::from_str(text), Ok)
    }

    fn has_number(&self) -> bool {
        match self {
            Self::Number(_) => true,
            Self::List(items) => items.iter().any(Self::has_number),
            // A host may have turned on `arbitrary_precision`, with which a number comes as this.
            Self::Object(members) if members.contains_key("$serde_json::private::Number") => true,
            Self::Object(members) => members.values().any(Self::has_number),
            Self::Null | Self::Bool(_) | Self::Text(_) => false,
        }
    }

    pub(crate) fn object<'a>(members: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Object(members.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    pub(crate) fn texts<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        Self::List(texts.into_iter().map(Self::from).collect())
    }

    /// Null if there is no such member.
    pub(crate) fn get(&self, name: &str) -> &Self {
        let Self::Object(members) = self else { return &Self::Null };
        members.get(name).unwrap_or(&Self::Null)
    }

    pub(crate) fn get_mut(&mut self, name: &str) -> Option<&mut Self> {
        let Self::Object(members) = self else { return None };
        members.get_mut(name)
    }

    /// The member, which is added if it is missing.
    pub(crate) fn entry(&mut self, name: &str) -> &mut Self {
        match self {
            Self::Object(members) => members.entry(name.into()).or_default(),
            other => {
                *other = Self::object([]);
                other.entry(name)
            }
        }
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<Self> {
        let Self::Object(members) = self else { return None };
        members.remove(name)
    }

    /// The text of a member. As in protobuf, one that is missing is empty.
    pub(crate) fn text(&self, name: &str) -> &str {
        if let Self::Text(text) = self.get(name) { text } else { "" }
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        matches!(self, Self::Object(members) if members.contains_key(name))
    }

    pub(crate) fn is_set(&self, name: &str) -> bool {
        *self.get(name) == Self::Bool(true)
    }

    pub(crate) fn items(&self, name: &str) -> &[Self] {
        if let Self::List(items) = self.get(name) { items } else { &[] }
    }

    pub(crate) fn items_mut(&mut self, name: &str) -> &mut [Self] {
        if let Some(Self::List(items)) = self.get_mut(name) { items } else { &mut [] }
    }

    pub(crate) fn push(&mut self, name: &str, item: Self) {
        match self.entry(name) {
            Self::List(items) => items.push(item),
            other => *other = Self::List(vec![item]),
        }
    }

    /// What is hashed.
    pub(crate) fn canonical(&self) -> String {
        Writer::text(self, true)
    }

    /// What is passed on: zero keeps its sign, and a long whole number has an exponent.
    pub(crate) fn exact(&self) -> String {
        Writer::text(self, false)
    }
}

/// An id that a retry arrives at again.
pub(crate) fn derived_id<'a>(facts: impl IntoIterator<Item = &'a str>) -> String {
    base16ct::lower::encode_string(&sha256(Json::texts(facts).canonical().as_bytes()).0[..16])
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

struct Writer {
    out: Vec<u8>,
    is_canonical: bool,
}

impl Writer {
    fn text(json: &Json, is_canonical: bool) -> String {
        let mut writer = Self { out: Vec::new(), is_canonical };
        writer.write(json).expect("memory can be written to");
        String::from_utf8(writer.out).expect("only texts were written")
    }

    fn write(&mut self, json: &Json) -> io::Result<()> {
        let comma = |at| if at == 0 { &b""[..] } else { b"," };
        match json {
            Json::Null => write!(self.out, "null"),
            Json::Bool(value) => write!(self.out, "{value}"),
            Json::Number(zero) if *zero == 0.0 && zero.is_sign_negative() => {
                write!(self.out, "{}", if self.is_canonical { "0" } else { "-0.0" })
            }
            Json::Number(long) if !self.is_canonical && long.is_finite() && long.abs() >= 1e16 => {
                write!(self.out, "{long:e}")
            }
            Json::Number(number) => write_number(&mut self.out, *number),
            Json::Text(text) => Ok(serde_json::to_writer(&mut self.out, text)?),
            Json::List(items) => {
                self.out.push(b'[');
                for (at, item) in items.iter().enumerate() {
                    self.out.extend(comma(at));
                    self.write(item)?;
                }
                self.out.write_all(b"]")
            }
            Json::Object(members) => {
                self.out.push(b'{');
                for (at, (name, value)) in members.iter().enumerate() {
                    self.out.extend(comma(at));
                    serde_json::to_writer(&mut self.out, name)?;
                    self.out.push(b':');
                    self.write(value)?;
                }
                self.out.write_all(b"}")
            }
        }
    }
}

fn write_number(f: &mut Vec<u8>, number: f64) -> io::Result<()> {
    let (sign, size) = (if number < 0.0 { "-" } else { "" }, number.abs());
    // Of two shortest forms, serde_json takes the even one, and `Display` the greater.
    let Some(shortest) = serde_json::Number::from_f64(size).map(|it| it.to_string()) else {
        return write!(f, "{sign}{}", if number.is_nan() { "NaN" } else { "Infinity" });
    };
    if size.fract() == 0.0 {
        write!(f, "{number:.0}")
    } else if let Some((digits, exponent)) = shortest.split_once("e-") {
        write!(f, "{sign}{digits}e-{exponent:0>2}")
    } else if let Some(digits) = shortest.strip_prefix("0.0000") {
        let (first, rest) = digits.split_at(1);
        write!(f, "{sign}{first}{}{rest}e-05", if rest.is_empty() { "" } else { "." })
    } else {
        write!(f, "{sign}{shortest}")
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Depth(0).deserialize(from)
    }
}

#[derive(Clone, Copy)]
struct Depth(usize);

impl<'de> DeserializeSeed<'de> for Depth {
    type Value = Json;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Json, D::Error> {
        if self.0 > MAX_DEPTH {
            return Err(de::Error::custom(format_args!("it is nested more than {MAX_DEPTH} deep")));
        }
        from.deserialize_any(Self(self.0 + 1))
    }
}

macro_rules! visit_numbers {
    ($($visit:ident $number:ty),*) => {$(
        fn $visit<E>(self, number: $number) -> Result<Json, E> {
            Ok(Json::Number(number as f64))
        }
    )*};
}

impl<'de> Visitor<'de> for Depth {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    visit_numbers!(visit_u64 u64, visit_i64 i64, visit_u128 u128, visit_i128 i128, visit_f64 f64);

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json, E> {
        Ok(Json::Bool(value))
    }

    fn visit_str<E>(self, text: &str) -> Result<Json, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Json, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Json::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Json, A::Error> {
        let mut members = BTreeMap::new();
        while let Some(name) = map.next_key()? {
            members.insert(name, map.next_value_seed(self)?);
        }
        Ok(Json::Object(members))
    }
}
