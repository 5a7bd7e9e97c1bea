//! Reading files and listing folders, with limits on size.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{Context, Error};

/// The most that [`read_text`] reads: room for a registry of some 60,000 agents.
pub const MAX_TEXT_BYTES: u64 = 16 << 20;

/// Opens a file for reading. A missing file is `None`.
pub fn open(path: &Path) -> Result<Option<File>, Error> {
    match File::open(path) {
        // A link that leads nowhere is a file that cannot be read, not an absent one.
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        opened => opened.map(Some).cannot("read", path),
    }
}

/// The files in `folder` with this extension, sorted by name. A missing folder has none.
pub fn list(folder: &Path, extension: &str) -> Result<Vec<PathBuf>, Error> {
    let mut paths: Vec<_> = match folder.read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries
            .and_then(|all| all.map(|entry| Ok(entry?.path())).collect())
            .cannot("list", folder)?,
    };
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    Ok(paths)
}

/// Reads a text file as an editor may have saved it. A missing file is `None`.
pub fn read_text(path: &Path) -> Result<Option<String>, Error> {
    open(path)?.map(|file| read_limited(file).cannot("read", path)).transpose()
}

/// Reads text from any source as [`read_text`] does.
pub fn read_limited(input: impl Read) -> io::Result<String> {
    String::from_utf8(read_limited_bytes(input)?).map_err(io::Error::other)
}

/// The same, but what is not UTF-8 is left to the caller.
pub fn read_limited_bytes(input: impl Read) -> io::Result<Vec<u8>> {
    let (mut limited, mut bytes) = (input.take(MAX_TEXT_BYTES + 1), Vec::new());
    let read = decode(&mut limited).read_to_end(&mut bytes);
    if limited.limit() == 0 {
        return Err(io::Error::other("it is over the limit of 16 MiB"));
    }
    read.map(|_| bytes)
}

/// Gives `input` as UTF-8 without a byte order mark.
pub fn decode(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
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
