//! A copy of a home's files, as a back-up holds them.

use std::{
    fs,
    path::{Path, PathBuf},
};

#[derive(Default)]
pub(super) struct Snapshot(Vec<(PathBuf, Vec<u8>)>);

pub(super) fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files = Vec::from_iter(
        paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }),
    );
    files.sort();
    files
}

impl Snapshot {
    pub(super) fn take(root: &Path) -> Self {
        let files =
            ["chain", "identity", "cache"].into_iter().flat_map(|part| files_in(&root.join(part)));
        Self(files.map(|path| (path.clone(), fs::read(path).unwrap())).collect())
    }

    /// Puts back the files that `is_chosen` names. Those that it does not have are removed.
    pub(super) fn restore(&self, root: &Path, is_chosen: impl Fn(&str) -> bool) {
        let is_chosen =
            |path: &PathBuf| is_chosen(path.strip_prefix(root).unwrap().to_str().unwrap());
        files_in(root)
            .into_iter()
            .filter(is_chosen)
            .for_each(|path| fs::remove_file(path).unwrap());
        for (path, bytes) in self.0.iter().filter(|(path, _)| is_chosen(path)) {
            fs::write(path, bytes).unwrap();
        }
    }
}
