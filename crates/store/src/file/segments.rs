//! A folder of numbered files, read as one run of bytes. A cursor is an offset into that run.
//!
//! After a prune, the file `<offset>.carried` stands for all before that offset, whatever other
//! files are still there. Its lines keep the cursors that they had.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

pub(super) use handseal_audit::files::{CARRIED, CHECKPOINT, LATER, OWN, is_log_file, number};
use handseal_audit::files::{Fill, Layout, MAX_LINE_BYTES, as_carried, next_line};
use handseal_core::lock;
use handseal_fs::{Context, Error, FileVersion, Lock};

use crate::{Lines, Log, LogLine, StoreError};

const GONE: &str = "one of its files is gone. If the log was being pruned, try again";
const LINES_BETWEEN_PROGRESS: u64 = 64;

/// Files are named by an offset, so that they sort in log order.
pub(super) fn file_name(offset: u64, extension: &str) -> String {
    format!("{offset:016}.{extension}")
}

/// These lines as a file holds them.
pub(super) fn text(lines: &[LogLine]) -> Vec<u8> {
    lines.iter().flat_map(|line| [&line.bytes[..], b"\n"]).collect::<Vec<_>>().concat()
}

/// The numbered files with this extension, in order.
pub(super) fn numbered_files(folder: &Path, extension: &str) -> Result<Vec<PathBuf>, Error> {
    let mut files = handseal_fs::list(folder, extension)?;
    files.retain(|path| is_log_file(path));
    Ok(files)
}

/// The cursor of each line of a carried file, and where it stands in that file. It is worked out
/// when a line is first asked for, and shared by a store's listings.
pub(super) type Places = Arc<Mutex<(FileVersion, Vec<(u64, u64)>)>>;

#[derive(Clone, Debug, Default)]
pub(super) struct Segments {
    folder: PathBuf,
    files: Vec<Segment>,
    /// Where its own lines start, and in an archive where they end.
    start: u64,
    later: Option<u64>,
    /// The end of the last whole line.
    end: u64,
    checkpoint: Option<Vec<u8>>,
    carried: Option<Arc<Carried>>,
}

#[derive(Debug)]
struct Carried {
    path: PathBuf,
    file: Segments,
    places: Places,
}

#[derive(Clone, Debug)]
pub(super) struct Segment {
    pub(super) path: Arc<Path>,
    pub(super) start: u64,
    pub(super) end: u64,
}

impl Segments {
    /// Lists the files as they are now. A missing folder is an empty log.
    pub(super) fn list(folder: &Path, places: &Places) -> Result<Self, Error> {
        // Before the names and sizes, so that even with no lock it cannot be ahead of them.
        let checkpoint = read_checkpoint(folder)?;
        let Layout { carried, start, later, files } = Layout::new(
            |extension| numbered_files(folder, extension),
            |path| Ok(path.metadata().cannot("read", path)?.len()),
        )?;
        let segment =
            |(Range { start, end }, path): (_, PathBuf)| Segment { path: path.into(), start, end };
        let files = files.into_iter().map(segment).collect();
        let mut log =
            Self { folder: folder.into(), files, start, later, checkpoint, ..Self::default() };
        if let Some(path) = carried {
            let mut file = Self { folder: folder.into(), ..Self::default() };
            file.end = file.add(0, &path)?;
            log.carried = Some(Carried { path, file, places: places.clone() }.into());
        }
        log.find_end()
    }

    /// Lists them again, given that none was added or removed. Only the last can have grown.
    pub(super) fn relist(&self) -> Result<Self, Error> {
        let mut log = Self { checkpoint: read_checkpoint(&self.folder)?, ..self.clone() };
        if let Some(last) = log.files.pop() {
            log.add(last.start, &last.path)?;
        }
        log.find_end()
    }

    /// Whether no checkpoint has been stored since its own.
    pub(super) fn has_last_checkpoint(&self) -> Result<bool, Error> {
        Ok(read_checkpoint(&self.folder)? == self.checkpoint)
    }

    /// Returns where the file ends.
    fn add(&mut self, start: u64, path: &Path) -> Result<u64, Error> {
        let end = start + path.metadata().cannot("read", path)?.len();
        self.files.push(Segment { path: path.into(), start, end });
        Ok(end)
    }

    fn find_end(mut self) -> Result<Self, Error> {
        self.end = self
            .reader(self.start, self.len())
            .line_start(self.start..self.len())
            .cannot("read", &self.folder)?;
        Ok(self)
    }

