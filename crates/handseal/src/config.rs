//! `handseal.json`. Sections that handseal does not use are ignored, so that a whole Kurahi
//! config can be given. In the sections that guard messages, a misspelt key is an error; elsewhere,
//! one that is close to a key of ours gets a warning.

mod flows;
mod outline;

use std::{collections::BTreeSet, time::Duration};

use flows::whole;
use handseal_core::{
    AgentId, Sessions,
    json::{Object, object},
    text,
};
use handseal_gateway::{Flows, Mode, Settings};
use handseal_policy::{Policy, Rule};
use serde::Deserialize;

/// Each of so many unlisted names is compared with each of so many unused ones, at every start.
pub(crate) const MAX_SLIPS: usize = 32;
const KEYS_EXPIRE: Duration = Duration::from_secs(86_400);
const PARTNER_POLL: Duration = Duration::from_secs(60);

/// A config file, read and validated.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// What the rules are told.
    pub settings: std::sync::Arc<Settings>,
    /// `agents.list`, in order.
    pub agents: Vec<AgentId>,
    /// How long a joined home trusts its keys after it last heard from its gateway.
    pub keys_expire: Duration,
    /// The longest that a long-running process waits between two fetches of a partner's bundle.
    pub partner_poll: Duration,
    /// The agents that may have a key made on their first send.
    pub(crate) named: BTreeSet<AgentId>,
    pub(crate) mode_is_set: bool,
    /// A sentence on each key or name that is valid, but probably not what was meant.
    pub(crate) slips: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        let named = [AgentId::main()].into();
        Self {
            settings: Default::default(),
            agents: Vec::new(),
            keys_expire: KEYS_EXPIRE,
            partner_poll: PARTNER_POLL,
            named,
            mode_is_set: false,
            slips: Vec::new(),
        }
    }
}

