//! Tells evidence that was spoilt on its way from evidence that fails.

use handseal_audit::{
    Checkpoint, InvalidCheckpoint, Log, Malformed, Record, Report, Severity, numbered,
};

/// A copy that cannot be read. That says nothing of the log, for it or against it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unreadable {
    /// The text was never a proof.
    #[error(
        "it is neither a folder that `handseal export` wrote nor a file that `handseal prove` printed. Unpack an archive, and give the folder that holds the file `checkpoint`"
    )]
    NotEvidence,
    /// A proof is not JSON, for this reason.
    #[error(
        "the proof is not JSON ({0}). It was probably wrapped or cut short, or gained text around it, in an e-mail or a chat: ask for it as an attachment"
    )]
    Proof(String),
    /// A proof is of a later format.
    #[error("the proof has version {0}, which needs a newer handseal")]
    Version(u32),
    /// An export's file was saved again as text.
    #[error("at record {0}, {1}")]
    Line(u64, Malformed),
    /// An export's checkpoint does not parse.
    #[error("its file `checkpoint`: {0}")]
    Checkpoint(InvalidCheckpoint),
}

impl Unreadable {
    /// What a copy did to an export, if that is the first failure in its `report`.
    ///
    /// An edit that comes before it stays a failure.
    pub fn export(log: &dyn Log, report: &Report) -> Option<Self> {
        let first = report.integrity.issues.iter().find(|it| it.severity == Severity::Fail)?;
        let mut lines = numbered(log.read(0), 0).map_while(Result::ok);
        let line = lines.find(|(at, _)| at.end > first.record).map(|(_, line)| line);
        if let Some(Err(cause @ (Malformed::Converted | Malformed::Blank))) =
            line.map(|line| Record::parse(&line.bytes).map(drop))
        {
            return Some(Self::Line(first.record, cause));
        }
        let note = log.checkpoint().filter(|_| first.issue == "checkpoint_invalid")?;
        Checkpoint::parse(&String::from_utf8_lossy(note)).err().map(Self::Checkpoint)
    }
}
