//! `handseal check`: requests in, verdicts out.

mod stdout;

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Result;
use handseal::{Caller, Severity, Verdict};
use stdout::Stdout;

use crate::{
    Exit, Location, input,
    network::{Certificates, Following},
    output::{json_line, line},
};

/// Check requests, log each decision, and print a verdict for each as soon as it is durable
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  handseal sign --from researcher --to writer \"hello\" | handseal check --json"
)]
pub(crate) struct Check {
    /// Print each verdict as one line of JSON
    #[arg(long)]
    json: bool,
    /// The caller is the operator, whose own unsigned requests pass
    #[arg(long)]
    operator: bool,
    /// Requests, one on a line or pretty-printed [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    certificates: Certificates,
}

impl Check {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let home = location.open()?;
        let (_following, checker) = (Following::start(&home)?, home.checker()?);
        let _polling = Following::partners(&home, &self.certificates)?;
        let caller = if self.operator { Caller::Operator } else { Caller::Agent };
        widen_input();
        let mut worst = None;
        let mut output = Stdout::new(|text: &mut Vec<u8>, verdict: &Verdict| {
            worst = worst.max(severity(verdict));
            if self.json { json_line(text, verdict) } else { describe(text, verdict) }
        })?;
        checker.check_stream_to(caller, input::open(self.file.as_deref())?, &mut output)?;
        Ok(worst.into())
    }
}

/// A pipe holds some 40 requests by default, and that many would be all that share a sync. The
/// output stays narrow, since what lies in it is lost with its reader.
fn widen_input() {
    // It fails, harmlessly, on anything but a pipe.
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(rustix::stdio::stdin(), 1 << 20);
}

fn severity(verdict: &Verdict) -> Option<Severity> {
    match (verdict.delivery(), verdict.reasons()) {
        (None, _) => Some(Severity::Fail),
        (_, []) => None,
        _ => Some(Severity::Warn),
    }
}

fn describe(out: &mut impl Write, verdict: &Verdict) -> io::Result<()> {
    let from = match (verdict.signer(), verdict.claimed_sender()) {
        (Some(signer), _) => format!(" from {signer} (signature verified)"),
        (None, Some(claimed)) => format!(" from {claimed} (NOT verified)"),
        (None, None) => String::new(),
    };
    let to = verdict
        .delivery()
        .map(|delivery| format!(" to {}", delivery.session()))
        .unwrap_or_default();
    line(out, format_args!("{}{from}{to}", verdict.decision()))?;
    for reason in verdict.reasons() {
        line(out, format_args!("  {}: {reason}", reason.code()))?;
    }
    // Behind a bar, so that no line of the message can pass for a verdict.
    let mut message =
        verdict.delivery().into_iter().flat_map(|delivery| delivery.message().lines());
    message.try_for_each(|text| line(out, format!("  | {text}").trim_end_matches(' ')))
}
