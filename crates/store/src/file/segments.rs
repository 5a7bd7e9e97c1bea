//! A folder of numbered files, read as one run of bytes. A cursor is an offset into that run.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use handseal_audit::MAX_RECORD_BYTES;
use handseal_fs::{Context, Error, Lock};

use crate::{Lines, Log, LogLine, StoreError};

pub(super) const CHECKPOINT: &str = "checkpoint";

/// One byte more than a record can have, so that a longer line is still seen to be too long.
const MAX_LINE_BYTES: u64 = MAX_RECORD_BYTES as u64 + 1;

const LINES_BETWEEN_PROGRESS: u64 = 64;

pub(super) fn is_log_file(path: &Path) -> bool {
    let number = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".jsonl"));
    number.is_some_and(|number| number.parse::<u64>().is_ok())
}

#[derive(Debug)]
pub(super) struct Segments {
    folder: PathBuf,
    files: Vec<Segment>,
    /// The end of the last whole line.
    end: u64,
    checkpoint: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub(super) struct Segment {
    pub(super) path: Arc<Path>,
    pub(super) start: u64,
    pub(super) end: u64,
}

impl Segments {
    /// Lists the files as they are now. A missing folder is an empty log.
    pub(super) fn list(folder: &Path) -> Result<Self, Error> {
        Self::after(folder, Vec::new(), || {
            Ok(handseal_fs::list(folder, "jsonl")?
                .into_iter()
                .filter(|path| is_log_file(path))
                .collect())
        })
    }

    /// Lists them again, given that none was added or removed. Only the last can have grown.
    pub(super) fn relist(folder: &Path, mut files: Vec<Segment>) -> Result<Self, Error> {
        let last = files.pop().map(|last| last.path.to_path_buf());
        Self::after(folder, files, || Ok(Vec::from_iter(last)))
    }

    fn after(
        folder: &Path,
        files: Vec<Segment>,
        more: impl FnOnce() -> Result<Vec<PathBuf>, Error>,
    ) -> Result<Self, Error> {
        // Before the names and sizes, so that even with no lock it cannot be ahead of them.
        let (path, mut checkpoint) = (folder.join(CHECKPOINT), None);
        if let Some(file) = handseal_fs::open(&path)? {
            file.take(MAX_LINE_BYTES)
                .read_to_end(checkpoint.insert(Vec::with_capacity(256)))
                .cannot("read", &path)?;
        }
        let mut segments = Self { folder: folder.into(), files, end: 0, checkpoint };
        for path in more()? {
            let start = segments.len();
            let end = start + path.metadata().cannot("read", &path)?.len();
            segments.files.push(Segment { path: path.into(), start, end });
        }
        segments.end =
            segments.reader(0, segments.len()).line_start(segments.len()).cannot("read", folder)?;
        Ok(segments)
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
        self.files.last().map_or(0, |file| file.end)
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
}

impl Log for Segments {
    fn read(&self, mut cursor: u64) -> Lines<'_> {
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

    fn read_back(&self) -> Lines<'_> {
        let (mut reader, mut end) = (self.reader(0, self.end), self.end);
        self.lines(move || {
            let Some(line_feed) = end.checked_sub(1) else { return Ok(None) };
            end = reader.line_start(line_feed)?;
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
    /// The offset after the last line feed that stands before `before`.
    fn line_start(&mut self, mut before: u64) -> io::Result<u64> {
        let mut buffer = [0; 2048];
        while before > 0 {
            let chunk = &mut buffer[..before.min(2048) as usize];
            before -= chunk.len() as u64;
            self.fill(before, chunk)?;
            if let Some(at) = memchr::memrchr(b'\n', chunk) {
                return Ok(before + at as u64 + 1);
            }
        }
        Ok(0)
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
                open.insert((index, file.ok_or(io::ErrorKind::NotFound)?))
            }
        };
        let len = (segment.end.min(self.end) - self.at).min(bytes.len() as u64) as usize;
        file.read_exact_at(&mut bytes[..len], self.at - segment.start)?;
        self.at += len as u64;
        Ok(len)
    }
}
