//! One module for each benchmark.

mod air_trust;
mod check;
mod one_shot;

use crate::table::Row;

/// A benchmark's name on the command line, and what measures it.
pub(crate) type Scenario = (&'static str, fn() -> anyhow::Result<Vec<Row>>);

pub(crate) const ALL: &[Scenario] =
    &[("check", check::run), ("one-shot", one_shot::run), ("air-trust", air_trust::run)];
