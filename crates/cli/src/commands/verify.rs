use std::io;

use anyhow::Result;
use handseal::{Finding, Report, Severity};

use crate::{
    Exit, Place,
    evidence::Evidence,
    output::{self, say},
};

/// Verify the log, changing nothing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handseal verify --json")]
pub(crate) struct Verify {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Show only the handoffs pass. A broken chain still fails
    #[arg(long)]
    handoffs_only: bool,
    #[command(flatten)]
    evidence: Evidence,
}

impl Verify {
    pub(super) fn run(self, place: &Place) -> Result<Exit> {
        let verified = self.evidence.verify(place)?;
        let report = verified.report();
        let Report { integrity, completeness, handoffs, messages, .. } = report;
        let open = if handoffs.handoffs_open > 0 {
            format!(", {} open", handoffs.handoffs_open)
        } else {
            String::new()
        };
        let passes = [
            Pass {
                name: "integrity",
                findings: &integrity.issues,
                counts: format!("{} records", integrity.records),
            },
            Pass {
                name: "completeness",
                findings: &completeness.issues,
                counts: format!(
                    "{} of {} sessions complete",
                    completeness.sessions_complete, completeness.sessions_checked
                ),
            },
            Pass {
                name: "handoffs",
                findings: &handoffs.issues,
                counts: format!(
                    "{} of {} valid{open}",
                    handoffs.handoffs_valid, handoffs.handoffs_checked
                ),
            },
            Pass {
                name: "messages",
                findings: &messages.issues,
                counts: format!(
                    "{} of {} valid",
                    messages.messages_valid, messages.messages_checked
                ),
            },
        ];
        let is_shown = |pass: &Pass<'_>| {
            !self.handoffs_only
                || pass.name == "handoffs"
                || (pass.name == "integrity" && !integrity.valid)
        };
        let (shown, hidden): (Vec<_>, Vec<_>) = passes.into_iter().partition(is_shown);
        let worst = shown.iter().filter_map(Pass::severity).max();
        if !self.json {
            describe(&shown, &report.notes, worst)?;
        } else if hidden.is_empty() {
            output::json(&verified)?;
        } else {
            let mut members: serde_json::Map<_, _> =
                serde_json::from_value(serde_json::to_value(&verified)?)?;
            members.retain(|member, _| hidden.iter().all(|pass| pass.name != member));
            output::json(&members)?;
        }
        Ok(worst.into())
    }
}

struct Pass<'a> {
    name: &'static str,
    counts: String,
    findings: &'a [Finding],
}

impl Pass<'_> {
    fn severity(&self) -> Option<Severity> {
        self.findings.iter().map(|finding| finding.severity).max()
    }
}

fn describe(passes: &[Pass<'_>], notes: &[String], worst: Option<Severity>) -> io::Result<()> {
    for pass in passes {
        say!(
            "{:<13} {:<5} {}",
            pass.name,
            pass.severity().map_or("ok".into(), |severity| severity.to_string()),
            pass.counts
        )?;
        for Finding { severity, issue, record, message, .. } in pass.findings {
            say!("  {severity} {issue} at record {record}: {message}")?;
        }
    }
    notes.iter().try_for_each(|note| say!("note: {note}"))?;
    say!(
        "{}",
        match worst {
            None => "The log verifies.",
            Some(Severity::Warn) => "The log verifies, with warnings.",
            Some(Severity::Fail) => "The log FAILS verification.",
        }
    )
}
