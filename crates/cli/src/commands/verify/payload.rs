//! The part of `handseal verify` that says which records signed a given content.

use std::{fs, io, path::Path};

use anyhow::{Context, Result};
use handseal::{PayloadMatches, PayloadSearch, Report};

use crate::{input, output::say};

/// Both files count byte for byte, since that is how they were signed.
pub(super) fn read(payload: &Path, context: Option<&Path>) -> Result<PayloadSearch> {
    let unreadable = |file: &Path| format!("cannot read {}", file.display());
    let context = context
        .map(|file| fs::read_to_string(file).with_context(|| unreadable(file)))
        .transpose()?;
    PayloadSearch::new(input::open(Some(payload))?, context.as_deref())
        .with_context(|| unreadable(payload))
}

pub(super) fn describe(found: &PayloadMatches, report: &Report) -> io::Result<()> {
    say!()?;
    if !report.vouches_for_all() {
        say!("The records that nothing vouches for were not searched.")?;
    }
    say!("{}", found.summary("--context"))?;
    found.matches.iter().try_for_each(|found| say!("  {found}"))
}
