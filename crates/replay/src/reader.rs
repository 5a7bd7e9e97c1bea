//! Follows a nonce file, reading only what is new.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use handseal_fs::{AppendFile, Context, Error, Lock};

use crate::{Guard, NonceEntry};

/// No line of a nonce file is this long. A longer one is passed on in pieces, which do not parse.
const MAX_LINE_BYTES: u64 = 64 << 10;

/// A reader's place in a nonce file that other processes append to and rewrite.
#[derive(Debug)]
pub struct NonceFileReader {
    path: PathBuf,
    /// Held open, so that a rewritten file cannot get the same inode number.
    file: Option<File>,
    offset: u64,
    lines: usize,
    torn: bool,
}

impl NonceFileReader {
    /// A place before the first line.
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), file: None, offset: 0, lines: 0, torn: false }
    }

    /// The file's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Hands over each line added since the last call, with its line feed; or every line, if the
    /// file was replaced or cut. Call it while holding the file's lock.
    pub fn read(&mut self, mut each: impl FnMut(&[u8])) -> Result<(), Error> {
        let Some(mut file) = handseal_fs::open(&self.path)? else {
            *self = Self::new(&self.path);
            return Ok(());
        };
        let found = file.metadata().cannot("read", &self.path)?;
        let known = self.file.as_ref().and_then(|file| file.metadata().ok());
        if known.is_none_or(|known| known.ino() != found.ino()) || found.len() < self.offset {
            *self = Self::new(&self.path);
        }
        file.seek(SeekFrom::Start(self.offset)).cannot("read", &self.path)?;
        let mut reader = BufReader::new((&file).take(found.len() - self.offset));
        let mut line = Vec::new();
        while (&mut reader)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .cannot("read", &self.path)?
            > 0
        {
            self.offset += line.len() as u64;
            self.lines += 1;
            self.torn = !line.ends_with(b"\n");
            each(&line);
            line.clear();
        }
        self.file = Some(file);
        Ok(())
    }

    /// The number of lines in the file, when last read.
    pub fn lines(&self) -> usize {
        self.lines
    }

    /// What to write so that the file has `spent`: those entries alone if `may_append` and the file
    /// has room, and otherwise `all` that are live. Read the file first.
    pub fn update(
        &self,
        guard: &Guard,
        spent: &[NonceEntry],
        all: impl Iterator<Item = NonceEntry>,
        may_append: bool,
    ) -> Update<'_> {
        let ends_in_a_line = self.lines > 0 && !self.torn;
        let appends = may_append && ends_in_a_line && !guard.outgrown_by(self.lines + spent.len());
        let mut bytes = Vec::new();
        if appends {
            spent.iter().for_each(|entry| entry.write(&mut bytes));
        } else {
            all.for_each(|entry| entry.write(&mut bytes));
        }
        Update { path: &self.path, bytes, appends }
    }
}

/// A change to a nonce file that is yet to be made.
#[derive(Debug)]
pub struct Update<'a> {
    path: &'a Path,
    /// Whole lines.
    pub bytes: Vec<u8>,
    /// Whether they go after the file's own, as opposed to in their place.
    pub appends: bool,
}

impl Update<'_> {
    /// Makes the change. A new file is always synced, and an append only if `durably`.
    pub fn write(self, lock: &Lock, durably: bool) -> Result<(), Error> {
        match (self.appends, durably) {
            (true, true) => AppendFile::open(self.path, lock)?.append(&self.bytes),
            (true, false) => AppendFile::open(self.path, lock)?.append_unsynced(&self.bytes),
            (false, _) => handseal_fs::replace(self.path, &self.bytes),
        }
    }
}
