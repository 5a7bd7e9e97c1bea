//! Tests of the public interface.

mod boundary;
mod chunks;
mod plain;
mod provenance;
mod rules;

use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;

/// The rows of a file in `fixtures/payload`.
fn fixture<T: DeserializeOwned>(file: &str) -> Vec<T> {
    let path = format!("{}/../../fixtures/payload/{file}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).expect("the fixture is in the repository");
    assert!(!text.is_empty());
    text.lines().map(|line| serde_json::from_str(line).expect("each line is a case")).collect()
}

/// The same cases on every run. `PROPTEST_CASES` asks for more of them.
fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
