//! The part of `handseal verify` that says which records signed a given content.

use std::{fs, io, path::Path};

use anyhow::{Context, Result};
use handseal::{PayloadMatch, PayloadMatches, PayloadSearch, Report};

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
    match (&found.matches[..], found.final_newline_differs) {
        ([], true) => say!(
            "No record signed this content, but one signed content that differs only by a final newline."
        ),
        ([], false) => say!(
            "No valid record signed this content. Each byte counts, so a copy that gained CRLF line endings or a byte order mark is other content. A message that had a context needs --context."
        ),
        (matches, _) => {
            say!("This content was signed in:").and_then(|()| matches.iter().try_for_each(mention))
        }
    }
}

fn mention(
    PayloadMatch { record, time, kind, signer, counterparty, interaction_id, agreed, .. }: &PayloadMatch,
) -> io::Result<()> {
    let (of, ending) = match interaction_id {
        Some(id) => (
            format!(" of handoff {id}"),
            if *agreed { "agreed by both" } else { "not confirmed by the other side" },
        ),
        None => (String::new(), if *agreed { "delivered" } else { "rejected" }),
    };
    say!("  record {record}, {time}: {kind}{of}, by {signer} to {counterparty}, {ending}")
}
