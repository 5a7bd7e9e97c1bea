//! Which agent may message which.
//!
//! An agent may always message itself. Between two agents, one of these must hold:
//!
//! 1. A [`Rule`] leads from the sender to the recipient.
//! 2. Both match a pattern given to [`Policy::allow`].
//! 3. The recipient is a sub-agent session of an agent that the sender may spawn.
//! 4. The sender is a sub-agent session of an agent that the recipient may spawn.
//!
//! The default policy admits nobody. A partner's agent, such as `quoter@globex`, is matched only by a
//! pattern with an `@`. It spawns nothing, is never spawned, and reaches only our own agents.
//!
//! ```
//! use handseal_policy::{Party, Policy, Rule};
//!
//! let policy = Policy::default().rule(Rule::new(["planner"], ["researcher", "writer-*"])?);
//! let (planner, writer) = ("planner".parse()?, "writer-2".parse()?);
//! assert!(policy.check(Party::agent(&planner), Party::agent(&writer)).is_ok());
//! assert!(policy.check(Party::agent(&writer), Party::agent(&planner)).is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod index;
mod pattern;
mod rule;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::OnceLock,
};

use handseal_core::{AgentId, InvalidAgentId, SessionKey, text};
use index::Index;
use pattern::Pattern;
pub use rule::{InvalidRule, Rule};
use serde::{Deserialize, Serialize};

/// In the index, the patterns of [`Policy::allow`] are both sides of this rule. The others follow.
const PEERS: usize = 0;

/// Who may message whom. As JSON it is `{"allow","subagents","rules"}`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    allow: Vec<Pattern>,
    /// For each parent, ids or a lone `*`.
    subagents: BTreeMap<AgentId, BTreeSet<String>>,
    rules: Vec<Rule>,
    #[serde(skip)]
    index: OnceLock<Index>,
}

impl Policy {
    /// Lets the agents that match these patterns message each other.
    ///
    /// A pattern covers the whole id, in any letter case. `*` is any run of characters, and
    /// all else is literal, so a pattern with a character that no id has matches nobody.
    pub fn allow(mut self, patterns: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.allow.extend(patterns.into_iter().map(|pattern| Pattern::new(pattern.as_ref())));
        Self { index: OnceLock::new(), ..self }
    }

