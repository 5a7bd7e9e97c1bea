//! `handseal report`: writes a verification as an HTML page.

use std::{
    fs::{self, File},
    io::Read,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use handseal::{Clock, SystemClock, store::FileStore};
use handseal_report::{OPENING, Page, ReportData, Source};

use crate::{
    Exit, Location,
    evidence::{Evidence, Verified},
    output::say,
};

/// Verify the log, and write the result as one HTML page. Exits as `verify` does
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handseal report --out report.html")]
pub(crate) struct Report {
    /// The page to write. An earlier report there is replaced
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Replace FILE even if it is not a report
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    evidence: Evidence,
}

impl Report {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        self.check_destination()
            .with_context(|| format!("cannot write the report to {}", self.out.display()))?;
        let mut data = ReportData::default();
        let verified = self.evidence.verify(location, Some(&mut data))?;
        let source = match (&verified, self.evidence.path()) {
            (Verified::AirTrust(_), _) => Source::AirTrust,
            (_, Some(path)) if path.is_dir() => Source::Export,
            (_, Some(_)) => Source::Proof,
            (_, None) => Source::Home,
        };
        let page = Page::new(verified.report(), source, data, SystemClock.now());
        handseal_fs::replace(&self.out, page.to_string().as_bytes())?;
        say!("{}. Wrote {}", page.headline(), self.out.display())?;
        Ok(verified.report().severity().into())
    }

    fn check_destination(&self) -> Result<()> {
        let out = path::absolute(&self.out)?;
        let beside = out.parent().context("it is not a file")?.read_dir()?;
        ensure!(
            !beside.flatten().any(|entry| FileStore::is_log_file(&entry.path())),
            "that folder holds a log: choose another"
        );
        let Ok(existing) = out.symlink_metadata() else { return Ok(()) };
        ensure!(existing.is_file(), "it is not a plain file");
        let (real, mut inputs) = (out.canonicalize()?, self.evidence.inputs());
        ensure!(
            !inputs.any(|input| fs::canonicalize(input).is_ok_and(|input| real.starts_with(input))),
            "it is the evidence itself, or a file that it is checked with: choose another name"
        );
        ensure!(
            self.force || is_report(&out)?,
            "it exists and is not an earlier report: choose another name, or give --force"
        );
        Ok(())
    }
}

fn is_report(path: &Path) -> Result<bool> {
    let mut opening = Vec::new();
    File::open(path)?.take(OPENING.len() as u64).read_to_end(&mut opening)?;
    // An empty file, as `mktemp` leaves, has nothing to lose.
    Ok(opening.is_empty() || opening == OPENING.as_bytes())
}
