//! Takes the start off a folder of files, in steps that each leave a whole log.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use handseal_fs::Error;

use super::segments::{CARRIED, OWN, Segments, file_name, number, numbered_files, text};
use crate::{Log, NewStart, StoreError};

/// Readers take no lock, and open a file only when they get to it. This lets the quick ones finish.
const GRACE: Duration = Duration::from_millis(200);

/// Writes the carried file, which is the one step that makes the cut. Call it under the lock.
pub(super) fn cut(folder: &Path, log: &Segments, start: &NewStart<'_>) -> Result<(), StoreError> {
    let record = log.read(start.record.cursor).next().transpose()?;
    if log.own().start != start.was || record.as_ref() != Some(start.record) {
        return Err(NewStart::overtaken());
    }
    // From now on the first file's name says where its bytes belong.
    for file in log.files().iter().filter(|file| file.end > start.cursor) {
        let named = number(&file.path);
        if named != Some(file.start) && (file.start <= start.cursor || named <= Some(start.cursor))
        {
            let (path, name) = (file.path.display(), file_name(file.start, OWN));
            return Err(StoreError::new(format!("{path} is misnamed: rename it to {name}")));
        }
    }
    handseal_fs::replace(&folder.join(file_name(start.cursor, CARRIED)), &text(start.carried))
        .map_err(StoreError::new)
}

/// Copies the log's part of its first file into a file of its own. Returns the files that are then
/// unused. Call it under the lock.
pub(super) fn split(folder: &Path, log: &Segments) -> Result<Vec<PathBuf>, Error> {
    let start = log.own().start;
    if let Some(first) = log.files().first().filter(|file| file.start < start) {
        handseal_fs::replace(&folder.join(file_name(start, OWN)), &log.rest_of(first, start)?)?;
    }
    let mut unused = [numbered_files(folder, OWN)?, numbered_files(folder, CARRIED)?].concat();
    unused.retain(|file| number(file) < Some(start));
    Ok(unused)
}

pub(super) fn remove(unused: &[PathBuf]) -> Result<(), Error> {
    if !unused.is_empty() {
        std::thread::sleep(GRACE);
    }
    unused.iter().try_for_each(|file| handseal_fs::remove(file))
}