impl Config {
    /// The text of a joined home's config. The access rules come from its gateway.
    pub(crate) const JOINED: &str = r#"{
  "agents": {
    "messaging": { "signing": { "mode": "enforce" } }
  }
}
"#;

    /// Reads JSON5.
    pub fn parse(text: &str) -> Result<Self, InvalidConfig> {
        let mut slips = outline::slips(text).map_err(|error| match text.trim() {
            "" => InvalidConfig("the file is empty; write {} for the defaults".into()),
            _ => InvalidConfig(text::clip(&error.to_string(), 400)),
        })?;
        let Object(file): Object<File> =
            json5::from_str(text).map_err(|error| explain(text, &error))?;
        let File { agents, tools: Tools { agent_to_agent }, session, messages } = file;
        let (signing, defaults) = (agents.messaging.signing, Settings::default());

        let rules = agents.messaging.rules.into_iter().map(|Object(rule)| rule);
        let mut policy = rules.fold(Policy::default(), Policy::rule);
        if agent_to_agent.enabled {
            policy = policy.allow(&agent_to_agent.allow);
        }
        let mut flows = flows::read(&session.agent_to_agent, &messages, &agents.defaults.sandbox);
        let (mut ids, mut default_agent) = (Vec::new(), None);
        for Object(agent) in agents.list {
            let at = ids.len();
            let invalid = |key, error| InvalidConfig(format!("agents.list[{at}].{key}: {error}"));
            let id = agent.id.parse().and_then(|id: AgentId| id.own().cloned());
            let id = id.map_err(|error| invalid("id", error))?;
            policy = policy
                .allow_subagents(id.clone(), agent.subagents.allow_agents)
                .map_err(|error| invalid("subagents.allowAgents", error))?;
            if agent.default {
                default_agent.get_or_insert_with(|| id.clone());
            }
            flows.agent_sandboxes.extend(
                agent.sandbox.over(&agents.defaults.sandbox).map(|sandbox| (id.clone(), sandbox)),
            );
            ids.push(id);
        }
        let main_key = session
            .main_key
            .map(|key| text::trim(&key).to_lowercase())
            .filter(|key| !key.trim_matches(':').is_empty());
        let sessions = Sessions {
            default_agent: default_agent
                .or_else(|| ids.first().cloned())
                .unwrap_or_else(AgentId::main),
            main_key: main_key.unwrap_or(defaults.sessions.main_key),
        };
        let settings = Settings {
            mode: signing.mode.unwrap_or(defaults.mode),
            max_age_seconds: signing.max_age_seconds.unwrap_or(defaults.max_age_seconds),
            max_payload_bytes: signing.max_payload_bytes.unwrap_or(defaults.max_payload_bytes),
            max_nonces: signing.max_nonces.unwrap_or(defaults.max_nonces),
            sessions,
            policy,
            flows: Flows { siblings: ids.clone(), ..flows },
        };
        let settings = settings.validated().map_err(|error| InvalidConfig(error.to_string()))?;
        let span = |key, seconds, default| match seconds {
            Some(0) => Err(InvalidConfig(format!("agents.messaging.signing.{key}: lower than 1"))),
            seconds => Ok(seconds.map_or(default, Duration::from_secs)),
        };
        let keys_expire = span("keysExpireSeconds", signing.keys_expire_seconds, KEYS_EXPIRE)?;
        let partner_poll = span("partnerPollSeconds", signing.partner_poll_seconds, PARTNER_POLL)?;
        let in_rules = settings.policy.rules().iter().flat_map(Rule::patterns);
        let patterns = agent_to_agent.allow.iter().map(String::as_str).chain(in_rules);
        let allowed: BTreeSet<AgentId> = patterns
            .filter(|name| !name.contains('@'))
            .filter_map(|name| name.parse().ok())
            .collect();
        let named: BTreeSet<_> = match ids[..] {
            [] => allowed.iter().cloned().chain([AgentId::main()]).collect(),
            _ => ids.iter().cloned().collect(),
        };
        let left_out: Vec<_> = named.difference(&allowed).take(MAX_SLIPS).collect();
        for id in allowed.difference(&named).take(MAX_SLIPS) {
            slips.extend(text::near_miss(id.as_str(), &left_out).map(|meant| {
                format!("the access rules name \"{id}\", which is not in agents.list: write \"{meant}\" if you meant that")
            }));
        }
        slips.dedup();
        Ok(Self {
            settings: settings.into(),
            agents: ids,
            keys_expire,
            partner_poll,
            named,
            mode_is_set: signing.mode.is_some(),
            slips,
        })
    }

    /// Whether the config knows `agent`: it is in `agents.list` or, with no list, it is `main` or
    /// the access rules have its very name.
    pub fn lists(&self, agent: &AgentId) -> bool {
        self.named.contains(agent)
    }

    /// What is unsafe about the mode, unless it is set to enforce.
    pub(crate) fn weak_mode(&self) -> Option<&'static str> {
        match self.settings.mode {
            Mode::Enforce if self.mode_is_set => None,
            Mode::Enforce => Some(
                "agents.messaging.signing.mode is not set; handseal enforces, but Kurahi would only warn",
            ),
            Mode::Warn => Some(
                "agents.messaging.signing.mode is warn, so forged messages are delivered, flagged",
            ),
            Mode::Off => Some(
                "agents.messaging.signing.mode is off, so no message is signed, checked or logged",
            ),
        }
    }

    /// The text of a config under which these agents may message each other.
    pub(crate) fn starter(agents: &[AgentId]) -> String {
        let list: Vec<_> = agents.iter().map(|id| format!("{{ \"id\": \"{id}\" }}")).collect();
        let allow: Vec<_> = agents.iter().map(|id| format!("\"{id}\"")).collect();
        let (list, allow) = (list.join(", "), allow.join(", "));
        format!(
            r#"{{
  "agents": {{
    "list": [{list}],
    "messaging": {{ "signing": {{ "mode": "enforce" }} }}
  }},
  "tools": {{
    "agentToAgent": {{ "enabled": true, "allow": [{allow}] }}
  }}
}}
"#
        )
    }
}

/// Reads an invalid config again, to name the key at fault.
fn explain(text: &str, error: &json5::Error) -> InvalidConfig {
    let tracked: Result<Object<File>, _> =
        serde_path_to_error::deserialize(&mut json5::Deserializer::from_str(text));
    let path = tracked.err().map(|error| error.path().to_string()).filter(|path| path != ".");
    InvalidConfig(text::clip(
        &path.map_or_else(|| error.to_string(), |path| format!("{path}: {error}")),
        400,
    ))
}

/// A config that cannot be used. It names the key at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidConfig(String);

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    #[serde(deserialize_with = "object")]
    agents: Agents,
    #[serde(deserialize_with = "object")]
    tools: Tools,
    #[serde(deserialize_with = "object")]
    session: Session,
    #[serde(deserialize_with = "object")]
    messages: flows::Messages,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Agents {
    list: Vec<Object<Agent>>,
    #[serde(deserialize_with = "object")]
    defaults: flows::AgentDefaults,
    #[serde(deserialize_with = "object")]
    messaging: Messaging,
}

