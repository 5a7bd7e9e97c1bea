//! `handseal doctor`: says what is wrong with a home.

use anyhow::Result;
use serde_json::json;

use crate::{
    Exit, Location,
    output::{self, say},
};

/// Check the config, file modes, keys, registry, nonce file and log
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handseal doctor --json")]
pub(crate) struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let findings = location.options()?.doctor()?;
        if self.json {
            output::json(&json!({ "findings": findings }))?;
        } else if findings.is_empty() {
            say!("Nothing is wrong.")?;
        } else {
            for finding in &findings {
                say!("{} {}: {}", finding.severity, finding.id, finding.message)?;
                say!("     fix: {}", finding.fix)?;
            }
        }
        Ok(if findings.is_empty() { Exit::Done } else { Exit::Warned })
    }
}
