//! An export in a browser's files, read as one run of bytes, a block at a time.

use std::{
    collections::HashMap,
    io::{self, BufRead, Read},
    iter,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use handseal_audit::{
    Lines, Log, LogLine, StoreError,
    files::{CHECKPOINT, Fill, is_log_file, next_line},
    leaf_hash,
};
use handseal_core::{Digest, lock};
use handseal_verify::Input;

use crate::host::{BLOCK_BYTES, File, Picked};

pub(crate) struct Folder {
    /// Each with the offset at which it starts.
    files: Vec<(u64, File)>,
    pub(crate) len: u64,
    /// The end of the last whole line.
    end: u64,
    checkpoint: Option<Vec<u8>>,
    unread: Vec<String>,
    /// Where each line was read, by its leaf hash, so that no line has to stay in memory.
    cursors: Mutex<HashMap<Digest, u64>>,
    /// The cursor of the last line that was read.
    reached: AtomicU64,
}

impl Folder {
    pub(crate) fn open(picked: &[Picked]) -> io::Result<Self> {
        let mut picked = Vec::from_iter(picked.iter().filter(|it| !it.name().starts_with('.')));
        picked.sort_by_key(|file| file.name());
        let (files, unread, cursors, reached) = Default::default();
        let mut folder = Self { files, len: 0, end: 0, checkpoint: None, unread, cursors, reached };
        for picked in picked {
            match picked.name() {
                CHECKPOINT => folder.checkpoint = Some(picked.file.block(0)?),
                name if is_log_file(name) => {
                    folder.files.push((folder.len, picked.file));
                    folder.len += picked.file.size;
                }
                name if name.ends_with(".jsonl") => folder.unread.push(name.into()),
                _ => {}
            }
        }
        folder.end = folder.reader(0, folder.len).line_start(folder.len)?;
        Ok(folder)
    }

    pub(crate) fn input(&self) -> Input<'_> {
        Input::Folder { log: Box::new(self), unread: self.unread.clone() }
    }

    pub(crate) fn reached(&self) -> u64 {
        self.reached.load(Relaxed)
    }

    pub(crate) fn rewind(&self) {
        self.reached.store(0, Relaxed);
    }

    /// Reads the line with this hash again. `None` unless it is still the one that was verified.
    pub(crate) fn line(&self, leaf: Digest) -> Option<Vec<u8>> {
        let mut cursor = *lock(&self.cursors).get(&leaf)?;
        let line = next_line(&mut self.reader(cursor, self.end), &mut cursor).ok()??;
        (leaf_hash(&line.bytes) == leaf).then_some(line.bytes)
    }

    fn reader(&self, at: u64, end: u64) -> Reader<'_> {
        Reader { files: &self.files, at, end, block: Vec::new(), block_at: 0 }
    }

    /// Calls `next` until it gives nothing, or fails once.
    fn lines<'a>(
        &'a self,
        mut next: impl FnMut() -> io::Result<Option<LogLine>> + Send + 'a,
    ) -> Lines<'a> {
        let mut failed = false;
        Box::new(iter::from_fn(move || {
            let line = (!failed).then(&mut next)?.transpose()?;
            failed = line.is_err();
            if let Ok(LogLine { cursor, bytes }) = &line {
                lock(&self.cursors).insert(leaf_hash(bytes), *cursor);
            }
            Some(line.map_err(StoreError::new))
        }))
    }
}

impl Log for &Folder {
    fn read(&self, mut cursor: u64) -> Lines<'_> {
        let mut reader = self.reader(cursor, self.end);
        self.lines(move || {
            self.reached.store(cursor, Relaxed);
            next_line(&mut reader, &mut cursor)
        })
    }

    fn read_back(&self) -> Lines<'_> {
        let (mut reader, mut end) = (self.reader(0, self.end), self.end);
        self.lines(move || reader.line_before(&mut end))
    }

    fn checkpoint(&self) -> Option<&[u8]> {
        self.checkpoint.as_deref()
    }

    fn bytes_from(&self, cursor: Option<u64>) -> u64 {
        self.len.saturating_sub(cursor.unwrap_or(self.end))
    }
}

struct Reader<'a> {
    files: &'a [(u64, File)],
    at: u64,
    end: u64,
    block: Vec<u8>,
    block_at: u64,
}

impl BufRead for Reader<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let index = self.files.partition_point(|(start, file)| start + file.size <= self.at);
        let Some((start, file)) = self.files.get(index).filter(|_| self.at < self.end) else {
            return Ok(&[]);
        };
        if !(self.block_at..self.block_at + self.block.len() as u64).contains(&self.at) {
            let within = (self.at - start) / BLOCK_BYTES * BLOCK_BYTES;
            (self.block, self.block_at) = (file.block(within)?, start + within);
        }
        let end = (self.end - self.block_at).min(self.block.len() as u64);
        Ok(&self.block[(self.at - self.block_at) as usize..end as usize])
    }

    fn consume(&mut self, bytes: usize) {
        self.at += bytes as u64;
    }
}

impl Read for Reader<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(bytes)?;
        self.consume(read);
        Ok(read)
    }
}

impl Fill for Reader<'_> {
    fn fill(&mut self, at: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.at = at;
        self.read_exact(bytes)
    }
}
