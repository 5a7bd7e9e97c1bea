//! Tests, lints and benchmarks for the workspace.

fn main() {}