#[derive(Deserialize)]
struct Agent {
    id: String,
    #[serde(default)]
    default: bool,
    #[serde(default, deserialize_with = "object")]
    subagents: Subagents,
    #[serde(default, deserialize_with = "object")]
    sandbox: flows::SandboxSection,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Subagents {
    allow_agents: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Messaging {
    #[serde(deserialize_with = "object")]
    signing: Signing,
    rules: Vec<Object<Rule>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Signing {
    #[serde(default, deserialize_with = "handseal_core::json::present")]
    mode: Option<Mode>,
    #[serde(default, deserialize_with = "whole")]
    max_age_seconds: Option<u64>,
    #[serde(default, deserialize_with = "whole")]
    max_payload_bytes: Option<usize>,
    #[serde(default, deserialize_with = "whole")]
    max_nonces: Option<usize>,
    #[serde(default, deserialize_with = "whole")]
    keys_expire_seconds: Option<u64>,
    #[serde(default, deserialize_with = "whole")]
    partner_poll_seconds: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tools {
    #[serde(deserialize_with = "object")]
    agent_to_agent: AgentToAgent,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AgentToAgent {
    enabled: bool,
    allow: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Session {
    main_key: Option<String>,
    #[serde(deserialize_with = "object")]
    agent_to_agent: flows::PingPong,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_typed_config_with_foreign_sections_is_read() {
        let config = Config::parse(
            "// mine\r\n{ channels: { x: [NaN] }, agents: { list: [{ id: 'Ops', model: 'm' },],\r\n\r\n\
             messaging: { signing: { mode: 'WARN', maxAgeSeconds: 60.0, }, }, }, }",
        )
        .unwrap();
        assert_eq!((config.settings.mode, config.settings.max_age_seconds), (Mode::Warn, 60));
        assert_eq!(config.settings.sessions.default_agent.as_str(), "ops");
    }

    #[test]
    fn an_error_names_its_key() {
        let signing = |members| format!("{{agents:{{messaging:{{signing:{{{members}}}}}}}}}");
        for (text, key) in [
            (signing("mod:'off'"), "agents.messaging.signing.mod"),
            (signing("mode:'strict'"), "agents.messaging.signing.mode"),
            (signing("mode:'off',mode:'warn'"), "mode"),
            (signing("maxAgeSeconds:0"), "agents.messaging.signing.maxAgeSeconds"),
            (signing("maxAgeSeconds:1.5"), "agents.messaging.signing.maxAgeSeconds"),
            (signing("maxPayloadBytes:Infinity"), "agents.messaging.signing.maxPayloadBytes"),
            (signing("maxNonces:0"), "agents.messaging.signing.maxNonces"),
            (signing("keysExpireSeconds:0"), "agents.messaging.signing.keysExpireSeconds"),
            ("{tools:{agentToAgent:{allow:'*'}}}".into(), "tools.agentToAgent.allow"),
            ("{tools:{agentToAgent:[true,['*']]}}".into(), "tools.agentToAgent"),
        ] {
            let error = Config::parse(&text).unwrap_err().to_string();
            assert!(error.contains(key), "{text}: {error}");
        }
    }

    #[test]
    fn no_name_in_a_config_becomes_another() {
        let listing = |id: &str, child: &str| {
            let agent = format!("{{id:'{id}',subagents:{{allowAgents:['{child}']}}}}");
            Config::parse(&format!("{{agents:{{list:[{agent}]}}}}"))
        };
        for name in ["翻译", "ma*", "My Agent", "-a", "\u{212a}", &"x".repeat(65)] {
            for (config, key) in [(listing(name, "b"), "id"), (listing("a", name), "allowAgents")] {
                let error = config.unwrap_err().to_string();
                assert!(
                    error.contains(&format!("{key}: {name:?} is not an agent name")),
                    "{error}"
                );
            }
        }
        assert!(listing("My-Agent", "fanyi").is_ok());

        let allowing = "{tools:{agentToAgent:{enabled:true,allow:['翻译','翻*','my agent']}}}";
        let policy = &Config::parse(allowing).unwrap().settings.policy;
        assert!(!["main", "my-agent"].iter().any(|id| policy.mentions(&id.parse().unwrap())));
    }

    #[test]
    fn deep_nesting_is_an_error_and_no_crash() {
        let error = Config::parse(&format!("{{other:{}", "[".repeat(1_000_000))).unwrap_err();
        assert!(error.to_string().contains("128 deep"), "{error}");
    }
}
