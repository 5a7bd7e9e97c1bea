//! Agents' names, and the rule for what is one.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{OrgName, text};

pub(crate) const MAX_LEN: usize = 64;

/// An agent's name: `[a-z0-9][a-z0-9_-]{0,63}`, and for a partner's agent `@` and its
/// [organisation](OrgName). It is safe as a file name and in a header line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct AgentId(Arc<str>);

impl AgentId {
    /// Takes an id with no organisation that is already well formed, as it must be in signed bytes.
    ///
    /// [`FromStr`] is for what a person types: it also trims and lowercases.
    pub fn exact(id: &str) -> Result<Self, InvalidAgentId> {
        let well_formed = id.len() <= MAX_LEN
            && id.starts_with(|first: char| first.is_ascii_alphanumeric())
            && id.chars().all(is_id_char);
        if well_formed { Ok(Self(id.into())) } else { Err(InvalidAgentId::name(id)) }
    }

    /// The same for an id that may name an organisation.
    pub fn exact_in_any_org(id: &str) -> Result<Self, InvalidAgentId> {
        match id.split_once('@') {
            None => Self::exact(id),
            Some((name, org)) if Self::exact(name).is_ok() && OrgName::is_valid(org) => {
                Ok(Self(id.into()))
            }
            Some(_) => Err(InvalidAgentId::name(id)),
        }
    }

    /// The organisation that it names. One of our own agents names none.
    pub fn org(&self) -> Option<&str> {
        self.0.split_once('@').map(|(_, org)| org)
    }

    /// This id, if it can be one of our own agents'.
    pub fn own(&self) -> Result<&Self, InvalidAgentId> {
        const ADVICE: &str = "names an organisation, and this takes one of your own agents: write its name with no `@`";
        self.org().map_or(Ok(self), |_| Err(InvalidAgentId(self.to_string(), ADVICE)))
    }

    /// The name by which other organisations know it, if it is written as `org` writes it.
    pub fn in_full(&self, org: &OrgName) -> Self {
        self.org().map_or_else(|| Self(format!("{self}@{org}").into()), |_| self.clone())
    }

    /// The name by which `org` knows it.
    pub fn seen_from(&self, org: &OrgName) -> Self {
        match self.0.split_once('@') {
            Some((name, of)) if of == org.as_str() => Self(name.into()),
            _ => self.clone(),
        }
    }

    /// Whom a limit is charged to. A partner can make any number of agents, so they count as one.
    pub fn account(&self) -> Self {
        self.org().map_or_else(|| self.clone(), |org| Self(format!("all@{org}").into()))
    }

    /// The id for a name that a framework displays: `Triage Agent` is `triage-agent`.
    ///
    /// Letters are lowercased. Spaces and ASCII punctuation other than `_` and `-` part words, and
    /// the words are joined by `-`. Any other character is an error, since dropping it would make
    /// one name into another.
    pub fn from_display_name(name: &str) -> Result<Self, InvalidAgentId> {
        let parts_words =
            |c: char| c.is_whitespace() || (c.is_ascii_punctuation() && !is_id_char(c));
        let words: Vec<_> = name.split(parts_words).filter(|word| !word.is_empty()).collect();
        words.join("-").parse().map_err(|_| InvalidAgentId::name(name))
    }

    /// `main`, the default agent of a config that lists none.
    pub fn main() -> Self {
        Self("main".into())
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

pub(crate) fn is_id_char(c: char) -> bool {
    matches!(c, 'a'..='z' | '0'..='9' | '_' | '-')
}

impl FromStr for AgentId {
    type Err = InvalidAgentId;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        Self::exact_in_any_org(&text::trim(typed).to_ascii_lowercase())
            .map_err(|_| InvalidAgentId::name(typed))
    }
}

impl TryFrom<String> for AgentId {
    type Error = InvalidAgentId;

    fn try_from(id: String) -> Result<Self, Self::Error> {
        Self::exact_in_any_org(&id)
    }
}

impl AsRef<str> for AgentId {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl PartialEq<str> for AgentId {
    fn eq(&self, other: &str) -> bool {
        self.as_str() == other
    }
}

impl fmt::Display for AgentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Text that is not an agent's name, or a session key that holds none.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} {1}")]
pub struct InvalidAgentId(String, &'static str);

impl InvalidAgentId {
    fn name(text: &str) -> Self {
        const ADVICE: &str = "is not an agent name: use up to 64 letters, digits, `_` and `-`, starting with a letter or digit";
        Self(text::clip(text, 80), ADVICE)
    }

    pub(crate) fn session(key: &str) -> Self {
        Self(text::clip(key, 80), "is not an agent's session: write agent:NAME:SESSION")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_names_are_lowercased_but_signed_ones_are_not() {
        assert_eq!(" Team_B ".parse::<AgentId>().unwrap().as_str(), "team_b");
        assert_eq!(AgentId::exact("Main"), Err(InvalidAgentId::name("Main")));
    }

    #[test]
    fn a_display_name_loses_only_its_spaces_and_punctuation() {
        let id = |name| AgentId::from_display_name(name).map(|id| id.to_string());
        assert_eq!(id("Triage Agent").unwrap(), "triage-agent");
        assert_eq!(id(" Q&A (billing_v2) ").unwrap(), "q-a-billing_v2");
        for name in ["Café Agent", "翻译", "?!", "_private"] {
            assert_eq!(id(name), Err(InvalidAgentId::name(name)));
        }
    }

    #[test]
    fn a_name_cannot_leave_its_folder() {
        for name in ["", "..", "../a", "a/b", "-a", "a.json", &"a".repeat(65)] {
            assert!(name.parse::<AgentId>().is_err(), "{name}");
        }
    }
}
