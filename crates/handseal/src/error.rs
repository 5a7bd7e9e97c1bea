//! The errors of a home, and the code of any error of handseal's.

use std::path::PathBuf;

use handseal_core::{AgentId, Code, InvalidAgentId, InvalidOrgName, OrgName};
use handseal_gateway::Unsendable;
use handseal_identity::{
    InvalidCode, InvalidKey, NoRandomness, PublicKey, RegistryFault, SignError, Takeover,
};
use handseal_store::StoreError;

use crate::InvalidConfig;

/// Why something was not done. Each message names the cause and, where there is one, the way out.
///
/// A message that fails its check is no error: it gets a [`Verdict`](crate::Verdict).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The folder does not exist.
    #[error("there is no home at {}: make one with `handseal init --agents A,B`, or with `handseal join`", .0.display())]
    NoHome(PathBuf),
    /// `init` found a home already there.
    #[error("{} is already a home, and nothing was changed: add an agent with `handseal keys add`", .0.display())]
    HomeExists(PathBuf),
    /// A file or folder that was asked for by name does not exist.
    #[error("{} does not exist", .0.display())]
    NotFound(PathBuf),
    /// The store that was to be verified has never been set up.
    #[error("there is no log in {0}: check the store's name")]
    NoLog(String),
    /// The config file is invalid.
    #[error("{}: {cause}", path.display())]
    Config {
        /// The file.
        path: PathBuf,
        /// What is wrong in it.
        cause: InvalidConfig,
    },
    /// A name is not an agent's.
    #[error(transparent)]
    AgentId(#[from] InvalidAgentId),
    /// Exported keys were read, and failed their check.
    #[error(transparent)]
    KeysRefused(RegistryFault),
    /// Neither the config nor the registry has this agent.
    #[error(
        "agent \"{agent}\" has no key, and agents.list does not name it: {}, or run `handseal keys add {agent}`",
        near.as_ref().map_or("check the name".into(), |near| format!("write \"{near}\" if you meant that"))
    )]
    Unlisted {
        /// The name that was given.
        agent: AgentId,
        /// The agent that it may be a slip for.
        near: Option<AgentId>,
    },
    /// No rule admits a recipient, whose name looks like a slip.
    #[error("there is no agent \"{agent}\" to send to: write \"{near}\" if you meant that")]
    UnknownRecipient {
        /// The name that was given.
        agent: AgentId,
        /// The agent that it may be a slip for.
        near: AgentId,
    },
    /// An agent's key is here, but only an owner elsewhere can register it.
    #[error(
        "the key of \"{agent}\" is not registered, and no owner key is here. The owner runs `handseal keys add {agent} --public {key}` and `handseal keys export`; take the result in with `handseal keys import`"
    )]
    Unregistered {
        /// The agent.
        agent: AgentId,
        /// Its local key.
        key: PublicKey,
    },
    /// A registered agent's private key is not here.
    #[error(
        "\"{agent}\" is registered, but {} is missing: sign where its key is, restore the file, or replace the key with `handseal keys rotate {agent}`",
        path.display()
    )]
    KeyMissing {
        /// The agent.
        agent: AgentId,
        /// Where its key should be.
        path: PathBuf,
    },
    /// The registry has another key for this agent.
    #[error(
        "another key is registered for \"{0}\": use that one, or replace it with `handseal keys rotate {0}`"
    )]
    OtherKeyRegistered(AgentId),
    /// The key is registered for this other agent.
    #[error("that key belongs to \"{0}\", and each agent needs its own")]
    KeyInUse(AgentId),
    /// `init` was given an owner elsewhere, and also a signer for one here.
    #[error("give an owner's public key or an owner's signer, not both")]
    TwoOwners,
    /// A signer's key is an owner's.
    #[error("that key is an owner's, and nothing was changed: an agent needs a key of its own")]
    KeyIsOwners,
    /// A reference or a time-out is wrong, or the signer failed when it was first asked.
    #[error(transparent)]
    InvalidSigner(#[from] handseal_signers::InvalidSigner),
    /// A rotation would have put a private key on disk in the place of the one at this reference.
    #[error(
        "the key is outside the process, at {0}, and nothing was changed: name the new one with --signer, or ask for a private key on disk with --on-disk"
    )]
    KeyIsOutside(String),
    /// A rotation was given the key that is in force.
    #[error("that signer holds the key that is already in force: to rotate, make a new key there")]
    SameKey,
    /// The key file does not hold the key of the signer that was given for it.
    #[error("{} holds another key than the signer's: to replace it, run `handseal keys rotate` or `owners rotate` with the signer", .0.display())]
    OtherKeyInFile(PathBuf),
    /// A rotation to another key than the signer's was begun earlier.
    #[error("another new key waits in {}: finish that rotation, or remove the file if the owner has not registered it", .0.display())]
    OtherKeyWaiting(PathBuf),
    /// Each time that the owner's signer had signed, the keys had been changed by someone else.
    #[error(
        "the keys kept changing while the owner's signer signed, and nothing was changed: try again"
    )]
    KeysContended,
    /// There is no such key, here or in the registry.
    #[error("there is no key for \"{0}\": make one with `handseal keys add {0}`")]
    NoKey(AgentId),
    /// Only an owner can do this.
    #[error("{} is missing, or is not the key of a current owner: run this where the owner key is", .0.display())]
    NotOwner(PathBuf),
    /// `join` was given another owner than the home trusts.
    #[error("{} trusts another owner than that. If it was made with a wrong key, and never admitted, remove it and join again; otherwise give another --home", .0.display())]
    JoinedUnderAnother(PathBuf),
    /// The key is not pinned.
    #[error("{0} is not a pinned owner: see `handseal owners list`")]
    NotPinned(PublicKey),
    /// Unpinning would change nothing.
    #[error("with no owner pinned, the local owner key is trusted anyway: pin another owner first")]
    LastOwner,
    /// A key that was to lose its endorsement has none.
    #[error(
        "{0} is not an endorsed log key: `handseal keys export` lists them, with the type log-key"
    )]
    NotALogKey(PublicKey),
    /// A log key was to be both kept and dropped.
    #[error("{0} is this home's log key, which cannot be both kept and dropped")]
    KeptLogKey(PublicKey),
    /// The agent's key is revoked, and it has no other.
    #[error(
        "revoked: the key of \"{0}\" is revoked; run `handseal keys rotate {0}` in the home that holds its key"
    )]
    Revoked(AgentId),
    /// A key cannot be registered again.
    #[error("that key was retired or revoked, and cannot be registered again")]
    KeySpent,
    /// A revocation names no key of the agent, or several.
    #[error("that is not the id of one key of \"{0}\": see `handseal keys list`")]
    UnknownKeyId(AgentId),
    /// A revocation cannot wait.
    #[error("{0} is in the future, and a revocation takes effect at once")]
    FutureRevocation(handseal_core::Timestamp),
    /// A file or folder cannot be read as an export or a proof.
    #[error("{} cannot be read, so nothing was verified: {cause}", path.display())]
    Unreadable {
        /// The file or folder.
        path: PathBuf,
        /// What is the matter with it.
        cause: handseal_verify::Unreadable,
    },
    /// An export or an archive fails the integrity pass, so none of its records is shown.
    #[error("{} fails verification, so nothing in it is shown: {} at record {}: {}. `handseal verify` lists every finding", path.display(), finding.issue, finding.record, finding.message)]
    Unverified {
        /// The folder.
        path: PathBuf,
        /// The first failure.
        finding: Box<handseal_audit::Finding>,
    },
    /// An export or an archive has no handoff with this id.
    #[error("there is no handoff {id} in {}: `handseal handoff list --log` gives the ids", path.display())]
    NotInFolder {
        /// The folder.
        path: PathBuf,
        /// The id.
        id: handseal_handoff::HandoffId,
    },
    /// A draft was not signed.
    #[error(transparent)]
    Unsendable(#[from] Unsendable),
    /// The registry's file could not be read back.
    #[error(
        "the registry would be over its limit of 16 MiB, and nothing was changed: register fewer agents, or make room with `handseal keys revoke`"
    )]
    RegistryFull,
    /// A part of an imported registry could not be logged.
    #[error(
        "an entry of that registry is too large for a record of the log, and nothing was changed: have its owner remove what handseal does not read from it, and export again"
    )]
    RegistryUnloggable,
    /// The owners file could not be read back.
    #[error(
        "the owners file would be over its limit of 16 MiB, and nothing was changed: give a shorter label, or make room with `handseal owners unpin`"
    )]
    OwnersFull,
    /// An import would take agents from the owner who registered them.
    #[error("{0}: to let it, run `handseal keys import --replace`")]
    ImportTakesOver(Takeover),
    /// A key that was to be trusted is one under which anybody can sign.
    #[error("anybody can sign for this key: give one from `handseal keys public`")]
    WeakKey,
    /// A text is not a code.
    #[error(transparent)]
    InvalidCode(#[from] InvalidCode),
    /// A code was made in a home that trusts this other owner.
    #[error(
        "the code is for another owner, {0}, and nothing was changed: approve it there, or join from a new home with the --owner that `handseal keys public --owner` prints here"
    )]
    CodeForAnotherOwner(PublicKey),
    /// A code names a key that has had its turn.
    #[error(
        "the code is for a key that was {state}, and nothing was changed: get a new code from `handseal keys rotate {agent}` in the agent's home"
    )]
    CodeForSpentKey {
        /// The agent.
        agent: AgentId,
        /// `retired` or `revoked`.
        state: &'static str,
    },
    /// A code would hand a name to a key that its holder has not vouched for.
    #[error(
        "\"{0}\" has had a key, and no key in force signed this code, so nothing was changed: if you know that the code comes from that agent, give --replace"
    )]
    NameHasHadKey(AgentId),
    /// The folder is a home that was not made by joining.
    #[error("{} is a home that has joined no gateway, and nothing was changed: give --home a new folder", .0.display())]
    NotJoinable(PathBuf),
    /// A code was asked for where the owner could rotate the key itself.
    #[error("the owner key is in this home, so no code is needed: run `handseal keys rotate`")]
    OwnerIsHere,
    /// A home has no key with which a gateway would let it in.
    #[error("this home has neither an owner key nor an agent's, so no gateway lets it in")]
    NothingToProve,
    /// A gateway passed on rules that cannot be used, for this reason.
    #[error("the gateway's access rules cannot be used: {0}")]
    GatewayRules(String),
    /// A change of keys was not begun, since the gateway could not be asked first.
    #[error("nothing was changed, since the gateway has to be asked first: {0}. Run this again")]
    NotChanged(Box<Error>),
    /// A change of keys was made in this home, and the gateway may not know of it.
    #[error(
        "the change holds in this home, but the gateway has not confirmed it: {0}. Run this again, or `handseal keys sync`"
    )]
    NotPublished(Box<Error>),
    /// This home and another gave one agent different keys.
    #[error(
        "the gateway has another key for \"{0}\", which stays, and the one registered in this home is now retired: see `handseal keys list`"
    )]
    KeyDisplaced(AgentId),
    /// Partners know an organisation by a name, and this has none.
    #[error("this organisation has no name: its owner runs `handseal org name NAME`")]
    NoOrg,
    /// A name is not an organisation's.
    #[error(transparent)]
    OrgName(#[from] InvalidOrgName),
    /// The organisation's name, which is given, can no longer be changed.
    #[error(
        "this organisation is \"{0}\" to its partners, so its name can change only once they are removed"
    )]
    OrgHasPartners(OrgName),
    /// A partner was given our own name or key.
    #[error(
        "that is this organisation's own name or owner: give the partner's name, and the key that `handseal keys public --owner` prints there"
    )]
    PartnerIsOwn,
    /// A key that was to renew the bundle is no endorsed log key.
    #[error("{0} is not an endorsed log key: run `handseal keys add --log --public {0}` first")]
    RenewerUnendorsed(PublicKey),
    /// The owner has named another key than this home's log key, which is given, to renew the bundle.
    #[error(
        "another home renews the bundle: run this there, or have the owner run `handseal org renewer {0}`"
    )]
    NotRenewer(PublicKey),
    /// The keys in force are not those that the owner last signed for partners.
    #[error(
        "the keys here are not those that the owner last signed for partners: at the owner, run `handseal keys sync`, or `org bundle` and `keys export`"
    )]
    BundleBehind,
    /// A change of keys was made, and the owner has not signed it for partners.
    #[error(
        "the change holds in this home, but is not signed for partners: {0}. Run `handseal org bundle`, or `keys sync`"
    )]
    NotRestated(Box<Error>),
    /// A partner's server gave no bundle.
    #[error("no bundle was fetched: {0}")]
    NotFetched(std::io::Error),
    /// A typed time names no single moment, for this reason.
    #[error("{0}")]
    Time(String),
    /// A path or a URL cannot be used, for this reason.
    #[error("{0}")]
    Location(String),
    /// A text breaks a rule.
    #[error(transparent)]
    Text(#[from] handseal_payload::Fault),
    /// The log, its store or a key file failed, or a handoff step or an event was refused.
    #[error(transparent)]
    Ledger(handseal_ledger::Error),
    /// A gateway did not start, or a client sent nothing.
    #[error(transparent)]
    Flow(handseal_flow::Error),
}

