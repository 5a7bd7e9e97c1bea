//! A folder of numbered files, read as one run of bytes. A cursor is an offset into that run.
//!
//! After a prune, the file `<offset>.carried` stands for all before that offset, whatever other
//! files are still there. Its lines keep the cursors that they had.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use handseal_audit::MAX_RECORD_BYTES;
use handseal_core::lock;
use handseal_fs::{Context, Error, FileVersion, Lock};

use crate::{Lines, Log, LogLine, StoreError};

pub(super) const CHECKPOINT: &str = "checkpoint";
/// The extensions of a log's files, in the order in which those are read.
pub(super) const CARRIED: &str = "carried";
pub(super) const OWN: &str = "jsonl";
pub(super) const LATER: &str = "later";

/// One byte more than a record can have, so that a longer line is still seen to be too long.
const MAX_LINE_BYTES: u64 = MAX_RECORD_BYTES as u64 + 1;

const GONE: &str = "one of its files is gone. If the log was being pruned, try again";
const LINES_BETWEEN_PROGRESS: u64 = 64;

pub(super) fn is_log_file(path: &Path) -> bool {
    number(path).is_some()
        && path.extension().is_some_and(|it| [CARRIED, OWN, LATER].map(AsRef::as_ref).contains(&it))
}

/// Files are named by an offset, so that they sort in log order.
pub(super) fn file_name(offset: u64, extension: &str) -> String {
    format!("{offset:016}.{extension}")
}

pub(super) fn number(path: &Path) -> Option<u64> {
    path.file_stem()?.to_str()?.parse().ok().filter(|number| *number < 1 << 62)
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
        let mut log = Self { folder: folder.into(), checkpoint, ..Self::default() };
        // Before the carried file, which is written first and says which of these count.
        let mut own = numbered_files(folder, OWN)?;
        let mut offset = 0;
        if let Some(path) = numbered_files(folder, CARRIED)?.pop() {
            log.start = number(&path).unwrap_or_default();
            let before = own.partition_point(|path| number(path) <= Some(log.start));
            own.drain(..before.saturating_sub(1));
            offset = own.first().and_then(|path| number(path)).unwrap_or(log.start).min(log.start);
            let mut file = Self { folder: folder.into(), ..Self::default() };
            file.end = file.add(0, &path)?;
            log.carried = Some(Carried { path, file, places: places.clone() }.into());
        }
        for path in own {
            offset = log.add(offset, &path)?.max(log.start);
        }
        if let Some(path) = numbered_files(folder, LATER)?.pop() {
            log.later = Some(offset);
            log.add(offset, &path)?;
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
        self.lines(move || {
            let mut line = LogLine { cursor, bytes: Vec::new() };
            cursor += (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line.bytes)? as u64;
            if line.bytes.pop_if(|last| *last == b'\n').is_none() {
                cursor += reader.skip_until(b'\n')? as u64;
            }
            Ok((cursor > line.cursor).then_some(line))
        })
    }
}

fn read_checkpoint(folder: &Path) -> Result<Option<Vec<u8>>, Error> {
    let (path, mut note) = (folder.join(CHECKPOINT), Vec::with_capacity(256));
    let Some(file) = handseal_fs::open(&path)? else { return Ok(None) };
    file.take(MAX_LINE_BYTES).read_to_end(&mut note).cannot("read", &path)?;
    Ok(Some(note))
}

impl Carried {
    /// The lines from `cursor` on. However they are damaged, their cursors stay below `start`.
    fn read(&self, cursor: u64, start: u64) -> Result<Lines<'_>, StoreError> {
        let (mut next, at) = if cursor == 0 { (0, 0) } else { self.place(cursor)? };
        Ok(Box::new(self.file.read_files(at).map(move |line| {
            let line = LogLine { cursor: next.min(start - 1), bytes: line?.bytes };
            next = next.saturating_add(line.span());
            Ok(line)
        })))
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
        self.lines(move || {
            let Some(line_feed) = end.checked_sub(1).filter(|_| end > self.start) else {
                return Ok(None);
            };
            end = reader.line_start(self.start..line_feed)?;
            let mut bytes = vec![0; (line_feed - end).min(MAX_LINE_BYTES) as usize];
            reader.fill(end, &mut bytes)?;
            Ok(Some(LogLine { cursor: end, bytes }))
        })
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

impl Reader<'_> {
    /// The offset after the last line feed `within` these offsets, or else the first of them.
    fn line_start(&mut self, within: Range<u64>) -> io::Result<u64> {
        let Range { start, end: mut before } = within;
        let mut buffer = [0; 2048];
        while before > start {
            let chunk = &mut buffer[..(before - start).min(2048) as usize];
            before -= chunk.len() as u64;
            self.fill(before, chunk)?;
            if let Some(at) = memchr::memrchr(b'\n', chunk) {
                return Ok(before + at as u64 + 1);
            }
        }
        Ok(start)
    }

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
