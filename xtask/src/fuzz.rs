//! Runs the targets in `xtask/fuzz` under libFuzzer.

use std::{fs, process::Command};

use anyhow::{Result, ensure};

use crate::{
    cargo::{cargo, root, run},
    folders::{empty, files_in},
};

/// A debug build is quicker to make. Cargo builds nothing if this version is there.
const INSTALL: &str = "install cargo-fuzz --version 0.13.2 --locked --debug --root";
/// Our code has no `unsafe` for a sanitizer to watch, and without one stable Rust will do.
/// Debug assertions and overflow checks are on.
const RUN: &str =
    "run --fuzz-dir . --sanitizer none --features libfuzzer --codegen-units 16 fuzzer";
/// Five minutes, of which quick inputs get the most.
const OPTIONS: &str =
    "-max_total_time=300 -timeout=60 -entropic_scale_per_exec_time=1 -print_final_stats=1";

/// Runs the named targets, or all, and stops at the first finding.
pub(crate) fn fuzz(names: &[&str]) -> Result<()> {
    let (package, work) = (root().join("xtask/fuzz"), root().join("target/fuzz"));
    let folders = files_in(&package.join("corpus"))?;
    let mut all = Vec::from_iter(folders.iter().filter_map(|folder| folder.file_name()?.to_str()));
    all.sort_unstable();
    ensure!(names.iter().all(|name| all.contains(name)), "the targets are: {}", all.join(", "));

    let prefix = root().join("target/cargo-fuzz");
    run(cargo(INSTALL).arg(&prefix))?;
    for name in if names.is_empty() { &all } else { names } {
        // libFuzzer adds to the first folder only.
        let corpora = [&work, &package].map(|folder| folder.join("corpus").join(name));
        fs::create_dir_all(&corpora[0])?;
        run(Command::new(prefix.join("bin/cargo-fuzz"))
            .current_dir(&package)
            .args(RUN.split(' '))
            .args(corpora)
            .arg("--")
            .args(OPTIONS.split(' '))
            .arg(format!("-artifact_prefix={}-", work.join(name).display()))
            .env("FUZZ_TARGET", name)
            .env("TMPDIR", empty(work.join("tmp"))?))?;
    }
    Ok(())
}
