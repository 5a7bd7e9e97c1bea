//! The inputs in `corpus/`, which has a folder for each target.

use std::{collections::BTreeMap, fs, path::Path};

/// How the name of an input starts that once showed a fault. All others are valid input.
pub const FINDING: &str = "found-";

/// A target's inputs, by their names.
pub fn corpus(target: &str) -> BTreeMap<String, Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    let files = folder.read_dir().unwrap().map(Result::unwrap);
    files
        .map(|file| (file.file_name().display().to_string(), fs::read(file.path()).unwrap()))
        .collect()
}
