//! Why something was not written to the log, or not read from it.

use std::{io, path::PathBuf};

use handseal_audit::{Break, StoreError, Unwritable};
use handseal_core::{Code, Timestamp};
use handseal_gateway::InvalidSettings;
use handseal_identity::{
    BundleFault, Fault, NoRandomness, PartnerFault, PublicKey, RegistryFault, SignError,
};

/// Why something was not done. Each message names the cause and, where there is one, the way out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A typed setting is out of range.
    #[error(transparent)]
    Settings(#[from] InvalidSettings),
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
    /// A partner's bundle was refused.
    #[error(transparent)]
    Bundle(#[from] BundleFault),
    /// An organisation is no partner, or is refused.
    #[error(transparent)]
    Partner(#[from] PartnerFault),
    /// The log has records, and the key that authenticates them is gone.
    #[error("the log has records, but its chain key {} is missing: check the secrets folder (HANDSEAL_SECRETS), restore it or, if it is lost, run `handseal recover`", .0.display())]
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
        "the log had {0} records, and has been cut, replaced or put back from an older copy since: restore the newest copy or, to go on without the lost records, run `handseal recover --restored`"
    )]
    LogCut(u64),
    /// The store holds the home's log as it once was, and the home has since used another.
    #[error(
        "this is an older copy of the home's log, which has {0} records in {1}: name that store with --store or HANDSEAL_STORE. To verify the copy, give its path and --owner. Only if the newer log is gone for good, run `handseal recover --restored` with this store"
    )]
    OlderCopy(u64, String),
    /// The home has used another store, whose log this one does not hold.
    #[error(
        "this home's log is in {0}, and nothing was done here: name that store, with --store or HANDSEAL_STORE unless it is the home itself. If it is gone for good, run `handseal recover --restored`, and give --store for the one to use from now on"
    )]
    OtherStore(String),
    /// A newer handseal has written to the log.
    #[error("record {0} of the log {1}, which this handseal does not know: use a newer handseal")]
    Unsupported(u64, String),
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
    /// A host gave no key to sign checkpoints with.
    #[error("there is no log key to sign a checkpoint: give one to `Keys::with_log_key`")]
    NoLogKey,
    /// An export would be mixed with other files.
    #[error("{} is not empty, and nothing was written", .0.display())]
    NotEmpty(PathBuf),
    /// An archive would be mixed with other files, or replace a finished one.
    #[error(
        "{} is not empty, and nothing was taken out: give a new folder. If this one is an archive, keep it, as it may be the only copy of its records: a prune that was interrupted after its cut is complete",
        .0.display()
    )]
    ArchiveFolder(PathBuf),
    /// An archive that was just written does not read back.
    #[error(
        "{} does not hold what was just written there, and nothing was taken out: the log is sound, so check that folder's disk and prune again",
        .0.display()
    )]
    ArchiveLost(PathBuf),
    /// A prune was asked to take out records that are less than a day old.
    #[error(
        "a prune keeps at least the last 24 hours, and nothing was taken out: give a time up to {0}"
    )]
    TooRecent(Timestamp),
    /// A prune would pass the last checkpoint that a witness has cosigned.
    #[error(
        "witness {name} has cosigned only {cosigned} records, so the first {records} cannot be pruned, and nothing was taken out: see why with `handseal witnesses list`, give an earlier time, or remove the witness"
    )]
    WitnessBehind {
        /// The witness.
        name: String,
        /// The size that it last cosigned.
        cosigned: u64,
        /// The number of records before the cut.
        records: u64,
    },
    /// No verifier would read the proof.
    #[error("the proof would be over the limit of 100 MiB: give the auditor a `handseal export`")]
    ProofTooLarge,
    /// The log does not extend a checkpoint of so many records.
    #[error("the log does not extend that checkpoint of {0} records: {1}")]
    NotExtended(u64, &'static str),
    /// A checkpoint of so many records is from before the log's cut.
    #[error(
        "that checkpoint of {0} records is from before the log was pruned: give the auditor the archives and a `handseal export`"
    )]
    PrunedSince(u64),
    /// No witness, or more than one, has this name or key.
    #[error(
        "{0:?} does not name one witness of this log: give a vkey from `handseal witnesses list`"
    )]
    NoWitness(String),
    /// The log has as many witnesses as it can have.
    #[error("a log has at most {} witnesses: remove one first", handseal_audit::MAX_WITNESSES)]
    TooManyWitnesses,
    /// An event does not fit a record.
    #[error(transparent)]
    Unwritable(#[from] Unwritable),
    /// A handoff step or token was refused.
    #[error(transparent)]
    Handoff(#[from] handseal_handoff::Error),
    /// The log has no handoff with this id.
    #[error(
        "there is no handoff {0} here: check the id. If it was finished before a prune, it is in the archive. If it began in another home, give its token; if it is in a gateway's log, give --gateway, or in a program use the agent's `through`"
    )]
    NoHandoff(handseal_handoff::HandoffId),
    /// The log does not reach to this record.
    #[error(
        "the log has {records} records, counted from 0, and so no record {seq}: check the number, and that this is the same log"
    )]
    NoRecord {
        /// The number that was given.
        seq: u64,
        /// How many the log has.
        records: u64,
    },
    /// The log had this record, and was pruned since.
    #[error(
        "record {0} was pruned from this log: `handseal audit tail --log DIR` reads it from its archive, unless it was discarded"
    )]
    RecordPruned(u64),
    /// The log that was being read in order no longer has this record as it was.
    #[error(
        "the log was recovered or restored, and its numbers no longer go on from record {0}: see `handseal verify`, and choose where to resume"
    )]
    Renumbered(u64),
    /// The policy does not let the requester hand work to that agent.
    #[error("not-allowed: {0}")]
    NotAllowed(handseal_policy::NotAllowed),
    /// An application's event breaks this rule.
    #[error("the event was not logged: {0}")]
    Event(String),
    /// An event's signature does not count.
    #[error("the event was not logged: {0}")]
    EventSignature(Fault),
    /// A log was not moved into a database.
    #[error("the import failed: {0}")]
    Import(&'static str),
    /// A second chain was about to begin beside the home's own.
    #[error(
        "the database is empty, and this home has a log of its own: move it in with `handseal store import`"
    )]
    NotImported,
    /// A file could not be read or written.
    #[error(transparent)]
    File(#[from] handseal_fs::Error),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// No key could be drawn.
    #[error(transparent)]
    NoRandomness(#[from] NoRandomness),
    /// A signer failed.
    #[error(transparent)]
    Signer(#[from] SignError),
}

impl From<handseal_handoff::Violation> for Error {
    fn from(violation: handseal_handoff::Violation) -> Self {
        Self::Handoff(violation.into())
    }
}

impl Error {
    /// Its stable name.
    pub fn code(&self) -> Code {
        match self {
            Self::Registry(fault) if fault.is_expiry() => Code::Refused(fault.code()),
            Self::Bundle(_) => Code::Refused("bundle"),
            Self::Partner(PartnerFault::Unreadable(..)) => Code::Setup,
            Self::Partner(fault) => Code::Refused(fault.code()),
            Self::Handoff(refusal) => refusal.code(),
            Self::NoHandoff(_) => Code::Refused("no-handoff"),
            Self::NoRecord { .. } | Self::Renumbered(_) => Code::Refused("no-record"),
            Self::RecordPruned(_) => Code::Refused("pruned"),
            Self::NotExtended(..) => Code::Refused("checkpoint-mismatch"),
            Self::NotAllowed(_) => Code::Refused("not-allowed"),
            Self::EventSignature(fault) => Code::Refused(fault.code()),
            Self::Event(_) | Self::Unwritable(_) => Code::Refused("malformed"),
            Self::Store(_) | Self::NoRandomness(_) | Self::Signer(_) => Code::Unavailable,
            Self::File(error) if error.cause.kind() == io::ErrorKind::TimedOut => Code::Unavailable,
            _ => Code::Setup,
        }
    }
}

/// Why a stream of requests ended early.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StreamError {
    /// The input is not JSON.
    #[error("line {line} is not JSON: {cause}{}", if noticed > line { format!(" (noticed on line {noticed})") } else { String::new() })]
    NotJson {
        /// The line on which the value starts, from 1.
        line: usize,
        /// The line on which reading it failed.
        noticed: usize,
        /// What was wrong there.
        cause: String,
    },
    /// The input could not be read.
    #[error("cannot read the requests: {0}")]
    Input(io::Error),
    /// The output failed. The log says which verdicts were not handed over.
    #[error("cannot write the verdicts: {0}")]
    Output(io::Error),
}
