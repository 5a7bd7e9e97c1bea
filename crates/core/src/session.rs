//! Session keys, and how what a caller writes resolves to one.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

use crate::{AgentId, InvalidAgentId, text};

const MAIN: &str = "main";

/// A session in its canonical form, together with the agent that it belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionKey {
    key: String,
    agent: AgentId,
}

impl SessionKey {
    /// The agent that a key of the form `agent:<id>:<rest>` names. Other keys name none.
    pub fn named_agent(raw: &str) -> Option<AgentId> {
        split(raw).map(|(id, _)| AgentId::normalised(id))
    }

    /// Whether `raw` is a sub-agent's session: its rest starts with `subagent:`, in any case.
    pub fn names_subagent(raw: &str) -> bool {
        const PREFIX: &str = "subagent:";
        let rest = split(raw).map_or_else(|| text::trim(raw).to_owned(), |(_, rest)| rest);
        rest.get(..PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(PREFIX))
    }

    /// The agent whose session this is.
    pub fn agent(&self) -> &AgentId {
        &self.agent
    }

    /// Whether this is a sub-agent's session.
    pub fn is_subagent(&self) -> bool {
        Self::names_subagent(&self.key)
    }

    /// The canonical key.
    pub fn as_str(&self) -> &str {
        &self.key
    }
}

impl fmt::Display for SessionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.key)
    }
}

impl From<SessionKey> for String {
    fn from(session: SessionKey) -> Self {
        session.key
    }
}

impl Serialize for SessionKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.key)
    }
}

/// The settings that give short session keys their meaning.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sessions {
    /// The agent to which a key without the `agent:` prefix belongs.
    pub default_agent: AgentId,
    /// The name of each agent's main session, in lowercase.
    pub main_key: String,
}

impl Default for Sessions {
    fn default() -> Self {
        Self { default_agent: AgentId::main(), main_key: MAIN.into() }
    }
}

impl Sessions {
    /// The session that a key in a request means.
    pub fn resolve(&self, raw: &str) -> SessionKey {
        let raw = text::trim(raw);
        if let Some((id, rest)) = split(raw) {
            let agent = AgentId::normalised(id);
            return if rest == MAIN {
                self.main_of(agent)
            } else {
                SessionKey { key: raw.into(), agent }
            };
        }
        let agent = self.default_agent.clone();
        if raw == MAIN || raw == self.main_key {
            self.main_of(agent)
        } else if matches!(raw, "global" | "unknown") || raw.starts_with("agent:") {
            SessionKey { key: raw.into(), agent }
        } else {
            SessionKey { key: format!("agent:{agent}:{raw}"), agent }
        }
    }

    /// The session that a person means: a bare name such as `writer` is that agent's main one.
    pub fn typed(&self, typed: &str) -> Result<SessionKey, InvalidAgentId> {
        let mut parts = text::trim(typed).splitn(3, ':');
        match (parts.next(), parts.next(), parts.next()) {
            (Some(prefix), Some(id), Some(rest))
                if prefix.eq_ignore_ascii_case("agent") && !rest.trim_matches(':').is_empty() =>
            {
                Ok(self.resolve(&format!("agent:{}:{rest}", id.parse::<AgentId>()?)))
            }
            _ => Ok(self.main_of(typed.parse()?)),
        }
    }

    /// An agent's main session.
    pub fn main_of(&self, agent: AgentId) -> SessionKey {
        SessionKey { key: format!("agent:{agent}:{}", self.main_key), agent }
    }
}

/// The id and the rest of `agent:<id>:<rest>`. Empty parts do not count.
fn split(raw: &str) -> Option<(&str, String)> {
    let mut parts = text::trim(raw).split(':').filter(|part| !part.is_empty());
    let (prefix, id, first) = (parts.next()?, parts.next()?, parts.next()?);
    (prefix == "agent").then(|| (id, parts.fold(first.to_owned(), |rest, part| rest + ":" + part)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_resolve_to_one_key() {
        let sessions = Sessions { default_agent: "ops".parse().unwrap(), main_key: "home".into() };
        for (raw, key, agent) in [
            (" main ", "agent:ops:home", "ops"),
            ("home", "agent:ops:home", "ops"),
            ("agent::QA:main", "agent:qa:home", "qa"),
            ("agent:QA:chat:1", "agent:QA:chat:1", "qa"),
            ("global", "global", "ops"),
            ("chat:1", "agent:ops:chat:1", "ops"),
        ] {
            let session = sessions.resolve(raw);
            assert_eq!((session.as_str(), session.agent().as_str()), (key, agent));
        }
    }

    #[test]
    fn a_typed_name_is_that_agents_main_session() {
        let typed = |text| Sessions::default().typed(text).map(|session| session.to_string());
        assert_eq!(typed("Writer").unwrap(), "agent:writer:main");
        assert_eq!(typed("Agent:Writer:Chat").unwrap(), "agent:writer:Chat");
        assert!(typed("agent:writer").is_err());
        assert!(typed("agent:../x:main").is_err());
    }

    #[test]
    fn subagent_sessions_are_known_in_any_case() {
        assert!(SessionKey::names_subagent("agent:a:SubAgent:1"));
        assert!(SessionKey::names_subagent("subagent:1"));
        assert!(!SessionKey::names_subagent("agent:subagent:main"));
    }
}
