//! Files that travel with peer chat, and their JSON form.

use std::fmt;

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error, MapAccess, Visitor},
};

const MEMBERS: &[&str] = &["type", "mimeType", "fileName", "content"];

/// A file sent with a `sibling.send`.
///
/// Its members keep the order in which they arrived, because that order is signed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment(Vec<(&'static str, String)>);

impl Attachment {
    /// A file with its content in base64.
    pub fn file(name: &str, mime_type: &str, base64: &str) -> Self {
        Self(
            MEMBERS
                .iter()
                .copied()
                .zip(["file", mime_type, name, base64].map(String::from))
                .collect(),
        )
    }

    /// The member `type`, `mimeType`, `fileName` or `content`. The sender chose it.
    pub fn get(&self, member: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| *name == member).map(|(_, value)| value.as_str())
    }
}

impl Serialize for Attachment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl<'de> Deserialize<'de> for Attachment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Attachment {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an attachment")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<String, String>()? {
            let known = MEMBERS.iter().find(|member| **member == name);
            let name = known.ok_or_else(|| Error::unknown_field(&name, MEMBERS))?;
            if self.get(name).is_some() {
                return Err(Error::duplicate_field(name));
            }
            self.0.push((name, value));
        }
        Ok(self)
    }
}
