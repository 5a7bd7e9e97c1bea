//! `handseal verify` on a million records, from the start of the process to its exit.

use anyhow::{Result, ensure};

use crate::{
    baseline,
    logs::{self, Contents},
    measure::{Comparison, Memory, Rate, compare_in},
    table::Row,
};

const RECORDS: usize = 1_000_000;
const ROUNDS: usize = 2;

pub(super) fn run() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (contents, name, valid, mebibytes) in [
        (Contents::Messages, "signed messages", ("/messages/messages_valid", RECORDS), 128),
        (
            Contents::Handoffs,
            "records of finished handoffs",
            ("/handoffs/handoffs_valid", RECORDS / 4),
            256,
        ),
    ] {
        let (site, mut peak) = (logs::site(contents, RECORDS)?, Memory(0));
        site.home.checkpoint()?;
        let best = compare_in(
            ROUNDS,
            || baseline::limit(RECORDS / 4),
            || {
                let (report, start, memory) =
                    site.measured(&site.command(&["verify", "--json"]))?;
                let rate = Rate::since(start, RECORDS);
                ensure!(
                    report.pointer(valid.0).is_some_and(|count| *count == valid.1),
                    "verify gave {report}"
                );
                peak.0 = peak.0.max(memory.0);
                Ok(rate)
            },
        )?;
        rows.push(Row::new(&format!("`verify`, a million {name}"), "the limit", &best));
        rows.push(Row::new(
            "The same, peak memory",
            "the target",
            &Comparison { baseline: Memory(mebibytes << 10), subject: peak },
        ));
    }
    Ok(rows)
}
