//! What can be wrong with an envelope, a registry or a partner's bundle.

use std::time::Duration;

use handseal_core::{AgentId, Digest, OrgName, Timestamp};

use crate::PublicKey;

/// Why an envelope does not verify. The variants stand in the order of the checks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// There is no envelope.
    #[error("the request has no agentEnvelope")]
    Unsigned,
    /// The envelope has the wrong shape.
    #[error("agentEnvelope is malformed: {0}")]
    Schema(String),
    /// There is no trusted registry.
    #[error("{0}")]
    Registry(RegistryFault),
    /// It is between organisations, and this one, whose name is given, is neither of them.
    #[error("{}", match .0 {
        Some(own) => format!("it was signed between two other organisations, and this one is \"{own}\""),
        None => "it is between two organisations, and this one has no name: its owner runs `handseal org name NAME`".into(),
    })]
    OtherOrg(Option<OrgName>),
    /// The sender's organisation does not vouch for the key, or is refused.
    #[error(transparent)]
    Partner(#[from] PartnerFault),
    /// The registry does not list the sender.
    #[error("agent \"{0}\" is not in the registry: the owner adds it with `handseal keys add {0}`")]
    UnknownSender(AgentId),
    /// The registry lists another key for the sender.
    #[error("key {} is not the one registered for agent \"{agent}\": if it was rotated elsewhere, take in the new keys with `handseal keys import`", key_id.short())]
    UnknownKey {
        /// The claimed sender.
        agent: AgentId,
        /// The key that the envelope names.
        key_id: Digest,
    },
    /// The key had been replaced by the time that this is dated.
    #[error("key {} of agent \"{agent}\" was retired at {at}, before this was signed", key_id.short())]
    Retired {
        /// The claimed sender.
        agent: AgentId,
        /// The key.
        key_id: Digest,
        /// When it retired.
        at: Timestamp,
    },
    /// The key has been replaced, and a wrong clock dated that in the future.
    #[error(
        "key {} of agent \"{agent}\" was retired by a clock far ahead of this one, as of {at}: check both clocks, and sign again with the new key",
        key_id.short()
    )]
    RetiredAhead {
        /// The claimed sender.
        agent: AgentId,
        /// The key.
        key_id: Digest,
        /// The date of the retirement.
        at: Timestamp,
    },
    /// The owner has revoked the key.
    #[error("key {} of agent \"{agent}\" is revoked as of {since}", key_id.short())]
    Revoked {
        /// The claimed sender.
        agent: AgentId,
        /// The key.
        key_id: Digest,
        /// From when it cannot be trusted.
        since: Timestamp,
    },
    /// The sender's key did not sign these fields.
    #[error("the signature does not match the envelope: it was forged, or changed after signing")]
    BadSignature,
    /// The signed session belongs to another agent than the signer.
    #[error("agent \"{signer}\" signed for a session of agent \"{owner}\"")]
    SenderSession {
        /// Who signed.
        signer: AgentId,
        /// Whose session it is.
        owner: AgentId,
    },
    /// The content is not what was signed.
    #[error("the message, its context or its attachments are not what was signed")]
    Payload,
    /// The envelope is for another recipient.
    #[error("the envelope was signed for {signed:?}, not for {actual:?}")]
    Recipient {
        /// The recipient in the envelope, cut short.
        signed: String,
        /// Where the request is going, cut short.
        actual: String,
    },
    /// The envelope is dated outside the window.
    #[error(
        "the message is dated {:.3} s {} this clock ({now}), and the limit is {} s (maxAgeSeconds): check both clocks, and sign again",
        timestamp.distance(*now).as_secs_f64(),
        if timestamp < now { "behind" } else { "ahead of" },
        window.as_secs()
    )]
    Stale {
        /// The envelope's date.
        timestamp: Timestamp,
        /// The receiver's time.
        now: Timestamp,
        /// How far the two may differ.
        window: Duration,
    },
}

