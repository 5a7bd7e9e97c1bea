//! Noticing that a file has changed, without reading it.

use std::{
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, SystemTime},
};

/// File times move in kernel ticks, so two writes this close together can bear the same time.
const TICK: Duration = Duration::from_millis(25);

/// What a file looked like, to tell cheaply whether it must be read again.
///
/// Take it before reading the file. The default version is never current.
#[derive(Clone, Copy, Debug, Default)]
pub struct FileVersion {
    state: Option<State>,
    settled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct State {
    inode: u64,
    len: u64,
    changed: SystemTime,
}

impl FileVersion {
    /// The version of the file at `path`, which need not exist.
    pub fn of(path: &Path) -> Self {
        let state = State::of(path);
        let fresh = |state: State| state.changed.elapsed().is_ok_and(|age| age < TICK);
        Self { state, settled: !state.is_some_and(fresh) }
    }

    /// The file's length, or 0 if there is none.
    pub fn bytes(&self) -> u64 {
        self.state.map_or(0, |state| state.len)
    }

    /// A text by which another process can tell this version. `None` if a change could go unnoticed.
    pub fn stamp(&self) -> Option<String> {
        let Some(State { inode, len, changed }) = self.state else { return Some(String::new()) };
        let changed = changed.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_nanos();
        self.settled.then(|| format!("{inode} {len} {changed}"))
    }

    /// True only if the file is certain not to have changed since.
    pub fn is_current(&self, path: &Path) -> bool {
        self.settled && self.state == State::of(path)
    }
}

impl State {
    fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        // The change time, because `cp -p` and `touch` can put the modification time back.
        let changed =
            Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
        Some(Self { inode: file.ino(), len: file.len(), changed: SystemTime::UNIX_EPOCH + changed })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_of_the_same_length_within_one_tick_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config");
        assert!(FileVersion::of(&path).is_current(&path));
        for text in ["a", "b", "c", "d"] {
            let before = FileVersion::of(&path);
            std::fs::write(&path, text).unwrap();
            assert!(!before.is_current(&path));
        }
    }
}