impl Error {
    /// Its stable name, which is the same in every language.
    pub fn code(&self) -> Code {
        match self {
            Self::Unverified { .. } => Code::Refused("unverified"),
            Self::NotInFolder { .. } => Code::Refused("no-handoff"),
            Self::AgentId(_) | Self::OrgName(_) | Self::WeakKey => Code::Malformed,
            Self::KeysRefused(_) | Self::ImportTakesOver(_) => Code::Refused("registry"),
            Self::Unlisted { .. } | Self::Unregistered { .. } => Code::Refused("unknown-sender"),
            Self::UnknownRecipient { .. } => Code::Refused("not-allowed"),
            Self::InvalidCode(_) => Code::Refused("malformed"),
            Self::CodeForAnotherOwner(_)
            | Self::CodeForSpentKey { .. }
            | Self::NameHasHadKey(_) => Code::Refused("not-approved"),
            Self::NotChanged(cause) | Self::NotPublished(cause) | Self::NotRestated(cause) => {
                cause.code()
            }
            Self::Revoked(_) => Code::Refused("revoked"),
            Self::Time(_) => Code::Refused("malformed"),
            Self::Text(fault) => Code::Refused(fault.code()),
            Self::KeysContended | Self::NotFetched(_) => Code::Unavailable,
            Self::Unsendable(cause) => cause.code(),
            Self::Ledger(cause) => cause.code(),
            Self::Flow(cause) => cause.code(),
            _ => Code::Setup,
        }
    }

