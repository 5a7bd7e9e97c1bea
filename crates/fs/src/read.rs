//! Reading files and listing folders, with limits on size.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use rustix::fs::StatVfsMountFlags;

use crate::{Context, Error, owner};

/// The most that [`read_text`] reads: room for a registry of some 60,000 agents.
pub const MAX_TEXT_BYTES: u64 = 16 << 20;

/// The most that is read of a proof, or of exported keys from a stream: room for the four largest
/// registries under which one handoff can have been logged.
pub const MAX_BUNDLE_BYTES: u64 = 100 << 20;

/// Opens a file for reading. A missing file is `None`.
pub fn open(path: &Path) -> Result<Option<File>, Error> {
    match owner::open(File::options().read(true), path) {
        // A link that leads nowhere is a file that cannot be read, not an absent one.
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        opened => opened.map(Some).cannot("read", path),
    }
}

/// The files in `folder` with this extension, sorted by name. A missing folder has none.
///
/// Hidden ones are left out, such as the `._NAME` that a Mac puts beside each file.
pub fn list(folder: &Path, extension: &str) -> Result<Vec<PathBuf>, Error> {
    let mut paths: Vec<_> = match folder.read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries
            .and_then(|all| all.map(|entry| Ok(entry?.path())).collect())
            .cannot("list", folder)?,
    };
    let is_hidden = |name: &OsStr| name.as_encoded_bytes().starts_with(b".");
    paths.retain(|path| {
        path.extension().is_some_and(|found| found == extension)
            && !path.file_name().is_some_and(is_hidden)
    });
    paths.sort();
    Ok(paths)
}

/// Reads a text file as an editor may have saved it. A missing file is `None`.
pub fn read_text(path: &Path) -> Result<Option<String>, Error> {
    open(path)?.map(|file| read_limited(file).cannot("read", path)).transpose()
}

/// The same for a file that must always have room to grow. Its own length is the limit; a pipe or
/// a device, which has none, gets [`MAX_BUNDLE_BYTES`].
pub fn read_growing_text(path: &Path) -> Result<Option<String>, Error> {
    let Some(file) = open(path)? else { return Ok(None) };
    let limit = file.metadata().cannot("read", path)?.len().max(MAX_BUNDLE_BYTES);
    read_text_up_to(file, limit).cannot("read", path).map(Some)
}

/// Reads text from any source as [`read_text`] does.
pub fn read_limited(input: impl Read) -> io::Result<String> {
    read_text_up_to(input, MAX_TEXT_BYTES)
}

/// The same with a limit of `limit` bytes.
pub fn read_text_up_to(input: impl Read, limit: u64) -> io::Result<String> {
    String::from_utf8(read_bytes_up_to(input, limit)?).map_err(io::Error::other)
}

/// The same, but what is not UTF-8 is left to the caller.
pub fn read_bytes_up_to(input: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let (mut limited, mut bytes) = (input.take(limit.saturating_add(1)), Vec::new());
    let read = decode(&mut limited).read_to_end(&mut bytes);
    if limited.limit() == 0 {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", limit >> 20)));
    }
    read.map(|_| bytes)
}

/// Gives `input` as UTF-8 without a byte order mark.
pub fn decode(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// Whether its mode lets nobody write to it. Modes do not bind root, who may want to respect them.
pub fn is_read_only(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.permissions().readonly())
}

/// Whether it lies where not even root can change it or its mode.
pub fn is_on_read_only_mount(path: &Path) -> bool {
    rustix::fs::statvfs(path).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_is_not_text() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for bytes in [&b"\xef\xbb\xbf{}"[..], b"\xff\xfe{\0}\0", b"{}"] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(read_text(file.path()).unwrap().unwrap(), "{}");
        }
    }

    #[test]
    fn a_file_over_the_limit_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_TEXT_BYTES).unwrap();
        assert!(read_text(file.path()).is_ok());
        file.as_file().set_len(MAX_TEXT_BYTES + 1).unwrap();
        assert!(read_text(file.path()).unwrap_err().to_string().contains("16 MiB"));
    }

    #[test]
    fn a_broken_link_is_not_a_missing_file() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("owners.json");
        assert!(read_text(&link).unwrap().is_none());
        std::os::unix::fs::symlink("nowhere", &link).unwrap();
        assert_eq!(read_text(&link).unwrap_err().cause.kind(), io::ErrorKind::NotFound);
    }
}
