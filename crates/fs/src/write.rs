use std::{
    fs::{DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use tempfile::NamedTempFile;

use crate::{Context, Error};

/// Makes a private folder and those above it, durably. An existing folder is left as it is.
pub fn create_folder(path: &Path) -> Result<(), Error> {
    if path.is_dir() {
        return Ok(());
    }
    let parent = folder_of(path);
    if parent != path {
        create_folder(parent)?;
    }
    match DirBuilder::new().mode(0o700).create(path) {
        Err(_) if path.is_dir() => {}
        made => made.cannot("create", path)?,
    }
    sync_folder(parent)
}

/// Makes a private file, whole or not at all. Returns false, changing nothing, if it exists.
pub fn create(path: &Path, bytes: &[u8]) -> Result<bool, Error> {
    let staged = stage(path, bytes)?;
    staged.as_file().sync_all().cannot("sync", path)?;
    let created = match staged.persist_noclobber(path).map_err(|failed| failed.error) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => false,
        linked => linked.map(|_| true).cannot("create", path)?,
    };
    // Also for the loser of a race, which is about to rely on the winner's file.
    sync_folder(folder_of(path))?;
    Ok(created)
}

/// Replaces a file durably. A reader, or a crash, finds the old bytes or the new.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    install(stage(path, bytes)?, path)
}

/// Replaces a cache. A reader finds the old bytes or the new, but a crash may leave anything.
pub fn replace_unsynced(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    rename(stage(path, bytes)?, path)
}

/// Copies a file to a private one, durably.
pub fn copy(from: &Path, to: &Path) -> Result<(), Error> {
    let mut staged = stage(to, &[])?;
    File::open(from).and_then(|mut from| io::copy(&mut from, &mut staged)).cannot("copy", from)?;
    install(staged, to)
}

/// Moves a file, over any that is in its way, durably.
pub fn move_file(from: &Path, to: &Path) -> Result<(), Error> {
    create_folder(folder_of(to))?;
    std::fs::rename(from, to).cannot("move", from)?;
    sync_folder(folder_of(to))?;
    sync_folder(folder_of(from))
}

fn install(staged: NamedTempFile, path: &Path) -> Result<(), Error> {
    staged.as_file().sync_all().cannot("sync", path)?;
    rename(staged, path)?;
    sync_folder(folder_of(path))
}

fn stage(path: &Path, bytes: &[u8]) -> Result<NamedTempFile, Error> {
    let folder = folder_of(path);
    create_folder(folder)?;
    let mut staged = NamedTempFile::new_in(folder).cannot("write", path)?;
    staged.write_all(bytes).cannot("write", path)?;
    Ok(staged)
}

fn rename(staged: NamedTempFile, path: &Path) -> Result<(), Error> {
    staged.persist(path).map(drop).map_err(|failed| failed.error).cannot("replace", path)
}

pub(crate) fn sync_folder(path: &Path) -> Result<(), Error> {
    File::open(path).and_then(|folder| folder.sync_all()).cannot("sync", path)
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::PermissionsExt};

    use super::*;

    #[test]
    fn files_and_folders_are_private() {
        let root = tempfile::tempdir().unwrap();
        replace(&root.path().join("a/b/c"), b"").unwrap();
        let mode =
            |path| fs::metadata(root.path().join(path)).unwrap().permissions().mode() & 0o777;
        assert_eq!([mode("a"), mode("a/b"), mode("a/b/c")], [0o700, 0o700, 0o600]);
    }

    #[test]
    fn a_refused_creation_leaves_nothing_behind() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("key");
        assert!(create(&path, b"old").unwrap());
        assert!(!create(&path, b"new").unwrap());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&root).unwrap().count(), 1);
    }
}