    /// The bytes from `cursor` to the end of the file that holds it.
    pub(super) fn rest_of(&self, file: &Segment, cursor: u64) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        self.reader(cursor, file.end).read_to_end(&mut bytes).cannot("read", &file.path)?;
        Ok(bytes)
    }

    pub(super) fn files(&self) -> &[Segment] {
        &self.files
    }

    pub(super) fn end(&self) -> u64 {
        self.end
    }

    /// Makes the log end before `cursor`, or after its last whole line. Returns what follows.
    pub(super) fn cut(&mut self, cursor: Option<u64>) -> Result<Vec<u8>, Error> {
        self.end = cursor.unwrap_or(self.end).min(self.end);
        let mut bytes = Vec::new();
        self.reader(self.end, self.len()).read_to_end(&mut bytes).cannot("read", &self.folder)?;
        Ok(bytes)
    }

    /// Leaves out what follows the last whole line.
    pub(super) fn without_tail(mut self) -> Self {
        self.files.iter_mut().for_each(|file| file.end = file.end.min(self.end));
        self
    }

    /// The length now, given that no file was added or removed.
    pub(super) fn current_len(&self) -> Option<u64> {
        let last = self.files.last()?;
        Some(last.start + last.path.metadata().ok()?.len())
    }

    pub(super) fn len(&self) -> u64 {
        self.files.last().map_or(0, |file| file.end).max(self.start)
    }

    fn reader(&self, at: u64, end: u64) -> Reader<'_> {
        Reader { files: &self.files, open: None, at, end }
    }

    /// Calls `next` until it gives nothing, or fails once.
    fn lines<'a>(
        &'a self,
        mut next: impl FnMut() -> io::Result<Option<LogLine>> + Send + 'a,
    ) -> Lines<'a> {
        let (mut failed, mut count) = (false, 0_u64);
        Box::new(std::iter::from_fn(move || {
            // All long work under a lock is a pass over the log.
            count += 1;
            if count.is_multiple_of(LINES_BETWEEN_PROGRESS) {
                Lock::show_progress();
            }
            let line = (!failed).then(&mut next)?.cannot("read", &self.folder).transpose()?;
            failed = line.is_err();
            Some(line.map_err(StoreError::new))
        }))
    }

    fn read_files(&self, mut cursor: u64) -> Lines<'_> {
        let capacity = self.end.saturating_sub(cursor).min(64 << 10) as usize;
        let mut reader = BufReader::with_capacity(capacity, self.reader(cursor, self.end));
        self.lines(move || next_line(&mut reader, &mut cursor))
    }
}

fn read_checkpoint(folder: &Path) -> Result<Option<Vec<u8>>, Error> {
    let (path, mut note) = (folder.join(CHECKPOINT), Vec::with_capacity(256));
    let Some(file) = handseal_fs::open(&path)? else { return Ok(None) };
    file.take(MAX_LINE_BYTES).read_to_end(&mut note).cannot("read", &path)?;
    Ok(Some(note))
}

impl Carried {
    /// The lines from `cursor` on.
    fn read(&self, cursor: u64, start: u64) -> Result<Lines<'_>, StoreError> {
        let (next, at) = if cursor == 0 { (0, 0) } else { self.place(cursor)? };
        Ok(as_carried(self.file.read_files(at), next, start))
    }

    fn place(&self, cursor: u64) -> Result<(u64, u64), StoreError> {
        let (version, places) = &mut *lock(&self.places);
        if !version.is_current(&self.path) {
            let (taken, mut found, mut next) = (FileVersion::of(&self.path), Vec::new(), 0_u64);
            for line in self.file.read_files(0) {
                let line = line?;
                found.push((next, line.cursor));
                next = next.saturating_add(line.span());
            }
            (*version, *places) = (taken, found);
        }
        let first = places.get(places.partition_point(|(at, _)| *at < cursor));
        Ok(first.copied().unwrap_or((cursor, self.file.end)))
    }
}

impl Log for Segments {
    fn read(&self, cursor: u64) -> Lines<'_> {
        let own = self.read_files(cursor.max(self.start));
        let Some(carried) = self.carried.as_ref().filter(|_| cursor < self.start) else {
            return own;
        };
        match carried.read(cursor, self.start) {
            Ok(carried) => Box::new(carried.chain(own)),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    }

    fn own(&self) -> Range<u64> {
        self.start..self.later.unwrap_or(u64::MAX)
    }

    fn read_back(&self) -> Lines<'_> {
        let (mut reader, mut end) =
            (self.reader(self.start, self.end), self.end.min(self.own().end));
        self.lines(move || reader.line_before(self.start, &mut end))
    }

    fn checkpoint(&self) -> Option<&[u8]> {
        self.checkpoint.as_deref()
    }

    fn bytes_from(&self, cursor: Option<u64>) -> u64 {
        self.len().saturating_sub(cursor.unwrap_or(self.end))
    }
}

/// Reads across files, with one open at a time.
struct Reader<'a> {
    files: &'a [Segment],
    open: Option<(usize, File)>,
    at: u64,
    end: u64,
}

impl Fill for Reader<'_> {
    fn fill(&mut self, at: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.at = at;
        self.read_exact(bytes)
    }
}

impl Read for Reader<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let index = self.files.partition_point(|file| file.end <= self.at);
        let Some(segment) = self.files.get(index).filter(|_| self.at < self.end) else {
            return Ok(0);
        };
        let (_, file) = match &mut self.open {
            Some(open) if open.0 == index => open,
            open => {
                let file = handseal_fs::open(&segment.path).map_err(|error| error.cause)?;
                open.insert((
                    index,
                    file.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, GONE))?,
                ))
            }
        };
        let len = (segment.end.min(self.end) - self.at).min(bytes.len() as u64) as usize;
        file.read_exact_at(&mut bytes[..len], self.at - segment.start)?;
        self.at += len as u64;
        Ok(len)
    }
}
