//! The settings for turns, queues and sandboxes.

use std::collections::HashMap;

use garde::Validate;
use handseal_core::{AgentId, SessionKey, Sessions};
use serde::Deserialize;

/// How conversations go. Write `..Flows::default()` when you build one.
#[derive(Clone, Debug, PartialEq, Eq, Validate)]
#[garde(allow_unvalidated)]
pub struct Flows {
    /// How many turns may follow a first reply: 0 to 5.
    #[garde(range(max = 5))]
    pub max_ping_pong_turns: u8,
    /// What happens to an announce whose parent is busy.
    pub queue_mode: QueueMode,
    /// How long after the last arrival a queue is drained.
    pub queue_debounce_ms: u64,
    /// How many announces may wait for one session: at least 1.
    #[garde(range(min = 1))]
    pub queue_cap: usize,
    /// What happens beyond that.
    pub queue_overflow: Overflow,
    /// Which sessions reach only the sessions that they spawned.
    pub sandbox: Sandbox,
    /// Agents for which that differs.
    pub agent_sandboxes: HashMap<AgentId, Sandbox>,
    /// The agents that may use peer chat. If empty, all may.
    pub siblings: Vec<AgentId>,
}

impl Default for Flows {
    fn default() -> Self {
        Self {
            max_ping_pong_turns: 5,
            queue_mode: QueueMode::Collect,
            queue_debounce_ms: 1000,
            queue_cap: 20,
            queue_overflow: Overflow::Summarize,
            sandbox: Sandbox::Off,
            agent_sandboxes: HashMap::new(),
            siblings: Vec::new(),
        }
    }
}

impl Flows {
    /// A sub-agent is exempt, since it has to reach its parent and spawns nothing. A partner's agent
    /// is its own home's affair.
    pub fn confines(&self, session: &SessionKey, sessions: &Sessions) -> bool {
        !session.is_subagent()
            && session.agent().org().is_none()
            && match self.agent_sandboxes.get(session.agent()).unwrap_or(&self.sandbox) {
                Sandbox::Off => false,
                Sandbox::NonMain => *session != sessions.main_of(session.agent().clone()),
                Sandbox::All => true,
            }
    }
}

/// What happens to an announce whose parent is busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum QueueMode {
    /// It waits, and is merged with others of the same child.
    Collect,
    /// It waits, and is sent alone.
    #[serde(alias = "interrupt", alias = "queue")]
    Followup,
    /// It is handed to the run in progress, and waits if that fails.
    #[serde(alias = "steer-backlog", alias = "steer+backlog")]
    Steer,
}

/// What happens when an announce arrives at a full queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Overflow {
    /// The oldest is dropped, and the parent is told.
    Summarize,
    /// The oldest is dropped.
    Old,
    /// The new one is refused.
    New,
}

/// Which of an agent's sessions are sandboxed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sandbox {
    /// None.
    Off,
    /// All but its main one.
    NonMain,
    /// All.
    All,
}
