//! Organisations' names.

use std::{borrow::Borrow, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::text;

/// With an agent's name and the `@`, this fills the 128 characters that a boundary's header shows.
const MAX_LEN: usize = 63;

/// An organisation's name: lower-case letters, digits, dots and hyphens, so that a domain fits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct OrgName(Arc<str>);

impl OrgName {
    pub(crate) fn is_valid(name: &str) -> bool {
        let is_alphanumeric = |c: char| matches!(c, 'a'..='z' | '0'..='9');
        name.len() <= MAX_LEN
            && name.starts_with(is_alphanumeric)
            && name.ends_with(is_alphanumeric)
            && name.chars().all(|c| is_alphanumeric(c) || matches!(c, '.' | '-'))
    }

    /// Takes a name that is already well formed. [`FromStr`] also trims and lowercases.
    pub fn exact(name: &str) -> Result<Self, InvalidOrgName> {
        Self::is_valid(name).then(|| Self(name.into())).ok_or_else(|| InvalidOrgName::new(name))
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for OrgName {
    type Err = InvalidOrgName;

    fn from_str(typed: &str) -> Result<Self, InvalidOrgName> {
        Self::exact(&text::trim(typed).to_ascii_lowercase()).map_err(|_| InvalidOrgName::new(typed))
    }
}

impl TryFrom<String> for OrgName {
    type Error = InvalidOrgName;

    fn try_from(name: String) -> Result<Self, InvalidOrgName> {
        Self::exact(&name)
    }
}

impl Borrow<str> for OrgName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for OrgName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Text that is not an organisation's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not an organisation's name: use up to {MAX_LEN} letters, digits, `.` and `-`, starting and ending with a letter or digit"
)]
pub struct InvalidOrgName(String);

impl InvalidOrgName {
    fn new(text: &str) -> Self {
        Self(text::clip(text, 80))
    }
}
