//! What `verify --witness` prints: who cosigned, and by when the records existed.

use std::io;

use handseal::{Existed, Witnessed};

use crate::output::say;

/// `--json` has more steps.
const MAX_ROWS: usize = 12;

pub(super) fn describe(witnessed: &Witnessed) -> io::Result<()> {
    let Witnessed { origin, quorum, records, cosigners, times, .. } = witnessed;
    let of = cosigners.len();
    say!("{:<13} {records} records of {origin} are cosigned by {quorum} of {of}", "witnesses")?;
    for cosigner in cosigners {
        match cosigner.latest {
            Some(Existed { records, by }) => {
                say!("  {} cosigned {records} records at {by}", cosigner.vkey.name())?;
            }
            None => say!("  {} has no cosignature here", cosigner.vkey.name())?,
        }
    }
    let (mut times, mut first) = (times.clone(), 0);
    times.thin(MAX_ROWS);
    for Existed { records, by } in times.steps() {
        say!("  records {first} to {} existed by {by}", records - 1)?;
        first = *records;
    }
    Ok(())
}
