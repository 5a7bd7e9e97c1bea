//! `handseal verify`: prints what each pass found.

mod payload;
mod witnesses;

use std::{collections::BTreeMap, io, path::PathBuf};

use anyhow::Result;
use handseal::{Finding, PayloadSearch, Report, Severity, Vouched};
use handseal_audit::{EventCounts, Standing};

use crate::{
    Exit, Location,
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
    /// Name each record that signed this content, byte for byte. Exits 1 if there is none
    #[arg(long, value_name = "FILE", conflicts_with = "db")]
    payload: Option<PathBuf>,
    /// The context that the message had
    #[arg(long, value_name = "FILE", requires = "payload")]
    context: Option<PathBuf>,
    #[command(flatten)]
    evidence: Evidence,
}

impl Verify {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let mut search = self
            .payload
            .as_deref()
            .map(|file| payload::read(file, self.context.as_deref()))
            .transpose()?;
        let verified = self.evidence.verify(location, search.as_mut().map(|search| search as _))?;
        let found = search.map(PayloadSearch::finish);
        let report = verified.report();
        let Report { integrity, completeness, handoffs, messages, .. } = report;
        let open = if handoffs.handoffs_open > 0 {
            format!(", {} open", handoffs.handoffs_open)
        } else {
            String::new()
        };
        let revoked = match handoffs.key_revoked.len() {
            0 => String::new(),
            count => format!(", {count} resting on a revoked key"),
        };
        let passes = [
            Pass {
                name: "integrity",
                findings: &integrity.issues,
                counts: match report.own_records() {
                    all if all == integrity.records => format!("{all} records"),
                    own => format!("{own} of the log's {} records", integrity.records),
                },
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
                    "{} of {} valid{open}{revoked}",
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
        let worst = report.severity_of(shown.iter().flat_map(|pass| pass.findings));
        if !self.json {
            describe(&shown, report, worst)?;
            found.iter().try_for_each(|found| payload::describe(found, report))?;
        } else if hidden.is_empty() && found.is_none() {
            output::json(&verified)?;
        } else {
            let mut members: serde_json::Map<_, _> =
                serde_json::from_value(serde_json::to_value(&verified)?)?;
            members.retain(|member, _| hidden.iter().all(|pass| pass.name != member));
            members
                .extend(found.as_ref().map(|found| ("payload".into(), serde_json::json!(found))));
            output::json(&members)?;
        }
        Ok(if found.is_some_and(|found| found.matches.is_empty()) {
            Exit::Failed
        } else {
            worst.into()
        })
    }
}

struct Pass<'a> {
    name: &'static str,
    counts: String,
    findings: &'a [Finding],
}

impl Pass<'_> {
    fn standing(&self, report: &Report) -> Standing {
        match self.name {
            "integrity" => Standing::of(self.findings),
            _ => report.standing(self.findings),
        }
    }
}

fn word(standing: Standing) -> &'static str {
    match standing {
        Standing::Passed => "ok",
        Standing::Old => "old",
        Standing::Warned => "warn",
        Standing::Unvouched => "doubt",
        Standing::Failed => "fail",
    }
}

fn describe(passes: &[Pass<'_>], report: &Report, worst: Option<Severity>) -> io::Result<()> {
    for pass in passes {
        say!("{:<13} {:<5} {}", pass.name, word(pass.standing(report)), pass.counts)?;
        for Finding { severity, issue, record, message, old, .. } in pass.findings {
            let age = if *old { "old " } else { "" };
            say!("  {age}{severity} {issue} at record {record}: {message}")?;
        }
    }
    if !report.events.is_empty() {
        let EventCounts { signed, valid, unsigned } = report.events;
        let outcome = match report.standing(&[]) {
            Standing::Passed if valid < signed => word(Standing::Failed),
            standing => word(standing),
        };
        say!(
            "{:<13} {outcome:<5} {valid} of {signed} signed are valid; {unsigned} only name an agent",
            "events"
        )?;
    }
    let mut vouched = BTreeMap::<_, Vec<_>>::new();
    for Vouched { agent, owner, given } in &report.signers {
        vouched.entry((agent.org(), owner, given)).or_default().push(agent.as_str());
    }
    for ((_, owner, given), agents) in vouched {
        let source = if *given {
            "checked against a key that you gave"
        } else {
            "on the word of the log's keeper alone"
        };
        say!("{:<13} {}: owner {owner}, {source}", "signers", agents.join(", "))?;
    }
    report.witnesses.iter().try_for_each(witnesses::describe)?;
    if let Some(unvouched) = report.evidence.as_ref().map(|evidence| &evidence.unvouched)
        && !unvouched.is_empty()
    {
        say!("note: Nothing vouches for these records, so none counts as valid: {unvouched}.")?;
    }
    if let count @ 1.. = report.messages.delivered_unverified {
        say!(
            "note: Unverified messages that warn mode delivered: {count}. `handseal audit tail --outcome flagged` lists them."
        )?;
    }
    report.notes.iter().try_for_each(|note| say!("note: {note}"))?;
    report.new_since.iter().try_for_each(|since| {
        say!("note: Findings marked old already held at the checkpoint of {since} records, and do not count.")
    })?;
    say!(
        "{}",
        match worst {
            None | Some(Severity::Warn) if report.is_unpinned() => {
                "The log is consistent, but with no owner pinned anybody could have written it."
            }
            None if report.has_old_failures() =>
                "Nothing new was found. The old failures still stand.",
            Some(Severity::Warn) if report.has_old_failures() =>
                "There are new warnings. The old failures still stand.",
            None => "The log verifies.",
            Some(Severity::Warn) => "The log verifies, with warnings.",
            Some(Severity::Fail) => "The log FAILS verification.",
        }
    )
}
