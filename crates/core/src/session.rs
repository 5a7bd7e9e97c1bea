//! Session keys, and how what a caller writes resolves to one.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize, Serializer};

use crate::{
    AgentId, InvalidAgentId, OrgName,
    agent::{MAX_LEN, is_id_char},
    text,
};

const MAIN: &str = "main";

/// A session in its canonical form, together with the agent that it belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionKey {
    key: String,
    agent: AgentId,
}

impl SessionKey {
    /// The agent that a key of the form `agent:<id>:<rest>` names. Other keys name none,
    /// and nor does one whose id is malformed.
    pub fn named_agent(raw: &str) -> Option<AgentId> {
        split(raw)?.0.parse().ok()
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

/// A session key as a caller wrote it, which may be short. Any agent that it names is well formed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionName {
    written: String,
    agent: Option<AgentId>,
}

impl SessionName {
    /// The agent that it names. With none, it is a session of the default agent.
    pub fn agent(&self) -> Option<&AgentId> {
        self.agent.as_ref()
    }

    /// The key by which `org` knows the session.
    pub fn seen_from(&self, org: &OrgName) -> Self {
        let own = self.agent.as_ref().filter(|agent| agent.org() == Some(org.as_str()));
        let renamed = own.and_then(|agent| {
            let (rest, agent) =
                (self.written.strip_prefix(&format!("agent:{agent}:"))?, agent.seen_from(org));
            Some(Self { written: format!("agent:{agent}:{rest}"), agent: Some(agent) })
        });
        renamed.unwrap_or_else(|| self.clone())
    }

    /// The key as written.
    pub fn as_str(&self) -> &str {
        &self.written
    }
}

impl FromStr for SessionName {
    type Err = InvalidAgentId;

    fn from_str(raw: &str) -> Result<Self, InvalidAgentId> {
        let agent = split(raw).map(|(id, _)| id.parse()).transpose()?;
        // `agent:bob` and `Agent:bob:main` are meant for bob, and must not reach the default agent.
        let name = text::trim(raw).trim_start_matches(':');
        let is_agents = |(prefix, _)| text::trim(prefix).eq_ignore_ascii_case("agent");
        // With no name at all, its canonical key would be such a one.
        if agent.is_none() && (name.is_empty() || name.split_once(':').is_some_and(is_agents)) {
            return Err(InvalidAgentId::session(raw));
        }
        Ok(Self { written: raw.into(), agent })
    }
}

impl From<SessionKey> for SessionName {
    fn from(SessionKey { key, agent }: SessionKey) -> Self {
        Self { written: key, agent: Some(agent) }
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
    /// The session that a key in a request means. Fails if it names its agent wrongly.
    pub fn resolve(&self, raw: &str) -> Result<SessionKey, InvalidAgentId> {
        Ok(self.expand(&raw.parse()?))
    }

    /// The session that a parsed key means.
    pub fn expand(&self, name: &SessionName) -> SessionKey {
        let raw = text::trim(&name.written);
        let agent = name.agent.as_ref().unwrap_or(&self.default_agent).clone();
        let is_main = match name.agent {
            Some(_) => split(raw).is_some_and(|(_, rest)| rest == MAIN),
            None => raw == MAIN || raw == self.main_key,
        };
        if is_main {
            self.main_of(agent)
        } else if name.agent.is_some() || matches!(raw, "global" | "unknown") {
            SessionKey { key: raw.into(), agent }
        } else {
            SessionKey { key: format!("agent:{agent}:{raw}"), agent }
        }
    }

    /// The key under which a log holds a message for `raw`. Never route by this.
    ///
    /// A log may hold a key that [`resolve`](Self::resolve) refuses or takes for a partner's, read as
    /// Kurahi reads it.
    #[doc(hidden)]
    pub fn logged_as(&self, raw: &str) -> String {
        let raw = text::trim(raw);
        match (self.resolve(raw).ok().filter(|it| it.agent.org().is_none()), split(raw)) {
            (Some(session), _) => session.key,
            (_, Some((id, rest))) if rest == MAIN => {
                format!("agent:{}:{}", kurahi_id(id), self.main_key)
            }
            (_, None) if raw == self.main_key => self.main_of(self.default_agent.clone()).key,
            (_, None) if !raw.starts_with("agent:") => {
                format!("agent:{}:{raw}", self.default_agent)
            }
            _ => raw.into(),
        }
    }

    /// The session that a person means: a bare name such as `writer` is that agent's main one.
    pub fn typed(&self, typed: &str) -> Result<SessionKey, InvalidAgentId> {
        let mut parts = text::trim(typed).splitn(3, ':');
        match (parts.next(), parts.next(), parts.next()) {
            (Some(prefix), Some(id), Some(rest))
                if prefix.eq_ignore_ascii_case("agent") && !rest.trim_matches(':').is_empty() =>
            {
                self.resolve(&format!("agent:{}:{rest}", id.parse::<AgentId>()?))
            }
            _ => Ok(self.main_of(typed.parse()?)),
        }
    }

    /// The same at `org`, whose own agents may be typed with its name.
    pub fn typed_in(
        &self,
        typed: &str,
        org: Option<&OrgName>,
    ) -> Result<SessionKey, InvalidAgentId> {
        let session = self.typed(typed)?;
        Ok(match org.filter(|org| session.agent.org() == Some(org.as_str())) {
            Some(org) => self.expand(&SessionName::from(session).seen_from(org)),
            None => session,
        })
    }

    /// An agent's main session. Between organisations, that is always called `main`.
    pub fn main_of(&self, agent: AgentId) -> SessionKey {
        let name = if agent.org().is_some() { MAIN } else { &self.main_key };
        SessionKey { key: format!("agent:{agent}:{name}"), agent }
    }
}

/// The id that Kurahi makes of any text.
fn kurahi_id(raw: &str) -> String {
    let lower = text::trim(raw).to_lowercase();
    if AgentId::exact(&lower).is_ok() {
        return lower;
    }
    let runs: Vec<_> = lower.split(|c| !is_id_char(c)).filter(|run| !run.is_empty()).collect();
    let id: String = runs.join("-").trim_matches('-').chars().take(MAX_LEN).collect();
    if id.is_empty() { MAIN.into() } else { id }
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
            let session = sessions.resolve(raw).unwrap();
            assert_eq!((session.as_str(), session.agent().as_str()), (key, agent));
        }
    }

    #[test]
    fn a_key_that_names_its_agent_wrongly_is_refused_but_still_read_in_a_log() {
        let sessions = Sessions::default();
        for (raw, logged) in [
            ("agent:翻译:main", "agent:main:main"),
            ("agent:My  Agent!:main", "agent:my-agent:main"),
            ("agent:--a--:main", "agent:a:main"),
            ("agent:\u{212a}:main", "agent:k:main"),
            ("agent:ma*:chat", "agent:ma*:chat"),
            ("agent:bob", "agent:bob"),
            ("agent::main", "agent::main"),
            ("Agent:bob:main", "agent:main:Agent:bob:main"),
            ("", "agent:main:"),
            (" :: ", "agent:main:::"),
        ] {
            assert!(sessions.resolve(raw).is_err(), "{raw}");
            assert_eq!(SessionKey::named_agent(raw), None, "{raw}");
            assert_eq!(sessions.logged_as(raw), logged);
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