    /// The code of an error whose type has been erased. `None` if it is not one of handseal's.
    pub fn code_of(error: &(dyn std::error::Error + 'static)) -> Option<Code> {
        (error.downcast_ref().map(Self::code))
            .or_else(|| error.downcast_ref().map(handseal_flow::Error::code))
            .or_else(|| error.downcast_ref().map(handseal_ledger::Error::code))
            .or_else(|| error.downcast_ref().map(handseal_handoff::Error::code))
            .or_else(|| error.downcast_ref().map(Unsendable::code))
            .or_else(|| {
                (error.is::<InvalidKey>()
                    || error.is::<InvalidAgentId>()
                    || error.is::<InvalidOrgName>())
                .then_some(Code::Malformed)
            })
            .or_else(|| error.is::<StoreError>().then_some(Code::Unavailable))
    }
}

macro_rules! from_ledger {
    ($($cause:ty),*) => {$(
        impl From<$cause> for Error {
            fn from(cause: $cause) -> Self {
                Self::Ledger(cause.into())
            }
        }
    )*};
}
from_ledger!(handseal_ledger::Error, handseal_fs::Error, StoreError, RegistryFault);
from_ledger!(handseal_handoff::Error, handseal_handoff::Violation, NoRandomness, SignError);

impl From<handseal_flow::Error> for Error {
    fn from(error: handseal_flow::Error) -> Self {
        match error {
            handseal_flow::Error::Host(code, cause) => match cause.downcast() {
                Ok(own) => *own,
                Err(other) => Self::Flow(handseal_flow::Error::Host(code, other)),
            },
            handseal_flow::Error::Unsendable(cause) => Self::Unsendable(cause),
            other => Self::Flow(other),
        }
    }
}

impl From<Error> for handseal_flow::Error {
    fn from(error: Error) -> Self {
        Self::Host(error.code(), error.into())
    }
}
