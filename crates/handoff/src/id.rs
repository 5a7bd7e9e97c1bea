//! Interaction ids: drawing one, and which text may be one.

use std::{fmt, str::FromStr};

use handseal_core::{AgentId, OrgName};
use handseal_identity::{Link, NoRandomness, random};
use serde::{Deserialize, Serialize};

use crate::Error;

/// What a token starts with. No id does, so that either can be given in one place.
pub(crate) const TOKEN_PREFIX: &str = "hs1.";
const MAX_CHARS: usize = 200;

/// The name that links a handoff's records: 1 to 200 characters, a UUID unless chosen.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct HandoffId(Box<str>);

impl HandoffId {
    /// A version 4 UUID.
    pub fn random() -> Result<Self, NoRandomness> {
        random().map(Self::uuid)
    }

    /// The id here of the handoff whose task is `sender`'s message with this link.
    pub fn of_message(link: Link, sender: &AgentId) -> Result<Self, Error> {
        let id = Self::uuid(link.bytes());
        sender.org().map_or(Ok(id.clone()), |org| format!("{id}@{org}").try_into())
    }

    fn uuid(bytes: [u8; 16]) -> Self {
        Self(
            uuid::Builder::from_random_bytes(bytes)
                .into_uuid()
                .hyphenated()
                .encode_lower(&mut [0; 36])
                .into(),
        )
    }

    /// The organisation whose id it is, if it ends in `@` and such a name.
    pub fn org(&self) -> Option<OrgName> {
        OrgName::exact(self.0.rsplit_once('@')?.1).ok()
    }

    /// The id by which other organisations know one of `org`'s handoffs.
    pub fn in_full(&self, org: &OrgName) -> Result<Self, Error> {
        format!("{self}@{org}").try_into()
    }

    /// The id by which `org` knows the handoff.
    pub fn seen_from(&self, org: &OrgName) -> Self {
        let own = self.0.strip_suffix(org.as_str()).and_then(|rest| rest.strip_suffix('@'));
        own.and_then(|id| id.to_owned().try_into().ok()).unwrap_or_else(|| self.clone())
    }

    /// The id as text. A stranger may have chosen it.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for HandoffId {
    type Error = Error;

    fn try_from(id: String) -> Result<Self, Error> {
        let valid = (1..=MAX_CHARS).contains(&id.chars().count())
            && !id.contains(char::is_control)
            && handseal_core::text::trim(&id) == id
            && !id.starts_with(TOKEN_PREFIX);
        let rule = || {
            format!(
                "an interaction id is 1 to {MAX_CHARS} characters with no control character, and only a token starts with {TOKEN_PREFIX:?}"
            )
        };
        valid.then(|| Self(id.into())).ok_or_else(|| Error::Malformed(rule()))
    }
}

impl FromStr for HandoffId {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self, Error> {
        handseal_core::text::trim(typed).to_owned().try_into()
    }
}

impl fmt::Display for HandoffId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
