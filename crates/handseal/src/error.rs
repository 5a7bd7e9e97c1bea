use std::path::PathBuf;

use handseal_audit::{Break, Unwritable};
use handseal_core::{AgentId, InvalidAgentId};
use handseal_gateway::{InvalidSettings, Unsendable};
use handseal_identity::{NoRandomness, PublicKey, RegistryFault};

use crate::{InvalidConfig, store::StoreError};

/// Why something was not done. Each message names the cause and, where there is one, the way out.
///
/// A message that fails its check is no error: it gets a [`Verdict`](crate::Verdict).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The folder does not exist.
    #[error("there is no home at {}: make one with `handseal init --agents A,B`", .0.display())]
    NoHome(PathBuf),
    /// `init` found a home already there.
    #[error("{} is already a home, and nothing was changed: add an agent with `handseal keys add`", .0.display())]
    HomeExists(PathBuf),
    /// A file or folder that was asked for by name does not exist.
    #[error("{} does not exist", .0.display())]
    NotFound(PathBuf),
    /// The config file is invalid.
    #[error("{}: {cause}", path.display())]
    Config {
        /// The file.
        path: PathBuf,
        /// What is wrong in it.
        cause: InvalidConfig,
    },
    /// A typed setting is out of range.
    #[error(transparent)]
    Settings(#[from] InvalidSettings),
    /// A name is not an agent's.
    #[error(transparent)]
    AgentId(#[from] InvalidAgentId),
    /// A key file or the owners file cannot be used.
    #[error("{} cannot be used: {cause}. It is never replaced; restore it from a copy, or see `handseal doctor`", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong in it.
        cause: String,
    },
    /// There is no registry to trust.
    #[error(transparent)]
    Registry(#[from] RegistryFault),
    /// Exported keys were read, and failed their check.
    #[error(transparent)]
    KeysRefused(RegistryFault),
    /// The config does not list an agent that has no registered key.
    #[error(
        "agent \"{0}\" has no key, and agents.list does not name it: check the name, or run `handseal keys add {0}`"
    )]
    Unlisted(AgentId),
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
    /// There is no such key, here or in the registry.
    #[error("there is no key for \"{0}\": make one with `handseal keys add {0}`")]
    NoKey(AgentId),
    /// Only an owner can do this.
    #[error("{} does not hold a pinned owner's key: run this where the owner key is", .0.display())]
    NotOwner(PathBuf),
    /// The key is not pinned.
    #[error("{0} is not a pinned owner: see `handseal owners list`")]
    NotPinned(PublicKey),
    /// Unpinning would change nothing.
    #[error("with no owner pinned, the local owner key is trusted anyway: pin another owner first")]
    LastOwner,
    /// The log has records, and the key that authenticates them is gone.
    #[error("the log has records, but its chain key {} is missing: check HANDSEAL_SECRETS, restore it or, if it is lost, run `handseal recover`", .0.display())]
    ChainKeyMissing(PathBuf),
    /// The log's first record was not written with this chain key.
    #[error("this chain key did not write the log: use the secrets that belong to this store")]
    WrongChainKey,
    /// The log is damaged, so nothing is added to it.
    #[error(
        "the log is broken at record {record} ({cause}): restore it from a copy, or run `handseal recover`"
    )]
    LogBroken {
        /// The position of the first bad line.
        record: u64,
        /// What is wrong with it.
        cause: Break,
    },
    /// Records that were in the log are gone.
    #[error(
        "the log had {0} records, and has been cut or replaced since: restore it from a copy, or run `handseal recover`"
    )]
    LogCut(u64),
    /// The log is not the one that its checkpoint was signed over.
    #[error(
        "the log's first {0} records are not those that its checkpoint covers: restore it from a copy, or run `handseal recover`"
    )]
    LogRewritten(u64),
    /// The stored checkpoint cannot be read.
    #[error(
        "the log's checkpoint is damaged ({0}): restore it from a copy, or run `handseal recover`"
    )]
    Checkpoint(#[from] handseal_audit::InvalidCheckpoint),
    /// The key that signs checkpoints is gone.
    #[error("the log key {} is missing: restore it or, if it is lost, make and endorse another with `handseal keys add --log`", .0.display())]
    LogKeyMissing(PathBuf),
    /// No checkpoint can be signed yet.
    #[error(
        "no owner has endorsed this home's log key: the owner runs `handseal keys add --log --public {0}` and `handseal keys export`, and you `handseal keys import`"
    )]
    LogKeyUnendorsed(PublicKey),
    /// A key that was to lose its endorsement has none.
    #[error(
        "{0} is not an endorsed log key: `handseal keys export` lists them, with the type log-key"
    )]
    NotALogKey(PublicKey),
    /// The agent's key is revoked, and it has no other.
    #[error(
        "revoked: the key of \"{0}\" is revoked; the owner gives it a new one with `handseal keys rotate {0}`"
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
    /// An export would be mixed with other files.
    #[error("{} is not empty, and nothing was written", .0.display())]
    NotEmpty(PathBuf),
    /// A file or folder is neither an export nor a proof.
    #[error("{} is neither a folder that `handseal export` wrote nor a file that `handseal prove` printed", .0.display())]
    NotEvidence(PathBuf),
    /// An event does not fit a record.
    #[error(transparent)]
    Unwritable(#[from] Unwritable),
    /// A handoff step or token was refused.
    #[error(transparent)]
    Handoff(#[from] handseal_handoff::Error),
    /// The log has no handoff with this id.
    #[error(
        "there is no handoff {0} here: check the id or, if it began in another home, give its token"
    )]
    NoHandoff(handseal_handoff::HandoffId),
    /// The policy does not let the requester hand work to that agent.
    #[error("not-allowed: {0}")]
    NotAllowed(handseal_policy::NotAllowed),
    /// An application's event breaks this rule.
    #[error("the event was not logged: {0}")]
    Event(String),
    /// The store's queues belong to another gateway.
    #[error(
        "another gateway is running on this store: stop it, or give this one its own with --store"
    )]
    GatewayRunning,
    /// The gateway that leads on a shared store does not answer.
    #[error(
        "another gateway holds the store's queues and does not answer; do both have the same chain key?"
    )]
    LeaderSilent,
    /// A log was not moved into a database.
    #[error("the import failed: {0}")]
    Import(&'static str),
    /// A second chain was about to begin beside the home's own.
    #[error(
        "the database is empty, and this home has a log of its own: move it in with `handseal store import`"
    )]
    NotImported,
    /// No connection to the gateway could be made.
    #[error("cannot reach the gateway: {0}")]
    Unreachable(std::io::Error),
    /// The gateway did not let the client in.
    #[error("the gateway did not let this client in: {0}")]
    Denied(String),
    /// No thread could be started.
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    /// A draft was not signed.
    #[error(transparent)]
    Unsendable(#[from] Unsendable),
    /// A file could not be read or written.
    #[error(transparent)]
    File(#[from] handseal_fs::Error),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// No key could be drawn.
    #[error(transparent)]
    NoRandomness(#[from] NoRandomness),
}

impl From<handseal_policy::NotAllowed> for Error {
    fn from(refusal: handseal_policy::NotAllowed) -> Self {
        Self::NotAllowed(refusal)
    }
}

impl From<handseal_handoff::Violation> for Error {
    fn from(violation: handseal_handoff::Violation) -> Self {
        Self::Handoff(violation.into())
    }
}

impl Error {
    /// Whether the rules said no, as opposed to something being broken or missing.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self,
            Self::Unsendable(Unsendable::Rejected(_))
                | Self::Denied(_)
                | Self::KeysRefused(_)
                | Self::Revoked(_)
                | Self::Unlisted(_)
                | Self::Handoff(_)
                | Self::NoHandoff(_)
                | Self::NotAllowed(_)
                | Self::Event(_)
                | Self::Unwritable(_)
                | Self::Unregistered { .. }
        )
    }
}
