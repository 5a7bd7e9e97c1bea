//! The names in a record's `action`. Those of a handoff's steps are with their own format.

/// A decision on an `agent` request.
pub const AGENT_MESSAGE: &str = "agent.message.verify";
/// A decision on a `sibling.send` request.
pub const SIBLING_MESSAGE: &str = "sibling.message.verify";
/// A handoff step that was refused because the two agents disagree about content.
pub const HANDOFF_ALERT: &str = "handoff.alert";
/// A new version of the registry.
pub const REGISTRY: &str = "registry.update";
/// A change to the pinned owners.
pub const OWNERS: &str = "owners.update";
/// An owner's statement.
pub const STATEMENT: &str = "keys.statement";
/// The first record of a log that replaces a broken one.
pub const RECOVER: &str = "log.recover";
/// An unfinished write was set aside.
pub const REPAIR: &str = "log.repair";
/// A step of a conversation did not happen.
pub const GATEWAY_SKIP: &str = "gateway.skip";
/// A message that had been accepted was not seen through.
pub const GATEWAY_DROP: &str = "gateway.drop";
/// A gateway delivered a message of its own.
pub const GATEWAY_NOTICE: &str = "gateway.notice";
/// An application opens a session of events.
pub const SESSION_START: &str = "session.start";
/// It closes that session.
pub const SESSION_END: &str = "session.end";

/// The starts of the names that an application may not use, those to come included.
pub const RESERVED: &[&str] = &[
    "agent.message.",
    "sibling.message.",
    "handoff.",
    "handoff_",
    "registry.",
    "owners.",
    "keys.",
    "log.",
    "gateway.",
];
