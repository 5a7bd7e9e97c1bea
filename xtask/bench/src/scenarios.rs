//! One module for each benchmark.

mod a2a;
mod air_trust;
mod check;
mod handoffs;
mod in_flight;
mod keys;
mod langgraph;
mod mcp;
mod one_shot;
mod overtaken;
mod partners;
mod pip;
mod postgres;
mod questions;
mod retention;
mod rules;
mod serve;
mod signet;
mod single;
mod slowest;
mod threads;
mod verify;

use crate::table::Row;

/// A benchmark's name on the command line, and what measures it.
pub(crate) type Scenario = (&'static str, fn() -> anyhow::Result<Vec<Row>>);

pub(crate) const ALL: &[Scenario] = &[
    ("check", check::run),
    ("in-flight", in_flight::run),
    ("single", single::small),
    ("large", single::large),
    ("threads", threads::run),
    ("rules", rules::run),
    ("partners", partners::run),
    ("verify", verify::run),
    ("one-shot", one_shot::run),
    ("overtaken", overtaken::run),
    ("pip", pip::run),
    ("retention", retention::run),
    ("questions", questions::logs),
    ("family", questions::family),
    ("proofs", keys::proofs),
    ("keys", keys::run),
    ("serve", serve::run),
    ("slowest", slowest::run),
    ("postgres", postgres::run),
    ("handoffs", handoffs::run),
    ("signet", signet::run),
    ("mcp", mcp::run),
    ("langgraph", langgraph::run),
    ("a2a", a2a::run),
    ("air-trust", air_trust::run),
];
