//! Measures handseal beside a baseline, in one run. Start it with `cargo xtask bench [NAME...]`.

mod baseline;
mod gateway;
mod logs;
mod measure;
// A link to that of xtask. Unlike a `#[path]`, it is followed by `cargo package --workspace`.
#[allow(dead_code, reason = "the tests use the rest")]
mod postgres;
mod scenarios;
mod script;
mod site;
mod table;

use anyhow::{Context, Result};
use scenarios::{ALL, Scenario};

fn main() -> Result<()> {
    let named: Vec<_> = std::env::args().skip(1).map(|name| find(&name)).collect::<Result<_>>()?;
    // An interrupted run may have left logs of an older format.
    logs::clear()?;
    let mut rows = Vec::new();
    for (name, run) in if named.is_empty() { ALL } else { &named } {
        eprintln!("Measuring {name}");
        rows.extend(run().context(*name)?);
    }
    println!("{} cores, the best round of each\n", baseline::cores()?);
    table::print(&rows);
    logs::clear()
}

fn find(wanted: &str) -> Result<Scenario> {
    ALL.iter().copied().find(|(name, _)| *name == wanted).with_context(|| {
        let names: Vec<_> = ALL.iter().map(|(name, _)| *name).collect();
        format!("there is no benchmark {wanted:?}: choose from {}", names.join(", "))
    })
}
