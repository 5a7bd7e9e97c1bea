//! What the stored entries have in common: a version, and how they are written.

use handseal_core::{AgentId, SessionKey, Sessions};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// Version 1 wrote no number, named no keys, and took its times from the wall clock.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u8", into = "u8")]
pub(super) enum Version {
    #[default]
    One = 1,
    Two = 2,
}

impl TryFrom<u8> for Version {
    type Error = &'static str;

    fn try_from(number: u8) -> Result<Self, Self::Error> {
        match number {
            1 => Ok(Self::One),
            2 => Ok(Self::Two),
            _ => Err("an unknown version"),
        }
    }
}

impl From<Version> for u8 {
    fn from(version: Version) -> Self {
        version as Self
    }
}

pub(super) fn json(entry: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(entry).expect("an entry has string keys only")
}

/// A session with its agent, since a key such as `global` names none.
pub(super) mod session {
    use super::*;

    pub(in super::super) fn serialize<S: Serializer>(
        key: &SessionKey,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        (key.agent(), key).serialize(to)
    }

    pub(in super::super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<SessionKey, D::Error> {
        let (default_agent, key) = <(AgentId, String)>::deserialize(from)?;
        Sessions { default_agent, ..Sessions::default() }.resolve(&key).map_err(Error::custom)
    }
}
