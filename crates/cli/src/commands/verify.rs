use std::io;

use anyhow::Result;
use handseal::{Finding, Report, Severity};

use crate::{
    Exit, Place,
    output::{self, say},
};

/// Verify the log, changing nothing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handseal verify --json")]
pub(crate) struct Verify {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub(super) fn run(self, place: &Place) -> Result<Exit> {
        let report = place.open_to_read()?.verify()?;
        if self.json { output::json(&report) } else { describe(&report) }?;
        Ok(report.severity().into())
    }
}

fn describe(report: &Report) -> io::Result<()> {
    let Report { integrity, messages, .. } = report;
    pass("integrity", &format!("{} records", integrity.records), &integrity.issues)?;
    pass(
        "messages",
        &format!("{} of {} valid", messages.messages_valid, messages.messages_checked),
        &messages.issues,
    )?;
    report.notes.iter().try_for_each(|note| say!("note: {note}"))?;
    say!(
        "{}",
        match report.severity() {
            None => "The log verifies.",
            Some(Severity::Warn) => "The log verifies, with warnings.",
            Some(Severity::Fail) => "The log FAILS verification.",
        }
    )
}

fn pass(name: &str, counts: &str, findings: &[Finding]) -> io::Result<()> {
    let worst = findings.iter().map(|finding| finding.severity).max();
    say!("{name:<13} {:<5} {counts}", worst.map_or("ok".into(), |severity| severity.to_string()))?;
    findings.iter().try_for_each(|Finding { severity, issue, record, message, .. }| {
        say!("  {severity} {issue} at record {record}: {message}")
    })
}
