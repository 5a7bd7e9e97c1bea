//! handseal under kills, power cuts, failing disks and damaged input. See `docs/testing.md`.
#![cfg(test)]

mod disk;
mod fuzz;
mod kill;
mod limits;
mod model;
mod power;
mod properties;
mod prune;
mod support;
