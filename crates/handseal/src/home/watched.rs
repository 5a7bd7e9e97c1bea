//! Lets a change to a file take effect while running.

use std::{path::PathBuf, sync::Mutex};

use handseal_core::lock;
use handseal_fs::FileVersion;

/// A value that is read again when one of its files changes.
pub(super) struct Watched<T> {
    paths: Vec<PathBuf>,
    last: Mutex<Option<(Vec<FileVersion>, T)>>,
}

impl<T: Clone> Watched<T> {
    pub(super) fn new(paths: Vec<PathBuf>) -> Self {
        Self { paths, last: Mutex::new(None) }
    }

    /// The value, from `read` if need be. `read` is given the value that it replaces.
    ///
    /// A value that is not `sound` is read again next time, since its cause may pass without the
    /// file changing.
    pub(super) fn get(&self, sound: impl Fn(&T) -> bool, read: impl FnOnce(Option<T>) -> T) -> T {
        let mut last = lock(&self.last);
        if let Some((versions, value)) = &*last
            && sound(value)
            && versions.iter().zip(&self.paths).all(|(version, path)| version.is_current(path))
        {
            return value.clone();
        }
        let versions = self.paths.iter().map(|path| FileVersion::of(path)).collect();
        let value = read(last.take().map(|(_, value)| value));
        last.insert((versions, value)).1.clone()
    }
}
