//! A log in files, whoever opens them: which files count, and how their bytes become lines.

use std::{
    io::{self, BufRead, Read},
    ops::Range,
    path::Path,
};

use crate::{Lines, LogLine, MAX_RECORD_BYTES};

/// The name of the file that holds the checkpoint.
pub const CHECKPOINT: &str = "checkpoint";
/// The extension of the file that stands for the records before a cut.
pub const CARRIED: &str = "carried";
/// That of the files with a log's own records.
pub const OWN: &str = "jsonl";
/// That of the file that follows an archive's own records.
pub const LATER: &str = "later";

/// One byte more than a record can have, so that a longer line is still seen to be too long.
pub const MAX_LINE_BYTES: u64 = MAX_RECORD_BYTES as u64 + 1;

/// Whether a file of this name holds a log's lines.
pub fn is_log_file(path: &Path) -> bool {
    number(path).is_some()
        && path.extension().is_some_and(|it| [CARRIED, OWN, LATER].map(AsRef::as_ref).contains(&it))
}

/// The offset in a file's name.
pub fn number(path: &Path) -> Option<u64> {
    path.file_stem()?.to_str()?.parse().ok().filter(|number| *number < 1 << 62)
}

/// The files of a folder that count, and where each stands in one run of bytes.
pub struct Layout<F> {
    /// After a prune, the file that stands for all before `start`, whatever others are still there.
    pub carried: Option<F>,
    /// Where the log's own lines start.
    pub start: u64,
    /// In an archive, where they end.
    pub later: Option<u64>,
    /// The other files, in order, each with its offsets.
    pub files: Vec<(Range<u64>, F)>,
}

impl<F: AsRef<Path>> Layout<F> {
    /// `list` gives the [log files](is_log_file) with one extension, sorted by name.
    pub fn new<E>(
        list: impl Fn(&str) -> Result<Vec<F>, E>,
        size: impl Fn(&F) -> Result<u64, E>,
    ) -> Result<Self, E> {
        let number = |file: &F| number(file.as_ref());
        // Before the carried file, which is written first and says which of these count.
        let mut own = list(OWN)?;
        let carried = list(CARRIED)?.pop();
        let (start, mut offset) = (carried.as_ref().and_then(number).unwrap_or_default(), 0);
        if carried.is_some() {
            let before = own.partition_point(|file| number(file) <= Some(start));
            own.drain(..before.saturating_sub(1));
            offset = own.first().and_then(number).unwrap_or(start).min(start);
        }
        let (mut files, mut later) = (Vec::new(), None);
        for file in own {
            let end = offset + size(&file)?;
            files.push((offset..end, file));
            offset = end.max(start);
        }
        if let Some(file) = list(LATER)?.pop() {
            later = Some(offset);
            files.push((offset..offset + size(&file)?, file));
        }
        Ok(Self { carried, start, later, files })
    }
}

/// Gives a carried file's lines the cursors that they had, from `next` on. However they are
/// damaged, those stay below `start`.
pub fn as_carried(lines: Lines<'_>, mut next: u64, start: u64) -> Lines<'_> {
    Box::new(lines.map(move |line| {
        let line = LogLine { cursor: next.min(start.saturating_sub(1)), bytes: line?.bytes };
        next = next.saturating_add(line.span());
        Ok(line)
    }))
}

/// Reads the line at `cursor`, where `reader` stands, and moves both past it.
pub fn next_line(reader: &mut impl BufRead, cursor: &mut u64) -> io::Result<Option<LogLine>> {
    let mut line = LogLine { cursor: *cursor, bytes: Vec::new() };
    *cursor += reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line.bytes)? as u64;
    if line.bytes.pop_if(|last| *last == b'\n').is_none() {
        *cursor += reader.skip_until(b'\n')? as u64;
    }
    Ok((*cursor > line.cursor).then_some(line))
}

/// Bytes that can be read at any offset.
pub trait Fill {
    /// Fills `bytes` with those from `at` on.
    fn fill(&mut self, at: u64, bytes: &mut [u8]) -> io::Result<()>;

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

    /// Reads the line that ends at `end`, unless that is `start`, and moves `end` before it.
    fn line_before(&mut self, start: u64, end: &mut u64) -> io::Result<Option<LogLine>> {
        let Some(line_feed) = end.checked_sub(1).filter(|_| *end > start) else { return Ok(None) };
        *end = self.line_start(start..line_feed)?;
        let mut bytes = vec![0; (line_feed - *end).min(MAX_LINE_BYTES) as usize];
        self.fill(*end, &mut bytes)?;
        Ok(Some(LogLine { cursor: *end, bytes }))
    }
}