    /// Adds what `rule` admits.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.rules.push(rule);
        Self { index: OnceLock::new(), ..self }
    }

    /// Lets `parent` spawn sub-agents of these agents. Fails unless each is an id or a lone `*`.
    pub fn allow_subagents(
        mut self,
        parent: AgentId,
        children: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, InvalidAgentId> {
        let mut listed = self.subagents.remove(&parent).unwrap_or_default();
        for child in children {
            listed.insert(match text::trim(child.as_ref()) {
                "" => continue,
                "*" => "*".into(),
                id => id.parse::<AgentId>()?.own()?.to_string(),
            });
        }
        self.subagents.extend((!listed.is_empty()).then_some((parent, listed)));
        Ok(self)
    }

    /// The rules, in order.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// Whether a rule or a pattern given to [`allow`](Self::allow) matches `agent`.
    pub fn mentions(&self, agent: &AgentId) -> bool {
        self.index().has(agent)
    }

    /// Whether `parent` may spawn a sub-agent of `child`.
    pub fn may_spawn(&self, parent: &AgentId, child: &AgentId) -> bool {
        let names = |listed: &BTreeSet<_>| listed.contains("*") || listed.contains(child.as_str());
        let are_own = parent.org().or(child.org()).is_none();
        are_own && (parent == child || self.subagents.get(parent).is_some_and(names))
    }

    /// Judges one message.
    pub fn check(&self, from: Party<'_>, to: Party<'_>) -> Result<(), NotAllowed> {
        self.admission(from, to).map(drop)
    }

    /// The same, and says what admits it.
    pub fn admission(&self, from: Party<'_>, to: Party<'_>) -> Result<Admission<'_>, NotAllowed> {
        let is_spawned = || {
            (to.subagent && self.may_spawn(from.agent, to.agent))
                || (from.subagent && self.may_spawn(to.agent, from.agent))
        };
        self.find(from.agent, to.agent, None)
            .or_else(|| is_spawned().then_some(Admission::Subagent))
            .ok_or_else(|| NotAllowed {
                from: from.agent.clone(),
                to: to.agent.clone(),
                tool: None,
            })
    }

    /// What admits a call of one of `to`'s tools: a rule for that tool, or one for any message.
    pub fn tool_admission(
        &self,
        from: &AgentId,
        to: &AgentId,
        tool: &str,
    ) -> Option<Admission<'_>> {
        self.find(from, to, Some(tool))
    }

    /// Judges a handoff request, which may be a call of one of `to`'s tools.
    pub fn check_request(
        &self,
        from: &AgentId,
        to: &AgentId,
        tool: Option<&str>,
    ) -> Result<(), NotAllowed> {
        let refused =
            || NotAllowed { from: from.clone(), to: to.clone(), tool: tool.map(Into::into) };
        self.find(from, to, tool).map(drop).ok_or_else(refused)
    }

    /// Whether a rule, or a pattern given to [`allow`](Self::allow), lets anybody call this tool.
    pub fn offers(&self, to: &AgentId, tool: &str) -> bool {
        let has = |side: &[Pattern]| side.iter().any(|pattern| pattern.matches_agent(to));
        has(&self.allow) || self.rules.iter().any(|rule| has(&rule.to) && rule.covers(Some(tool)))
    }

    /// Whether the patterns given to [`allow`](Self::allow) admit every tool of `to`'s, and no rule
    /// does. With no `from`, that is for any caller.
    pub fn admits_all_only_as_peers(&self, from: Option<&AgentId>, to: &AgentId) -> bool {
        let has = |side: &[Pattern], agent| side.iter().any(|pattern| pattern.matches_agent(agent));
        let joins =
            |senders, recipients| from.is_none_or(|it| has(senders, it)) && has(recipients, to);
        joins(&self.allow, &self.allow)
            && !self.rules.iter().any(|rule| joins(&rule.from, &rule.to) && rule.covers(Some("*")))
    }

    /// A line for each thing that it admits.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let peers = Vec::from_iter(self.allow.iter().map(Pattern::as_str)).join(", ");
        let peers = (!peers.is_empty()).then(|| format!("each other: {peers}"));
        let spawns = self.subagents.iter().map(|(parent, children)| {
            format!("{parent} may spawn {}", Vec::from_iter(children.iter().cloned()).join(", "))
        });
        peers.into_iter().chain(self.rules.iter().map(Rule::to_string)).chain(spawns)
    }

    fn find(&self, from: &AgentId, to: &AgentId, tool: Option<&str>) -> Option<Admission<'_>> {
        if from.org().and(to.org()).is_some() {
            return None;
        } else if from == to {
            return Some(Admission::Itself);
        }
        let applies = |number: usize| number == PEERS || self.rules[number - 1].covers(tool);
        Some(match self.index().first(from, to, applies)? {
            PEERS => Admission::Peers,
            number => Admission::Rule(number - 1, &self.rules[number - 1]),
        })
    }

    fn index(&self) -> &Index {
        let rules = self.rules.iter().map(|rule| (&*rule.from, &*rule.to));
        self.index
            .get_or_init(|| Index::new([(&*self.allow, &*self.allow)].into_iter().chain(rules)))
    }
}

impl PartialEq for Policy {
    fn eq(&self, other: &Self) -> bool {
        (&self.allow, &self.subagents, &self.rules)
            == (&other.allow, &other.subagents, &other.rules)
    }
}

impl Eq for Policy {}

/// What admits a message. It displays as a config names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Admission<'a> {
    /// The sender is the recipient.
    Itself,
    /// Both match a pattern given to [`Policy::allow`].
    Peers,
    /// This rule, which has this place among them, from 0.
    Rule(usize, &'a Rule),
    /// One is a sub-agent that the other may spawn.
    Subagent,
}

impl fmt::Display for Admission<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Itself => f.write_str("an agent may always message itself"),
            Self::Peers => f.write_str("tools.agentToAgent.allow has both"),
            Self::Rule(at, rule) => write!(f, "agents.messaging.rules[{at}] is {rule}"),
            Self::Subagent => f.write_str("the parent's subagents.allowAgents has the sub-agent"),
        }
    }
}

/// One end of a message.
#[derive(Clone, Copy, Debug)]
pub struct Party<'a> {
    /// The agent.
    pub agent: &'a AgentId,
    /// Whether it speaks or listens in a sub-agent session. For a sender, only a signed session
    /// counts.
    pub subagent: bool,
}

impl<'a> Party<'a> {
    /// An agent in an ordinary session, or in none.
    pub fn agent(agent: &'a AgentId) -> Self {
        Self { agent, subagent: false }
    }

    /// The agent of `session`, in that session.
    pub fn session(session: &'a SessionKey) -> Self {
        Self { agent: session.agent(), subagent: session.is_subagent() }
    }
}

/// No rule admits the pair.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {}", self.refusal(), self.advice())]
pub struct NotAllowed {
    /// The sender.
    pub from: AgentId,
    /// The recipient.
    pub to: AgentId,
    /// The recipient's tool that was called, if one was.
    pub tool: Option<Box<str>>,
}

