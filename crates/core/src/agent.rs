//! Agents' names, and the rule for what is one.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::text;

const MAX_LEN: usize = 64;

/// An agent's name: `[a-z0-9][a-z0-9_-]{0,63}`. It is safe as a file name and in a header line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct AgentId(Arc<str>);

impl AgentId {
    /// Takes an id that is already well formed, as it must be in signed bytes.
    ///
    /// [`FromStr`] is for what a person types: it also trims and lowercases.
    pub fn exact(id: &str) -> Result<Self, InvalidAgentId> {
        let well_formed = id.len() <= MAX_LEN
            && id.starts_with(|first: char| first.is_ascii_alphanumeric())
            && id.chars().all(is_id_char);
        if well_formed { Ok(Self(id.into())) } else { Err(InvalidAgentId(text::clip(id, 80))) }
    }

    /// The agent that Kurahi takes any text to mean, for session keys and config entries.
    pub fn normalised(raw: &str) -> Self {
        let lower = text::trim(raw).to_lowercase();
        if let Ok(id) = Self::exact(&lower) {
            return id;
        }
        let runs: Vec<_> = lower.split(|c| !is_id_char(c)).filter(|run| !run.is_empty()).collect();
        let id: String = runs.join("-").trim_matches('-').chars().take(MAX_LEN).collect();
        // This may start with `_`. No envelope can claim such an id, so it only ever receives.
        if id.is_empty() { Self::main() } else { Self(id.into()) }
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

fn is_id_char(c: char) -> bool {
    matches!(c, 'a'..='z' | '0'..='9' | '_' | '-')
}

impl FromStr for AgentId {
    type Err = InvalidAgentId;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        Self::exact(&text::trim(typed).to_ascii_lowercase())
    }
}

impl TryFrom<String> for AgentId {
    type Error = InvalidAgentId;

    fn try_from(id: String) -> Result<Self, Self::Error> {
        Self::exact(&id)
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

/// Text that is not an agent's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not an agent name: use up to 64 letters, digits, `_` and `-`, starting with a letter or digit"
)]
pub struct InvalidAgentId(String);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_names_are_lowercased_but_signed_ones_are_not() {
        assert_eq!(" Team_B ".parse::<AgentId>().unwrap().as_str(), "team_b");
        assert_eq!(AgentId::exact("Main"), Err(InvalidAgentId("Main".into())));
    }

    #[test]
    fn a_name_cannot_leave_its_folder() {
        for name in ["", "..", "../a", "a/b", "-a", "a.json", &"a".repeat(65)] {
            assert!(name.parse::<AgentId>().is_err(), "{name}");
        }
    }

    #[test]
    fn malformed_ids_are_normalised_as_kurahi_does() {
        for (raw, id) in
            [("My  Agent!", "my-agent"), ("--a--", "a"), ("日本", "main"), ("a-", "a-")]
        {
            assert_eq!(AgentId::normalised(raw).as_str(), id);
        }
        assert_eq!(AgentId::normalised(&"x".repeat(70)).as_str().len(), 64);
    }
}
