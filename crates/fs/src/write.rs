//! Making and replacing private files, so that a crash leaves none half written.

use std::{
    fs::{DirBuilder, File, OpenOptions},
    io::{self, BufRead, BufReader, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

use rustix::fs::OFlags;
use tempfile::NamedTempFile;

use crate::{
    Context, Error, hook,
    op::DiskOp,
    owner::{self, folder_of},
};

/// Makes a private folder and those above it, durably. An existing folder is left as it is.
///
/// The new ones belong to the caller, even if that is root and the folder above is a user's.
pub fn create_own_folder(path: &Path) -> Result<(), Error> {
    make_folders(path, &|_| Ok(()))
}

/// The same, but what root makes in a user's folder is that user's.
pub fn create_folder(path: &Path) -> Result<(), Error> {
    make_folders(path, &|made| {
        // The folder above is somebody else's, who could have put a link in its place.
        let flags = OFlags::NOFOLLOW | OFlags::DIRECTORY;
        owner::adopt(
            &File::options().read(true).custom_flags(flags.bits() as i32).open(made)?,
            made,
        )
    })
}

fn make_folders(path: &Path, finish: &dyn Fn(&Path) -> io::Result<()>) -> Result<(), Error> {
    // Nothing is put in a folder before its name is synced, so only an empty one is in doubt.
    if path.read_dir().map_or_else(|_| path.is_dir(), |mut entries| entries.next().is_some()) {
        return Ok(());
    }
    let parent = folder_of(path);
    if parent != path {
        make_folders(parent, finish)?;
    }
    match DiskOp::Make(path).run(|| DirBuilder::new().mode(0o700).create(path)) {
        Err(_) if path.is_dir() => {}
        made => made.and_then(|()| finish(path)).cannot("create", path)?,
    }
    sync_name(path)
}

/// Makes a private file, whole or not at all. Returns false, changing nothing, if it exists.
pub fn create(path: &Path, bytes: &[u8]) -> Result<bool, Error> {
    // A file that is in the way is not replaced, and so has no say in who may read these bytes.
    let staged = stage(path, bytes, owner::adopt)?;
    sync(&staged, path)?;
    let created = match DiskOp::Rename(path).run(|| Ok(staged.persist_noclobber(path)?)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => false,
        linked => linked.map(|_| true).cannot("create", path)?,
    };
    // Also for the loser of a race, which is about to rely on the winner's file.
    sync_folder(folder_of(path))?;
    Ok(created)
}

/// Replaces a file durably. A reader, or a crash, finds the old bytes or the new.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    install(stage(path, bytes, owner::inherit)?, path)
}

/// Replaces a cache. A reader finds the old bytes or the new, but a crash may leave anything.
pub fn replace_unsynced(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    rename(stage(path, bytes, owner::inherit)?, path)
}

/// Writes over a file that exists, where it lies, which costs far less than replacing it. A crash
/// may lose or tear the bytes, and a reader may see them torn.
pub fn overwrite_unsynced(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let overwrite = || {
        let mut file = owner::open(File::options().write(true), path)?;
        file.write_all(bytes)?;
        file.set_len(bytes.len() as u64)
    };
    DiskOp::Rewrite(path, 0).run(overwrite).cannot("write", path)
}

/// Copies a file to a private one, durably.
pub fn copy(from: &Path, to: &Path) -> Result<(), Error> {
    let mut source =
        BufReader::new(owner::open(File::options().read(true), from).cannot("copy", from)?);
    let staged = stage(to, &[], owner::inherit)?;
    while let bytes @ [_, ..] = source.fill_buf().cannot("copy", from)? {
        write(&staged, bytes, to)?;
        source.consume(source.buffer().len());
    }
    install(staged, to)
}

/// Moves a file, over any that is in its way, durably.
pub fn move_file(from: &Path, to: &Path) -> Result<(), Error> {
    create_folder(folder_of(to))?;
    DiskOp::Rename(to).run(|| std::fs::rename(from, to)).cannot("move", from)?;
    sync_folder(folder_of(to))?;
    sync_folder(folder_of(from))
}

/// Removes a file, if it is there. A power cut may bring it back.
pub fn remove(path: &Path) -> Result<(), Error> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.cannot("remove", path),
    }
}

/// Whether it is named like a file that is being written, or whose writer was killed.
pub fn is_staged(path: &Path) -> bool {
    let rest = path.file_name().and_then(|name| name.to_str()?.strip_prefix(".tmp"));
    rest.is_some_and(|rest| {
        rest.len() == 6 && rest.bytes().all(|byte| byte.is_ascii_alphanumeric())
    })
}

