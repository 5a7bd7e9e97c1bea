//! Python's and Node's `check`, with many in flight, beside `handseal check` on the same messages.

use anyhow::Result;

use super::check::{self, MESSAGES};
use crate::{
    measure::{Rate, compare},
    script::{self, Language},
    site::Site,
    table::Row,
};

const IN_FLIGHT: usize = 1000;

pub(super) fn run() -> Result<Vec<Row>> {
    let row = |call: &str, language| -> Result<Row> {
        let rates = compare(|| check::from_file(None), || measure(language))?;
        Ok(Row::new(&format!("{call}, {IN_FLIGHT} in flight"), "the command", &rates))
    };
    Ok(vec![row("Python `check_async`", Language::Python)?, row("Node `check`", Language::Node)?])
}

/// The script times itself, from reading the file to closing the home.
fn measure(language: Language) -> Result<Rate> {
    let site = Site::new()?;
    let args = [check::write_requests(&site)?.into(), IN_FLIGHT.to_string().into()];
    let seconds: f64 = script::run(language, "in_flight", &site, &args)?.trim().parse()?;
    check::verify(&site, None)?;
    Ok(Rate(MESSAGES as f64 / seconds))
}
