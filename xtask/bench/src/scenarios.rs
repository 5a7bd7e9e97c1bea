//! One module for each benchmark.

mod a2a;
mod air_trust;
mod check;
mod handoffs;
mod in_flight;
mod mcp;
mod one_shot;
mod partners;
mod postgres;
mod questions;
mod retention;
mod rules;
mod serve;
mod single;
mod verify;

use crate::table::Row;

/// A benchmark's name on the command line, and what measures it.
pub(crate) type Scenario = (&'static str, fn() -> anyhow::Result<Vec<Row>>);

pub(crate) const ALL: &[Scenario] = &[
    ("check", check::run),
    ("in-flight", in_flight::run),
    ("single", single::small),
    ("large", single::large),
    ("rules", rules::run),
    ("partners", partners::run),
    ("verify", verify::run),
    ("one-shot", one_shot::run),
    ("retention", retention::run),
    ("questions", questions::logs),
    ("family", questions::family),
    ("proofs", questions::proofs),
    ("serve", serve::run),
    ("postgres", postgres::run),
    ("handoffs", handoffs::run),
    ("mcp", mcp::run),
    ("a2a", a2a::run),
    ("air-trust", air_trust::run),
];
