//! Files that travel with peer chat, and their JSON form.

use std::{borrow::Cow, fmt};

use handseal_payload::{Fault, Field, rewrite_markers, validate_fields};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error, MapAccess, Visitor},
};

use super::file_content::FileContent;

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

    pub(crate) fn bytes(&self) -> usize {
        self.0.iter().map(|(_, value)| value.len()).sum()
    }

    /// The first text rule that a member breaks, or the file that `content` encodes.
    pub(crate) fn fault(&self) -> Option<Fault> {
        let field = |name| match name {
            "content" => Field::Other("an attachment's content"),
            _ => Field::Other("an attachment's name or type"),
        };
        let members = Vec::from_iter(self.0.iter().map(|(name, value)| (field(*name), &**value)));
        validate_fields(&members).into_iter().next().or_else(|| {
            // As it would be delivered, since a rewrite shifts what follows it in base64.
            let content = rewrite_markers(self.get("content")?);
            FileContent::decode(&content, self.get("mimeType")).fault()
        })
    }

    /// For delivery only: the signature is over the members as they were sent.
    pub(crate) fn rewrite_markers(&mut self) {
        let mime_type = self.get("mimeType").map(str::to_owned);
        for (name, value) in &mut self.0 {
            if let Cow::Owned(rewritten) = rewrite_markers(value) {
                *value = rewritten;
            }
            if *name == "content"
                && let Some(encoded) = FileContent::decode(value, mime_type.as_deref()).rewritten()
            {
                *value = encoded;
            }
        }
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
