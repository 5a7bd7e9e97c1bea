//! Lets a test watch or fail what is done beneath one folder. Only tests turn this feature on.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

pub use crate::op::DiskOp;

type Watcher = Arc<dyn Fn(DiskOp<'_>) -> io::Result<()> + Send + Sync>;

static WATCHERS: Mutex<Vec<(PathBuf, Watcher)>> = Mutex::new(Vec::new());

/// The watch on a folder. It ends when dropped.
#[must_use]
pub struct Watch(Watcher);

/// Shows `watcher` each call beneath `folder` before it is made. An error takes the call's place.
///
/// The watcher stands in for the drive, so no sync goes further. A folder's latest watch counts.
pub fn watch(
    folder: &Path,
    watcher: impl Fn(DiskOp<'_>) -> io::Result<()> + Send + Sync + 'static,
) -> Watch {
    let watcher: Watcher = Arc::new(watcher);
    watchers().push((folder.into(), watcher.clone()));
    Watch(watcher)
}

impl Drop for Watch {
    fn drop(&mut self) {
        watchers().retain(|(_, watcher)| !Arc::ptr_eq(watcher, &self.0));
    }
}

pub(crate) fn announce(call: DiskOp<'_>) -> io::Result<()> {
    let (DiskOp::Make(path)
    | DiskOp::Write(path, _)
    | DiskOp::Cut(path, _)
    | DiskOp::Rewrite(path, _)
    | DiskOp::Sync(path)
    | DiskOp::Rename(path)) = call;
    let found = watchers().iter().rfind(|(folder, _)| path.starts_with(folder)).cloned();
    found.map_or(Ok(()), |(_, watcher)| watcher(call))
}

pub(crate) fn is_watched(path: &Path) -> bool {
    watchers().iter().any(|(folder, _)| path.starts_with(folder))
}

fn watchers() -> MutexGuard<'static, Vec<(PathBuf, Watcher)>> {
    WATCHERS.lock().unwrap_or_else(PoisonError::into_inner)
}
