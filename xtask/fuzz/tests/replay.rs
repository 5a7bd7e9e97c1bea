//! Gives each target its corpus, without libFuzzer.

use std::{collections::BTreeSet, path::Path};

use handseal_fuzz::{FINDING, TARGETS, corpus};

#[test]
fn each_seed_is_accepted_and_no_finding_comes_back() {
    for target in TARGETS {
        let mut read = (target.harness)();
        for (name, input) in corpus(target.name) {
            println!("{}/{name}", target.name);
            assert!(read(&input) || name.starts_with(FINDING), "the seed is refused");
        }
    }
}

/// `cargo xtask fuzz` takes the folders for the list of targets.
#[test]
fn the_corpus_has_a_folder_for_each_target_and_no_other() {
    let folders = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").read_dir().unwrap();
    assert_eq!(
        BTreeSet::from_iter(folders.map(|folder| folder.unwrap().file_name())),
        BTreeSet::from(TARGETS.map(|target| target.name.into()))
    );
}
