//! An export or an archive in a browser's files, read as one run of bytes, a block at a time.

use std::{
    collections::HashMap,
    io::{self, BufRead, Read},
    iter,
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use handseal_audit::{
    Lines, Log, LogLine, StoreError,
    files::{CHECKPOINT, Fill, Layout, OWN, as_carried, is_log_file, next_line},
    leaf_hash,
};
use handseal_core::{Digest, lock};
use handseal_verify::Input;

use crate::host::{BLOCK_BYTES, File, Picked};

pub(crate) struct Folder {
    carried: Run,
    rest: Run,
    own: Range<u64>,
    checkpoint: Option<Vec<u8>>,
    unread: Vec<String>,
}

/// Files that follow one another.
#[derive(Default)]
struct Run {
    files: Vec<(Range<u64>, File)>,
    /// The offsets of its whole lines, and the end of whatever follows those.
    whole: Range<u64>,
    len: u64,
    /// Where each line was read, by its leaf hash, so that no line has to stay in memory.
    cursors: Mutex<HashMap<Digest, u64>>,
    /// How many bytes stand before the last line that was read.
    reached: AtomicU64,
}

impl Folder {
    pub(crate) fn open(picked: &[Picked]) -> io::Result<Self> {
        let mut picked = Vec::from_iter(picked.iter().filter(|it| !it.name().starts_with('.')));
        picked.sort_by_key(|file| file.name());
        let with = |extension: &str, is_of_log: bool| {
            let is_wanted = |file: &&Picked| {
                file.as_ref().extension() == Some(extension.as_ref())
                    && is_log_file(file.as_ref()) == is_of_log
            };
            Vec::from_iter(picked.iter().copied().filter(is_wanted))
        };
        let Layout { carried, start, later, files } =
            Layout::new(|extension| io::Result::Ok(with(extension, true)), |it| Ok(it.file.size))?;
        let mut rest = Run::new(start, files.into_iter().map(|(at, it)| (at, it.file)).collect());
        rest.whole.end = rest.reader(start).line_start(rest.whole.clone())?;
        let checkpoint = picked.iter().find(|file| file.name() == CHECKPOINT);
        Ok(Self {
            carried: Run::new(0, Vec::from_iter(carried.map(|it| (0..it.file.size, it.file)))),
            rest,
            own: start..later.unwrap_or(u64::MAX),
            checkpoint: checkpoint.map(|it| it.file.block(0)).transpose()?,
            unread: with(OWN, false).iter().map(|file| file.name().into()).collect(),
        })
    }

    pub(crate) fn input(&self) -> Input<'_> {
        Input::Folder { log: Box::new(self), unread: self.unread.clone() }
    }

    /// How many bytes it has, apart from those carried over.
    pub(crate) fn size(&self) -> u64 {
        self.rest.len - self.own.start
    }

    /// How many of those have been read.
    pub(crate) fn reached(&self) -> u64 {
        self.rest.reached.load(Relaxed)
    }

    pub(crate) fn rewind(&self) {
        self.rest.reached.store(0, Relaxed);
    }

    /// Reads the line with this hash again. `None` unless it is still the one that was verified.
    pub(crate) fn line(&self, leaf: Digest) -> Option<Vec<u8>> {
        [&self.rest, &self.carried].into_iter().find_map(|run| {
            let mut cursor = *lock(&run.cursors).get(&leaf)?;
            let line = next_line(&mut run.reader(cursor), &mut cursor).ok()??;
            (leaf_hash(&line.bytes) == leaf).then_some(line.bytes)
        })
    }
}

impl Run {
    fn new(start: u64, files: Vec<(Range<u64>, File)>) -> Self {
        let len = files.last().map_or(0, |(at, _)| at.end).max(start);
        Self { files, whole: start..len, len, ..Self::default() }
    }

    fn read(&self, cursor: u64) -> Lines<'_> {
        let mut cursor = cursor.max(self.whole.start);
        let mut reader = self.reader(cursor);
        self.lines(move || {
            self.reached.store(cursor - self.whole.start, Relaxed);
            next_line(&mut reader, &mut cursor)
        })
    }

    fn reader(&self, at: u64) -> Reader<'_> {
        Reader { files: &self.files, at, end: self.whole.end, block: Vec::new(), block_at: 0 }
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
    fn read(&self, cursor: u64) -> Lines<'_> {
        if cursor >= self.own.start {
            return self.rest.read(cursor);
        }
        let carried = as_carried(self.carried.read(0), 0, self.own.start);
        let is_early =
            move |line: &Result<LogLine, _>| line.as_ref().is_ok_and(|it| it.cursor < cursor);
        Box::new(carried.skip_while(is_early).chain(self.rest.read(cursor)))
    }

    fn own(&self) -> Range<u64> {
        self.own.clone()
    }

    fn read_back(&self) -> Lines<'_> {
        let (mut reader, mut end) = (self.rest.reader(0), self.rest.whole.end.min(self.own.end));
        self.rest.lines(move || reader.line_before(self.own.start, &mut end))
    }

    fn checkpoint(&self) -> Option<&[u8]> {
        self.checkpoint.as_deref()
    }

    fn bytes_from(&self, cursor: Option<u64>) -> u64 {
        self.rest.len.saturating_sub(cursor.unwrap_or(self.rest.whole.end))
    }
}

struct Reader<'a> {
    files: &'a [(Range<u64>, File)],
    at: u64,
    end: u64,
    block: Vec<u8>,
    block_at: u64,
}

impl BufRead for Reader<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let index = self.files.partition_point(|(offsets, _)| offsets.end <= self.at);
        let Some((Range { start, .. }, file)) =
            self.files.get(index).filter(|_| self.at < self.end)
        else {
            return Ok(&[]);
        };
        if !(self.block_at..self.block_at + self.block.len() as u64).contains(&self.at) {
            let within = self.at.saturating_sub(*start) / BLOCK_BYTES * BLOCK_BYTES;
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
