//! Tells evidence that was spoilt on its way from evidence that fails.

use handseal_audit::{
    Checkpoint, Gap, InvalidCheckpoint, Log, Malformed, Record, Report, Severity, numbered,
};
use handseal_identity::{Bundle, PublicKey};

/// A copy that cannot be read. That says nothing of the log, for it or against it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unreadable {
    /// The text was never a proof.
    #[error(
        "it is neither a folder that `handseal export` wrote nor a file that `handseal prove` printed. Give each folder that itself holds a file `checkpoint`, and unpack a zip or tar file first"
    )]
    NotEvidence,
    /// The file is this other thing, which is often mistaken for evidence.
    #[error(
        "it is neither a folder that `handseal export` wrote nor a file that `handseal prove` printed, but {0}"
    )]
    Mistaken(&'static str),
    /// It was given with evidence that it cannot be verified with.
    #[error(
        "it does not go with the rest: give only folders of one log, or only one or two proofs"
    )]
    Mixed,
    /// An export has no file with a name that `export` gives, but has this one.
    #[error(
        "{0} was probably renamed: an export's first file is 0000000000000000.jsonl, so copy the folder as it was"
    )]
    Renamed(String),
    /// A proof is not JSON, for this reason.
    #[error(
        "the proof is not JSON ({0}). It was probably wrapped or cut short, or gained text around it, in an e-mail or a chat: ask for it as an attachment"
    )]
    Proof(String),
    /// The proof of one record was given to be compared with another.
    #[error("it proves one record, and only proofs of a handoff are compared: verify it alone")]
    NotHandoff,
    /// A proof is of a later format.
    #[error("the proof has version {0}, which needs a newer handseal")]
    Version(u32),
    /// An export's file was saved again as text.
    #[error("at record {0}, {1}")]
    Line(u64, Malformed),
    /// So was an archive's last file.
    #[error("in its `.later` file, {}", Malformed::Converted)]
    Later,
    /// An export's checkpoint does not parse.
    #[error("its file `checkpoint`: {0}")]
    Checkpoint(InvalidCheckpoint),
}

impl Unreadable {
    pub(crate) fn is_log_file(text: &str) -> bool {
        let first_line = text.lines().next().unwrap_or_default().as_bytes();
        Record::parse(first_line).is_ok() || Gap::parse(first_line).is_some()
    }

    /// Says what a file is that was never a proof.
    pub(crate) fn other_file(text: &str) -> Self {
        // A byte that is not UTF-8, as gzip's second is, has been replaced.
        let is_packed = ["PK\u{3}\u{4}", "\u{1f}\u{fffd}"].iter().any(|it| text.starts_with(it))
            || text.as_bytes().get(257..262) == Some(b"ustar");
        let first_line = text.lines().next().unwrap_or_default();
        Self::Mistaken(if is_packed {
            "a zip or tar file. Unpack it, and give the folder that holds the file `checkpoint`"
        } else if Self::is_log_file(text) {
            "one file of a log. Give the whole folder that holds the file `checkpoint`"
        } else if Checkpoint::parse(text).is_ok() {
            "a checkpoint, which holds no records. Give it as a checkpoint, along with an export"
        } else if Bundle::from_json(text).is_ok() {
            "an organisation's bundle of keys. Give it as a bundle, along with an export or a proof"
        } else if PublicKey::from_pasted(text).is_ok() {
            "a public key. Give it as the owner's key, along with an export or a proof"
        } else if first_line == "<!doctype html>" {
            "a web page, such as a report, which nobody has signed. Ask for an export or a proof"
        } else {
            return Self::NotEvidence;
        })
    }

    /// What a copy did to the first line of an archive's last file, which says where the archive ends.
    pub(crate) fn archive(log: &dyn Log) -> Option<Self> {
        let line = Some(log.own().end)
            .filter(|end| *end != u64::MAX)
            .and_then(|end| log.read(end).next()?.ok())?;
        matches!(Record::parse(&line.bytes), Err(Malformed::Converted)).then_some(Self::Later)
    }

    /// What a copy did to an export, if that is the first failure in its `report`.
    ///
    /// An edit that comes before it stays a failure.
    pub fn export(log: &dyn Log, report: &Report) -> Option<Self> {
        let first = report.integrity.issues.iter().find(|it| it.severity == Severity::Fail)?;
        let mut lines = numbered(log.read(0)).map_while(Result::ok);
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
