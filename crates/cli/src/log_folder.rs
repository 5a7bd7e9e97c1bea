//! The options by which a command that only reads takes an export or an archive.

use std::path::PathBuf;

use anyhow::Result;
use handseal::{Clock, LogFolder, PublicKey, Severity, SystemClock};

use crate::{Exit, output::remark};

/// `verify` lists the rest.
const MAX_FAILURES: usize = 10;

/// What to read, if not this home's log.
#[derive(clap::Args)]
pub(crate) struct Folder {
    /// Read this export or archive, with no home. It is verified first
    #[arg(long, value_name = "DIR")]
    log: Option<PathBuf>,
    /// The owner's public key, without which anybody could have written DIR. Can repeat
    #[arg(long, value_name = "KEY", requires = "log", allow_hyphen_values = true, value_parser = PublicKey::from_pasted)]
    owner: Vec<PublicKey>,
}

impl Folder {
    /// Opens the folder, if one was given, and says what was checked.
    pub(crate) fn open(&self) -> Result<Option<LogFolder>> {
        let Some(path) = &self.log else { return Ok(None) };
        let folder = LogFolder::open(path, &self.owner, SystemClock.now())?;
        let report = folder.report();
        remark(if report.is_unpinned() {
            "note: The records match the folder's checkpoint, and their signatures were checked with the keys that it names itself. Anybody could have written it: give --owner to check who did."
        } else {
            "note: The records match the folder's checkpoint, and their signatures were checked against the owner key. For warnings, partners' keys, witnesses and kept checkpoints, run `handseal verify`."
        });
        let beyond = report.evidence.as_ref().map_or(0, |it| it.records_beyond_checkpoint);
        if beyond > 0 {
            remark(format_args!(
                "warning: {beyond} records lie beyond the checkpoint, and are left out"
            ));
        }
        let mut failures = report.findings().filter(|it| it.severity == Severity::Fail);
        for it in failures.by_ref().take(MAX_FAILURES) {
            remark(format_args!("fail {} at record {}: {}", it.issue, it.record, it.message));
        }
        if let more @ 1.. = failures.count() {
            remark(format_args!("{more} more failures: `handseal verify` lists them"));
        }
        Ok(Some(folder))
    }
}

/// How a command exits that has read this folder, or else the home's log.
pub(crate) fn exit(folder: Option<&LogFolder>) -> Exit {
    let worst = folder.and_then(|folder| folder.report().severity());
    worst.filter(|worst| *worst == Severity::Fail).into()
}

/// What is added to a line for people about something that has these failures.
pub(crate) fn mark(failures: &[&str]) -> String {
    if failures.is_empty() { String::new() } else { format!("  FAILS ({})", failures.join(", ")) }
}