/// Makes durable the name of a file whose writer may have failed, or died, just before that step.
///
/// A folder that is missing, or that this process could not have written to, needs nothing.
pub fn sync_name(path: &Path) -> Result<(), Error> {
    use io::ErrorKind::{InvalidInput, NotFound, PermissionDenied, ReadOnlyFilesystem};
    sync_folder(folder_of(path)).or_else(|error| match error.cause.kind() {
        NotFound | PermissionDenied | ReadOnlyFilesystem | InvalidInput => Ok(()),
        _ => Err(error),
    })
}

fn install(staged: NamedTempFile, path: &Path) -> Result<(), Error> {
    sync(&staged, path)?;
    rename(staged, path)?;
    sync_folder(folder_of(path))
}

fn stage(
    path: &Path,
    bytes: &[u8],
    set_owner: fn(&File, &Path) -> io::Result<()>,
) -> Result<NamedTempFile, Error> {
    let folder = folder_of(path);
    create_folder(folder)?;
    let staged = DiskOp::Make(path).run(|| NamedTempFile::new_in(folder)).cannot("write", path)?;
    set_owner(staged.as_file(), path).cannot("write", path)?;
    write(&staged, bytes, path)?;
    Ok(staged)
}

fn write(staged: &NamedTempFile, bytes: &[u8], path: &Path) -> Result<(), Error> {
    DiskOp::Write(staged.path(), bytes)
        .run(|| staged.as_file().write_all(bytes))
        .cannot("write", path)
}

fn sync(staged: &NamedTempFile, path: &Path) -> Result<(), Error> {
    hook::sync(staged.path(), || staged.as_file().sync_all()).cannot("sync", path)
}

fn rename(staged: NamedTempFile, path: &Path) -> Result<(), Error> {
    DiskOp::Rename(path).run(|| Ok(staged.persist(path)?)).map(drop).cannot("replace", path)
}

pub(crate) fn sync_folder(path: &Path) -> Result<(), Error> {
    hook::sync(path, || File::open(path)?.sync_all()).cannot("sync", path)
}

/// Makes the file, and its folder, if need be.
pub(crate) fn open_to_append(path: &Path, action: &'static str) -> Result<File, Error> {
    let open =
        |make| owner::open(OpenOptions::new().append(true).create_new(make).mode(0o600), path);
    open(false).or_else(|_| {
        create_folder(folder_of(path))?;
        match DiskOp::Make(path).run(|| open(true)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => open(false),
            made => made.and_then(|file| owner::adopt(&file, path).map(|()| file)),
        }
        .cannot(action, path)
    })
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        os::unix::fs::{MetadataExt, PermissionsExt, chown, lchown, symlink},
    };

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

    #[test]
    fn root_neither_copies_nor_changes_its_file_through_a_users_link() {
        let folder = tempfile::tempdir().unwrap();
        let [secret, link, copy] = ["secret", "link", "copy"].map(|name| folder.path().join(name));
        fs::write(&secret, "secret").unwrap();
        symlink(&secret, &link).unwrap();
        let read =
            || io::read_to_string(owner::open(File::options().read(true), &link).unwrap()).unwrap();
        assert_eq!(read(), "secret");
        if lchown(&link, Some(65_534), None).is_err() {
            return;
        }
        let attempts = [
            owner::open(File::options().read(true), &link).cannot("read", &link).map(drop),
            super::copy(&link, &copy),
            overwrite_unsynced(&link, b""),
            open_to_append(&link, "write").map(drop),
        ];
        for attempt in attempts {
            assert_eq!(attempt.unwrap_err().cause.kind(), io::ErrorKind::PermissionDenied);
        }
        chown(&secret, Some(65_534), None).unwrap();
        assert_eq!(read(), "secret");
    }

    #[test]
    fn a_strangers_file_in_a_shared_folder_wins_no_new_file() {
        let folder = tempfile::tempdir().unwrap();
        let (me, bait) = (folder.path().metadata().unwrap().uid(), folder.path().join("key"));
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o1777)).unwrap();
        fs::write(&bait, "").unwrap();
        chown(&bait, (me == 0).then_some(65_534), None).unwrap();
        create(&bait.with_extension("json"), b"secret").unwrap();
        assert_eq!(bait.with_extension("json").metadata().unwrap().uid(), me);
    }
}
