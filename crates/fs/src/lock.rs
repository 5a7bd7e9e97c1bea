use std::{
    fs::{File, OpenOptions},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use crate::{
    Context, Error,
    write::{create_folder, folder_of},
};

/// A lock between processes and threads. It ends when dropped, or when its process dies.
///
/// Lock a file that is never replaced.
#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    /// Waits until nobody else holds the lock. Makes the file if need be.
    pub fn exclusive(path: &Path) -> Result<Self, Error> {
        let open = || OpenOptions::new().append(true).create(true).mode(0o600).open(path);
        let file = match open() {
            Ok(file) => file,
            Err(_) => {
                create_folder(folder_of(path))?;
                open().cannot("lock", path)?
            }
        };
        fs2::FileExt::lock_exclusive(&file).cannot("lock", path)?;
        Ok(Self(file))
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
