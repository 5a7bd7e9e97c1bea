//! `handseal prune`: takes old records out of the log.

use std::path::PathBuf;

use anyhow::Result;
use handseal::{Pruned, Timestamp, local_time};

use crate::{
    Exit, Location,
    network::Certificates,
    output::{self, say},
};

/// Move old records out of the log into an archive, while writers run
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  handseal prune --before 180d --archive archive/2026-09",
    group = clap::ArgGroup::new("to").required(true)
)]
pub(crate) struct Prune {
    /// Take out the records before this time, such as 2026-09-01 or 180d. It is at least 24 hours ago
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = local_time::parse)]
    before: Timestamp,
    /// A new or empty folder for them. After an interruption, give the same one
    #[arg(long, value_name = "DIR", group = "to")]
    archive: Option<PathBuf>,
    /// Drop them for good
    #[arg(long, group = "to")]
    discard: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    certificates: Certificates,
}

impl Prune {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let archive = self.archive.filter(|_| !self.discard);
        let pruned = self.certificates.open(location)?.prune(self.before, archive.as_deref())?;
        if self.json {
            output::json(&pruned)?;
            return Ok(Exit::Done);
        }
        let (Pruned { records, start, carried, .. }, before) =
            (pruned, local_time::display(self.before));
        match archive {
            _ if records == 0 => {
                say!("The log has no record from before {before}, and nothing was changed.")?
            }
            Some(folder) => {
                say!("Moved {records} records from before {before} to {}.", folder.display())?
            }
            None => say!("Discarded {records} records from before {before}.")?,
        }
        if start > 0 {
            say!(
                "The log starts at record {start}. It keeps copies of {carried} earlier ones, such as keys and open handoffs."
            )?;
        }
        Ok(Exit::Done)
    }
}