impl NotAllowed {
    fn refusal(&self) -> String {
        let Self { from, to, tool } = self;
        match tool {
            Some(tool) => format!(
                "agent \"{from}\" may not call the tool {} of \"{to}\"",
                handseal_core::text::quoted(tool)
            ),
            None => format!("agent \"{from}\" may not message \"{to}\""),
        }
    }

    fn advice(&self) -> String {
        let Self { from, to, tool } = self;
        let tools = tool.as_ref().map(|tool| format!(", tools: {tool:?}")).unwrap_or_default();
        let rule =
            format!("add {{ from: \"{from}\", to: \"{to}\"{tools} }} to agents.messaging.rules");
        match (from.org(), to.org()) {
            (None, None) if tool.is_none() => {
                rule + " or, for both directions, set tools.agentToAgent.enabled and list both in tools.agentToAgent.allow"
            }
            (Some(_), Some(_)) => {
                "neither is of this organisation, which carries nothing between others".into()
            }
            _ => rule,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parents_list_opens_only_the_spawn_and_the_announce() {
        let (parent, child): (AgentId, AgentId) = ("p".parse().unwrap(), "c".parse().unwrap());
        let policy = Policy::default().allow_subagents(parent.clone(), [" C "]).unwrap();
        let subagent = |agent| Party { agent, subagent: true };
        assert_eq!(policy.check(Party::agent(&parent), subagent(&child)), Ok(()));
        assert_eq!(policy.check(subagent(&child), Party::agent(&parent)), Ok(()));
        let refused = Err(NotAllowed { from: child.clone(), to: parent.clone(), tool: None });
        assert_eq!(policy.check(Party::agent(&child), Party::agent(&parent)), refused);
        assert_eq!(policy.check(Party::agent(&child), subagent(&parent)), refused);
    }

    fn id(name: &str) -> AgentId {
        name.parse().unwrap()
    }

    fn admits(policy: &Policy, from: &str, to: &str) -> bool {
        policy.check(Party::agent(&id(from)), Party::agent(&id(to))).is_ok()
    }

    #[test]
    fn a_rule_has_one_direction_and_one_for_tools_admits_no_message() {
        let rules = r#"[{"from":"Planner","to":["researcher","writer","quoter@globex"]},
            {"from":"*@globex","to":"writer"}, {"from":"planner","to":"files","tools":["read_*"]}]"#;
        let json = format!(r#"{{"allow":[],"subagents":{{}},"rules":{rules}}}"#);
        let policy: Policy = serde_json::from_str(&json).unwrap();
        assert!(admits(&policy, "planner", "writer") && admits(&policy, "planner", "researcher"));
        for (from, to) in [
            ("writer", "planner"),
            ("researcher", "writer"),
            ("planner", "quoter"),
            ("planner", "files"),
        ] {
            assert!(!admits(&policy, from, to), "{from} to {to}");
        }
        let may_call = |tool| policy.tool_admission(&id("planner"), &id("files"), tool).is_some();
        assert_eq!(["read_file", "Read_file", "write_file"].map(may_call), [true, false, false]);
        assert_eq!(
            serde_json::from_str::<Policy>(&serde_json::to_string(&policy).unwrap()).unwrap(),
            policy
        );
    }

    #[test]
    fn the_index_finds_the_rule_that_reading_them_all_finds() {
        let mut random = fastrand::Rng::with_seed(15);
        let mut words = |letters: &[u8], most: usize| -> Vec<String> {
            let count = random.usize(1..=most);
            let mut word = || {
                (0..random.usize(1..5))
                    .map(|_| char::from(*random.choice(letters).unwrap()))
                    .collect()
            };
            (0..count).map(|_| word()).collect()
        };
        for _ in 0..300 {
            let rules: Vec<_> = (0..12)
                .map(|_| Rule::new(words(b"aabb*", 3), words(b"aabb*", 3)).unwrap())
                .collect();
            let policy = rules.iter().cloned().fold(Policy::default(), Policy::rule);
            for (from, to) in words(b"ab", 30).iter().zip(&words(b"ab", 30)).filter(|(a, b)| a != b)
            {
                let has = |side: &[Pattern], name| side.iter().any(|pattern| pattern.matches(name));
                let first =
                    rules.iter().position(|rule| has(&rule.from, from) && has(&rule.to, to));
                let found = policy.find(&id(from), &id(to), None);
                assert_eq!(
                    found,
                    first.map(|at| Admission::Rule(at, &rules[at])),
                    "{from} {to} {rules:?}"
                );
            }
        }
    }

    #[test]
    fn a_blank_entry_names_nobody() {
        let parent: AgentId = "p".parse().unwrap();
        let policy = Policy::default().allow([""]).allow_subagents(parent.clone(), [" "]).unwrap();
        assert!(!policy.mentions(&AgentId::main()));
        assert!(!policy.may_spawn(&parent, &AgentId::main()));
    }
}
