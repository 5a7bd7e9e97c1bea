//! Which agent may message which.
//!
//! An agent may always message itself. Between two agents, one of three rules must hold:
//!
//! 1. Both match a pattern given to [`Policy::allow`].
//! 2. The recipient is a sub-agent session of an agent that the sender may spawn.
//! 3. The sender is a sub-agent session of an agent that the recipient may spawn.
//!
//! The default policy has no patterns, and admits nobody.
//!
//! ```
//! use handseal_policy::{Party, Policy};
//!
//! let policy = Policy::default().allow(["researcher", "writer-*"]);
//! let (researcher, writer) = ("researcher".parse()?, "writer-2".parse()?);
//! let intern = "intern".parse()?;
//! assert!(policy.check(Party::agent(&researcher), Party::agent(&writer)).is_ok());
//! assert!(policy.check(Party::agent(&intern), Party::agent(&writer)).is_err());
//! # Ok::<(), handseal_core::InvalidAgentId>(())
//! ```

mod pattern;

use std::collections::HashMap;

use handseal_core::{AgentId, InvalidAgentId, SessionKey, text};
use pattern::Pattern;

/// Who may message whom.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    peers: Vec<Pattern>,
    children: HashMap<AgentId, Vec<Child>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Child {
    Any,
    Named(AgentId),
}

impl Policy {
    /// Lets the agents that match these patterns message each other.
    ///
    /// A pattern covers the whole id, in any letter case. `*` is any run of characters, and
    /// all else is literal, so a pattern with a character that no id has matches nobody.
    pub fn allow(mut self, patterns: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.peers.extend(patterns.into_iter().map(|pattern| Pattern::new(pattern.as_ref())));
        self
    }

    /// Lets `parent` spawn sub-agents of these agents. Fails unless each is an id or a lone `*`.
    pub fn allow_subagents(
        mut self,
        parent: AgentId,
        children: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, InvalidAgentId> {
        let listed = self.children.entry(parent).or_default();
        for child in children {
            match text::trim(child.as_ref()) {
                "" => {}
                "*" => listed.push(Child::Any),
                id => listed.push(Child::Named(id.parse()?)),
            }
        }
        Ok(self)
    }

    /// Whether `agent` matches a pattern given to [`allow`](Self::allow).
    pub fn is_peer(&self, agent: &AgentId) -> bool {
        self.peers.iter().any(|pattern| pattern.matches(agent))
    }

    /// Whether `parent` may spawn a sub-agent of `child`.
    pub fn may_spawn(&self, parent: &AgentId, child: &AgentId) -> bool {
        let names = |listed: &Child| match listed {
            Child::Any => true,
            Child::Named(id) => id == child,
        };
        parent == child || self.children.get(parent).is_some_and(|list| list.iter().any(names))
    }

    /// Judges one message.
    pub fn check(&self, from: Party<'_>, to: Party<'_>) -> Result<(), NotAllowed> {
        let allowed = from.agent == to.agent
            || (self.is_peer(from.agent) && self.is_peer(to.agent))
            || (to.subagent && self.may_spawn(from.agent, to.agent))
            || (from.subagent && self.may_spawn(to.agent, from.agent));
        allowed
            .then_some(())
            .ok_or_else(|| NotAllowed { from: from.agent.clone(), to: to.agent.clone() })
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
#[error(
    "agent \"{from}\" may not message \"{to}\": set tools.agentToAgent.enabled and list both in tools.agentToAgent.allow"
)]
pub struct NotAllowed {
    /// The sender.
    pub from: AgentId,
    /// The recipient.
    pub to: AgentId,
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
        let refused = Err(NotAllowed { from: child.clone(), to: parent.clone() });
        assert_eq!(policy.check(Party::agent(&child), Party::agent(&parent)), refused);
        assert_eq!(policy.check(Party::agent(&child), subagent(&parent)), refused);
    }

    #[test]
    fn a_blank_entry_names_nobody() {
        let parent: AgentId = "p".parse().unwrap();
        let policy = Policy::default().allow([""]).allow_subagents(parent.clone(), [" "]).unwrap();
        assert!(!policy.is_peer(&AgentId::main()));
        assert!(!policy.may_spawn(&parent, &AgentId::main()));
    }
}
