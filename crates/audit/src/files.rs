//! A log in files, whoever opens them: which files count, and how their bytes become lines.

use std::io::{self, BufRead, Read};

use crate::{LogLine, MAX_RECORD_BYTES};

/// The name of the file that holds the checkpoint.
pub const CHECKPOINT: &str = "checkpoint";

/// One byte more than a record can have, so that a longer line is still seen to be too long.
pub const MAX_LINE_BYTES: u64 = MAX_RECORD_BYTES as u64 + 1;

/// Whether a file of this name holds a log's lines.
pub fn is_log_file(name: &str) -> bool {
    name.strip_suffix(".jsonl").is_some_and(|number| number.parse::<u64>().is_ok())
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

    /// Reads the line that ends at `end`, and moves `end` to its start.
    fn line_before(&mut self, end: &mut u64) -> io::Result<Option<LogLine>> {
        let Some(line_feed) = end.checked_sub(1) else { return Ok(None) };
        *end = self.line_start(line_feed)?;
        let mut bytes = vec![0; (line_feed - *end).min(MAX_LINE_BYTES) as usize];
        self.fill(*end, &mut bytes)?;
        Ok(Some(LogLine { cursor: *end, bytes }))
    }
}
