//! Why the rules of a conversation refuse a message, and the limits that they name.

use std::time::Duration;

use handseal_core::AgentId;
use handseal_policy::NotAllowed;

/// How far a chain may go from the message that began it.
pub(crate) const MAX_HOPS: u32 = 16;
/// A ring in which each run sends twice would otherwise make 65,536 messages.
pub(crate) const MAX_CHAIN_SENDS: u32 = 256;
/// Kurahi's limit, for each pair in a sliding minute.
pub(crate) const SIBLING_SENDS: usize = 30;

/// Why a gateway does not take a message, however well it is signed. This holds in every mode.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Refusal {
    #[error("this connection is agent \"{0}\"'s, and the message is in another's name")]
    NotYours(AgentId),
    #[error(transparent)]
    NotAllowed(NotAllowed),
    #[error(
        "it is for \"{0}\", and that is not this organisation, whose name `handseal org name` prints"
    )]
    Elsewhere(AgentId),
    #[error("a partner's agents are reached only by agents, and only while messages are checked")]
    PartnerUnchecked,
    #[error("the session key is over the limit of 2,048 bytes")]
    LongSession,
    #[error("a sandboxed session reaches only the sessions that it spawned")]
    Sandboxed,
    #[error("a sub-agent cannot spawn")]
    NestedSpawn,
    #[error(
        "agent \"{parent}\" may not spawn \"{child}\": add it to that agent's subagents.allowAgents in agents.list"
    )]
    Unspawnable { parent: AgentId, child: AgentId },
    #[error("a spawn needs a sub-agent session of its own, such as agent:<id>:subagent:<uuid>")]
    NotAChild,
    #[error(
        "peer chat is between agents of agents.list whose names have at most 32 characters, and \"{0}\" is not one"
    )]
    NotASibling(AgentId),
    #[error("it is not addressed from this run's session to the one that it answers")]
    Misaddressed,
    #[error("agent \"{0}\" is not connected, so nothing would receive the message")]
    Away(AgentId),
    #[error(
        "that session is itself waiting for this one, so neither would ever go on; send without waiting"
    )]
    Cycle,
    #[error("this chain of messages has reached its limit of {MAX_HOPS} hops")]
    Hops,
    #[error(
        "this chain has branched into its limit of {MAX_CHAIN_SENDS} messages, before its limit of hops"
    )]
    Branches,
    #[error("{0}; try again shortly")]
    Busy(&'static str),
    #[error("these two agents have reached the limit of {SIBLING_SENDS} sibling messages a minute")]
    SiblingRate(Duration),
    #[error("this connection's key has been replaced: connect again with the new one")]
    Retired,
    #[error("too many of this sender's requests were rejected; slow down")]
    RejectionRate,
    #[error("this idempotency key was used for other content: use a new key for a new message")]
    KeyReused,
}

impl Refusal {
    /// The reason code, which is stable.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NotYours(_) => "wrong-connection",
            Self::NotAllowed(_)
            | Self::PartnerUnchecked
            | Self::Sandboxed
            | Self::NestedSpawn
            | Self::Unspawnable { .. }
            | Self::NotASibling(_) => "not-allowed",
            Self::NotAChild | Self::Misaddressed | Self::Elsewhere(_) => "recipient-mismatch",
            Self::LongSession => "too-large",
            Self::Away(_) => "away",
            Self::Retired => "unauthenticated",
            Self::Cycle => "cycle",
            Self::Hops | Self::Branches => "chain-limit",
            Self::Busy(_) => "busy",
            Self::SiblingRate(_) | Self::RejectionRate => "rate-limited",
            Self::KeyReused => "idempotency-conflict",
        }
    }

    /// How long to wait, if trying again can help.
    pub fn retry_after(&self) -> Option<Duration> {
        const SOON: Duration = Duration::from_secs(1);
        match self {
            Self::SiblingRate(wait) => Some(SOON.max(*wait)),
            Self::Away(_) | Self::Busy(_) | Self::RejectionRate => Some(SOON),
            _ => None,
        }
    }
}
