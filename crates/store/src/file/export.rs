//! Writes a copy of a log into a folder: all of it as an export, or its start as an archive.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use handseal_audit::{Checkpoint, numbered};
use handseal_fs::Context;

use super::segments::{
    CARRIED, CHECKPOINT, LATER, OWN, Segments, file_name, is_log_file, numbered_files, text,
};
use crate::{Log, LogLine, StoreError};

/// The files are about this large, which bounds the memory that writing them takes.
const FILE_BYTES: usize = 16 << 20;

pub(super) fn write(
    log: &dyn Log,
    checkpoint: &Checkpoint,
    folder: &Path,
) -> Result<(), StoreError> {
    copy(log, checkpoint.size(), folder)?;
    // Last, so that a copy that was cut short does not verify.
    create(folder, CHECKPOINT, checkpoint.to_string().as_bytes())
}

/// Copies the lines of so many records. Returns the offset after them.
fn copy(log: &dyn Log, records: u64, folder: &Path) -> Result<u64, StoreError> {
    let (start, mut offset, mut bytes) = (log.own().start, 0, Vec::new());
    let mut is_carried = start > 0;
    for line in numbered(log.read(0)) {
        let (at, line) = line?;
        if line.cursor >= start && std::mem::take(&mut is_carried) {
            create(folder, &file_name(offset, CARRIED), &std::mem::take(&mut bytes))?;
        }
        offset += line.span();
        bytes.extend(line.bytes);
        bytes.push(b'\n');
        if !is_carried && (bytes.len() >= FILE_BYTES || at.end >= records) {
            let name = file_name(offset.saturating_sub(bytes.len() as u64), OWN);
            create(folder, &name, &std::mem::take(&mut bytes))?;
        }
        if at.end >= records {
            break;
        }
    }
    Ok(offset)
}

fn create(folder: &Path, name: &str, bytes: &[u8]) -> Result<(), StoreError> {
    let path = folder.join(name);
    let is_new = handseal_fs::create(&path, bytes).map_err(StoreError::new)?;
    is_new.then_some(()).ok_or_else(|| StoreError::new(format!("{} is in the way", path.display())))
}

/// An archive that is being written.
pub struct Archive {
    folder: PathBuf,
    /// Where its own lines end.
    end: u64,
    /// Keeps a second prune out of the folder until the first has made its cut.
    _lock: File,
}

impl Archive {
    /// Takes a folder that is new or empty, or holds only what an interrupted prune of `log` left
    /// there. `None` if it holds anything else.
    pub fn open(folder: &Path, store: &dyn crate::Store) -> Result<Option<Self>, StoreError> {
        handseal_fs::create_folder(folder).map_err(StoreError::new)?;
        let lock = File::open(folder).cannot("open", folder).map_err(StoreError::new)?;
        lock.try_lock().map_err(|cause| match cause {
            std::fs::TryLockError::WouldBlock => {
                StoreError::new(format!("another prune is writing to {}", folder.display()))
            }
            cause => StoreError::new(format!("cannot lock {}: {cause}", folder.display())),
        })?;
        let left = leftovers(folder).map_err(StoreError::new)?;
        let Some((files, copy)) = left else { return Ok(None) };
        // Read under the folder's lock, and so after any prune that has finished this archive.
        let log = store.snapshot()?;
        let mut lines = log.read(0);
        for line in copy.read(0) {
            let line = line?;
            // If the log has only carried a record over, the prune that archived it was finished.
            let is_same = |live: LogLine| {
                live.bytes == line.bytes
                    && log.own().contains(&live.cursor) == copy.own().contains(&line.cursor)
            };
            if line.cursor >= copy.own().end {
                break;
            } else if !lines.next().transpose()?.is_some_and(is_same) {
                return Ok(None);
            }
        }
        files.iter().try_for_each(|file| handseal_fs::remove(file)).map_err(StoreError::new)?;
        Ok(Some(Self { folder: folder.into(), end: 0, _lock: lock }))
    }

    /// Copies the first so many records of `log`.
    pub fn copy(&mut self, log: &dyn Log, records: u64) -> Result<(), StoreError> {
        self.end = copy(log, records, &self.folder)?;
        Ok(())
    }

    /// Adds the lines that lead from those to `checkpoint`, and then that.
    pub fn finish(&self, later: &[LogLine], checkpoint: &Checkpoint) -> Result<(), StoreError> {
        create(&self.folder, &file_name(self.end, LATER), &text(later))?;
        create(&self.folder, CHECKPOINT, checkpoint.to_string().as_bytes())
    }
}

/// The folder's files, the last written first, and what they hold. `None` if one is no archive's.
fn leftovers(folder: &Path) -> Result<Option<(Vec<PathBuf>, Segments)>, handseal_fs::Error> {
    let copy = Segments::list(folder, &Default::default())?;
    let mut files = Vec::new();
    for entry in folder.read_dir().cannot("list", folder)? {
        let path = entry.cannot("list", folder)?.path();
        // With a checkpoint and nothing after its own lines, it is an export.
        if handseal_fs::is_staged(&path) || path.ends_with(CHECKPOINT) && copy.own().end != u64::MAX
        {
            files.push(path);
        } else if !is_log_file(&path) {
            return Ok(None);
        }
    }
    for extension in [LATER, OWN, CARRIED] {
        files.extend(numbered_files(folder, extension)?.into_iter().rev());
    }
    Ok(Some((files, copy)))
}
