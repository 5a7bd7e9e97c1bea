//! Whom a file belongs to when somebody else writes it, as root does in a service's home.

use std::{
    fs::{File, Metadata, OpenOptions, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::Path,
};

const ROOT: u32 = 0;

/// Opens `path`. Root does not follow a user's link to what is not that user's: it would change the
/// file for them, or give them a copy of it.
pub(crate) fn open(options: &OpenOptions, path: &Path) -> io::Result<File> {
    let opened = options.open(path)?;
    if rustix::process::geteuid().is_root() {
        let user = path.symlink_metadata()?.uid();
        if user != ROOT && user != opened.metadata()?.uid() {
            let advice =
                format!("it is user {user}'s link to another's file: run this as that user");
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, advice));
        }
    }
    Ok(opened)
}

/// Gives what root has made at `path` to the owner of the file that it is named after, as
/// `key.json.next` is after `key.json`, or else to the owner of its folder. In a folder that is open
/// to all, such as `/tmp`, neither says whose it should be.
pub(crate) fn adopt(new: &File, path: &Path) -> io::Result<()> {
    let folder = folder_of(path).metadata()?;
    let is_shared = folder.mode() & 0o002 != 0;
    let model = path.extension().and_then(|_| file(&path.with_extension(""))).unwrap_or(folder);
    if model.uid() != ROOT && !is_shared && new.metadata()?.uid() == ROOT {
        // A root that may not give files away cannot write in a user's private folder either.
        let _ = fchown(new, Some(model.uid()), Some(model.gid()));
    }
    Ok(())
}

/// Gives `new` the owner, group and readers of the file at `path`, which it is about to replace.
/// Fails rather than lock that file's owner out.
pub(crate) fn inherit(new: &File, path: &Path) -> io::Result<()> {
    let Some(old) = file(path) else { return adopt(new, path) };
    let own = new.metadata()?;
    let has_group = own.gid() == old.gid() || fchown(new, None, Some(old.gid())).is_ok();
    let mode = 0o600 | old.mode() & if has_group { 0o064 } else { 0o004 };
    if own.mode() & 0o777 != mode {
        // A file system without modes refuses, and has none to lose.
        let _ = new.set_permissions(Permissions::from_mode(mode));
    }
    let has_owner = own.uid() == old.uid() || fchown(new, Some(old.uid()), None).is_ok();
    if has_owner || old.uid() == ROOT || mode & 0o044 != 0 {
        return Ok(());
    }
    let advice = format!("its owner could no longer read it: run this as user {}", old.uid());
    Err(io::Error::new(io::ErrorKind::PermissionDenied, advice))
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A link says nothing of who may read what takes its place.
fn file(path: &Path) -> Option<Metadata> {
    path.symlink_metadata().ok().filter(Metadata::is_file)
}
