//! The names in a record's `action`.

/// A decision on an `agent` request.
pub const AGENT_MESSAGE: &str = "agent.message.verify";
/// A decision on a `sibling.send` request.
pub const SIBLING_MESSAGE: &str = "sibling.message.verify";
/// A handoff's request, ack, decline, result, accept and cancel.
pub const HANDOFF_STEPS: [&str; 6] = [
    "handoff.request",
    "handoff.ack",
    "handoff.decline",
    "handoff.result",
    "handoff.accept",
    "handoff.cancel",
];
/// A handoff step that was refused because the two agents disagree about content.
pub const HANDOFF_ALERT: &str = "handoff.alert";
/// A new version of the registry.
pub const REGISTRY: &str = "registry.update";
/// A partner was added or removed, or its bundle was accepted.
pub const PARTNER: &str = "registry.partner";
/// A change to the pinned owners.
pub const OWNERS: &str = "owners.update";
/// An owner's statement.
pub const STATEMENT: &str = "keys.statement";
/// The first record of a log that replaces a broken one.
pub const RECOVER: &str = "log.recover";
/// The log goes on from an older copy, or its bars on replays were corrected.
pub const RESTORE: &str = "log.restore";
/// The log names the database instance that holds it.
pub const STORE: &str = "log.store";
/// The records up to some point are about to be taken out.
pub const PRUNE: &str = "log.prune";
/// Says exactly which records a prune has left in the log, and which it has put in an archive.
pub const CUT: &str = "log.cut";
/// An unfinished write was set aside.
pub const REPAIR: &str = "log.repair";
/// Rejections that were counted, and have no records of their own.
pub const REJECTIONS: &str = "log.rejections";
/// Verdicts that were logged, and did not reach whoever had asked for them.
pub const UNDELIVERED: &str = "log.undelivered";
/// A witness was added or removed, or refused the log as a fork.
pub const WITNESS: &str = "log.witness";
/// Witnesses cosigned a checkpoint.
pub const COSIGNED: &str = "log.cosigned";
/// A step of a conversation did not happen.
pub const GATEWAY_SKIP: &str = "gateway.skip";
/// A message that had been accepted was not seen through.
pub const GATEWAY_DROP: &str = "gateway.drop";
/// A gateway delivered a message of its own.
pub const GATEWAY_NOTICE: &str = "gateway.notice";
/// A gateway accepted a message from the operator.
pub const GATEWAY_OPERATOR: &str = "gateway.operator";
/// The access rules and the mode, under which the decisions that follow were made.
pub const GATEWAY_POLICY: &str = "gateway.policy";
/// A message or a handoff request was refused before it was sent.
pub const GATEWAY_REFUSAL: &str = "gateway.refusal";
/// An application opens a session of events.
pub const SESSION_START: &str = "session.start";
/// It closes that session.
pub const SESSION_END: &str = "session.end";

/// The starts of the names that an application may not use, those to come included.
const RESERVED: &[&str] = &[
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

/// Whether only a newer handseal can have written a record with this action.
pub fn is_unknown(name: &str) -> bool {
    const OWN: &[&str] = &[
        AGENT_MESSAGE,
        SIBLING_MESSAGE,
        HANDOFF_ALERT,
        REGISTRY,
        PARTNER,
        OWNERS,
        STATEMENT,
        RECOVER,
        RESTORE,
        STORE,
        PRUNE,
        CUT,
        REPAIR,
        REJECTIONS,
        UNDELIVERED,
        WITNESS,
        COSIGNED,
        GATEWAY_SKIP,
        GATEWAY_DROP,
        GATEWAY_NOTICE,
        GATEWAY_OPERATOR,
        GATEWAY_POLICY,
        GATEWAY_REFUSAL,
    ];
    !OWN.contains(&name) && !HANDOFF_STEPS.contains(&name) && reserved_prefix(name).is_some()
}

/// The reserved start of this action, in any letter case, if it has one.
pub fn reserved_prefix(name: &str) -> Option<&'static str> {
    let starts = |prefix: &&str| {
        name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    RESERVED.iter().copied().find(starts)
}