impl Fault {
    /// The name under which a verifier reports it, when it is found in a log.
    pub fn issue(&self) -> &'static str {
        match self {
            Self::Unsigned => "missing_signature",
            Self::Schema(_) => "malformed_record",
            Self::Registry(_) | Self::UnknownSender(_) | Self::Partner(_) => "unknown_key",
            Self::UnknownKey { .. } | Self::Retired { .. } | Self::RetiredAhead { .. } => {
                "key_mismatch"
            }
            Self::Revoked { .. } => "key_revoked",
            Self::BadSignature => "signature_invalid",
            Self::SenderSession { .. }
            | Self::OtherOrg(_)
            | Self::Payload
            | Self::Recipient { .. }
            | Self::Stale { .. } => "record_mismatch",
        }
    }

    /// The reason code, which is stable.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Unsigned => "unsigned",
            Self::Schema(_) => "schema",
            Self::Registry(fault) => fault.code(),
            Self::UnknownSender(_)
            | Self::UnknownKey { .. }
            | Self::Retired { .. }
            | Self::RetiredAhead { .. } => "unknown-sender",
            Self::Revoked { .. } => "revoked",
            Self::BadSignature => "bad-signature",
            Self::SenderSession { .. } => "sender-session-mismatch",
            Self::Payload => "payload-mismatch",
            Self::Recipient { .. } | Self::OtherOrg(_) => "recipient-mismatch",
            Self::Partner(fault) => fault.code(),
            Self::Stale { .. } => "stale",
        }
    }
}

const WAY_OUT: &str = "import an unchanged `handseal keys export` or, if the fault is in this home's own file, run `handseal recover`";

/// Why there is no registry to trust.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RegistryFault {
    /// There is none.
    #[error(
        "there is no registry: get one from the owner with `handseal keys export` and `keys import` or, if it was lost, run `handseal recover`"
    )]
    Missing,
    /// It, or the list of owners, cannot be read.
    #[error("{0}")]
    Unreadable(String),
    /// It is not JSON with a registry's members.
    #[error("the registry is malformed ({0}): {WAY_OUT}")]
    Shape(String),
    /// It has a version other than 1.
    #[error("the registry has version {0}, and this handseal reads version 1")]
    Version(u32),
    /// The owner's statements cannot be read, and a revocation may be among them.
    #[error("the owner's statements are damaged ({0}): {WAY_OUT}")]
    Statements(String),
    /// It has no signature.
    #[error("the registry is not signed: {WAY_OUT}")]
    Unsigned,
    /// Its entries are not the ones that were signed.
    #[error("the registry was changed after it was signed: {WAY_OUT}")]
    Altered,
    /// Its signature does not verify.
    #[error("the registry's signature does not verify: {WAY_OUT}")]
    BadSignature,
    /// It lists an agent twice.
    #[error("the registry lists agent {0:?} twice")]
    Duplicate(String),
    /// Its signer is not pinned.
    #[error(
        "the registry is signed by {0}, which is not a pinned owner: see `handseal owners list`"
    )]
    Untrusted(PublicKey),
    /// It takes agents from the owner who registered them, and nobody has said that it may.
    #[error(
        "{0}: to go by the registry in the log, run `handseal recover`; to go by another, give it to `handseal keys import --replace`"
    )]
    Takeover(#[from] Takeover),
    /// The log has seen a later version.
    #[error(
        "the registry of {found} is older than the one of {logged} in the log: run `handseal recover`, or import a newer one"
    )]
    RolledBack {
        /// The date of this version.
        found: Timestamp,
        /// The date of the last version in the log.
        logged: Timestamp,
    },
    /// A joined home has not heard from its gateway for too long, and may have missed a revocation.
    #[error(
        "this home {}, and trusts its keys for only {} s (keysExpireSeconds) after it has: {SYNC}",
        heard.map_or("has no record of hearing from its gateway".into(), |at| format!("last heard from its gateway at {at}")),
        limit.as_secs()
    )]
    Expired {
        /// When it last heard.
        heard: Option<Timestamp>,
        /// How long it trusts its keys after that.
        limit: Duration,
    },
    /// A joined home's clock was set back, so it cannot tell how old its keys are.
    #[error(
        "this home last heard from its gateway at {heard}, and its clock now shows {now}, so its keys may be of any age: {SYNC}"
    )]
    HeardAhead {
        /// When it last heard.
        heard: Timestamp,
        /// The time now.
        now: Timestamp,
    },
}

const SYNC: &str =
    "it resumes once it reaches the gateway, and `handseal keys sync` says why it cannot";

