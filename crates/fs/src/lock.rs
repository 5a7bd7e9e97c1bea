//! File locks, by which writers take turns.

use std::{fs::File, path::Path};

use crate::{Context, Error, write::open_to_append};

/// A lock between processes and threads. It ends when dropped, or when its process dies.
///
/// Lock a file that is never replaced.
#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    /// Waits until nobody else holds the lock. Makes the file if need be.
    pub fn exclusive(path: &Path) -> Result<Self, Error> {
        let file = open_to_append(path, "lock")?;
        fs2::FileExt::lock_exclusive(&file).cannot("lock", path)?;
        Ok(Self(file))
    }

    /// Takes the lock if nobody holds it. Makes the file if need be.
    pub fn try_exclusive(path: &Path) -> Result<Option<Self>, Error> {
        let file = open_to_append(path, "lock")?;
        match fs2::FileExt::try_lock_exclusive(&file) {
            Err(error) if error.kind() == fs2::lock_contended_error().kind() => Ok(None),
            locked => locked.map(|()| Some(Self(file))).cannot("lock", path),
        }
    }

    /// Waits until no writer holds the lock. Makes nothing: a missing file is `None`.
    pub fn shared(path: &Path) -> Result<Option<Self>, Error> {
        let Some(file) = crate::open(path)? else { return Ok(None) };
        fs2::FileExt::lock_shared(&file).cannot("lock", path)?;
        Ok(Some(Self(file)))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child forked meanwhile shares the open file.
        let _ = fs2::FileExt::unlock(&self.0);
    }
}