impl RegistryFault {
    /// The reason code, which is stable.
    pub fn code(&self) -> &'static str {
        if self.is_expiry() { "keys-expired" } else { "registry" }
    }

    /// Whether it ends when the home next hears from its gateway.
    pub fn is_expiry(&self) -> bool {
        matches!(self, Self::Expired { .. } | Self::HeardAhead { .. })
    }
}

/// A registry that would remove or replace keys which an unrelated owner registered.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the registry signed by {owner} would remove or replace the key of \"{first}\"{}, which another owner registered",
    if *others > 0 { format!(" and {others} more") } else { String::new() }
)]
#[non_exhaustive]
pub struct Takeover {
    /// Who signed it.
    pub owner: PublicKey,
    /// One agent that would lose its key.
    pub first: AgentId,
    /// How many others would.
    pub others: usize,
}

/// Why a partner's agent is not believed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum PartnerFault {
    #[error(
        "\"{0}\" is not a partner: the owner adds it with `handseal partners add {0} --owner KEY`"
    )]
    Unknown(String),
    #[error("partner \"{0}\" has no bundle here under its pinned owner: {REFRESH}")]
    NoBundle(OrgName),
    #[error("the bundle of partner \"{0}\" expired at {1}: {REFRESH}")]
    Expired(OrgName, Timestamp),
    #[error(
        "the bundle of partner \"{0}\" was issued at {1}, and this clock shows {2}, so it may be of any age: check the clock, or {REFRESH}"
    )]
    Ahead(OrgName, Timestamp, Timestamp),
    #[error("the last bundle of its organisation does not give \"{0}\" key {id}: if that is new, {REFRESH}", id = .1.short())]
    UnknownKey(AgentId, Digest),
    #[error("what the log holds of partner \"{0}\" cannot be read: {1}")]
    Unreadable(String, String),
}

const REFRESH: &str =
    "run `handseal partners refresh`, or give a new bundle to `handseal partners import`";

impl PartnerFault {
    /// The reason code, which is stable.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Expired(..) | Self::Ahead(..) => "partner-expired",
            _ => "unknown-sender",
        }
    }
}

/// Why a bundle is not accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum BundleFault {
    #[error("it is not a bundle, which `handseal org bundle` prints")]
    NotABundle,
    #[error("the bundle is damaged, as by an e-mail's line breaks, so get it again as a file: {0}")]
    Malformed(String),
    #[error("the bundle has version {0}, which needs a newer handseal")]
    Version(u32),
    #[error("the bundle is over the limit of 512 KiB, or of 256 rotations of its owner")]
    TooLarge,
    #[error("the bundle's keys are not those that its owner signed")]
    Altered,
    #[error("the bundle's renewal is not signed by the key that its owner names for that")]
    BadRenewal,
    #[error(
        "the bundle is of \"{0}\", which is not a partner: the owner adds it with `handseal partners add {0} --owner KEY`"
    )]
    NotAPartner(OrgName),
    #[error(
        "the bundle is signed by {1}, which is neither the owner's key given for \"{0}\" nor its successor: ask the partner for its key by another route"
    )]
    Untrusted(OrgName, PublicKey),
    #[error(
        "the bundle is signed by {0}, and the one held here by an owner that it does not succeed. If the partner has lost that later key, it has to make a new owner key, which you pin with `handseal partners add`"
    )]
    Replaced(PublicKey),
    #[error("the bundle is of {0}, and older than the one of {1} that is held here")]
    RolledBack(Timestamp, Timestamp),
    #[error(
        "the bundle's keys are of {0}, and older than those of {1} that are held here: if the partner was restored from a back-up, its owner runs `handseal recover --restored`"
    )]
    OlderKeys(Timestamp, Timestamp),
    #[error("the bundle is of \"{0}\", and not of \"{1}\"")]
    OtherOrg(OrgName, OrgName),
    #[error("the bundle has the same date or counter as the one held here, and other content")]
    Equivocal,
    #[error("the bundle was issued at {0}, and this clock shows {1}: check both clocks")]
    Ahead(Timestamp, Timestamp),
    #[error("the bundle expired at {0}, and this clock shows {1}: ask for a new one")]
    Expired(Timestamp, Timestamp),
    #[error(
        "the bundle leaves out {0} earlier revocations, and at most 1,000 are kept for a partner: its owner has to state them again"
    )]
    DropsRevocations(usize),
}
