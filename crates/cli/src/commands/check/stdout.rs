//! Standard output, with a count of the verdicts that its reader has yet to take.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Write},
    os::{fd::AsFd, unix::fs::FileTypeExt},
    time::{Duration, Instant},
};

use handseal::{Verdict, VerdictOutput};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// How long the end of the stream waits for a reader that takes nothing. Not for ever: a parent
/// may wait for the exit before it reads.
const PATIENCE: Duration = Duration::from_secs(1);
/// Nothing wakes a writer when a pipe becomes empty, so it has to look.
const LOOK_AGAIN: Duration = Duration::from_micros(100);

pub(super) struct Stdout<F> {
    /// Unbuffered, so that each byte counted has left the process.
    file: File,
    /// Whether it is a pipe that tells its writer what lies unread, as on Linux.
    is_watched: bool,
    format: F,
    text: Vec<u8>,
    written: u64,
    /// The offset at which each pending verdict ends.
    ends: VecDeque<u64>,
}

impl<F> Stdout<F> {
    pub(super) fn new(format: F) -> io::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let is_watched = cfg!(target_os = "linux") && file.metadata()?.file_type().is_fifo();
        Ok(Self { file, is_watched, format, text: Vec::new(), written: 0, ends: VecDeque::new() })
    }

    fn unread(&self) -> u64 {
        if self.is_watched { rustix::io::ioctl_fionread(&self.file).unwrap_or(0) } else { 0 }
    }

    /// Waits up to `limit` for the reader to go.
    fn reader_goes_within(&self, limit: Duration) -> bool {
        let mut watched = [PollFd::new(&self.file, PollFlags::empty())];
        self.is_watched
            && poll(&mut watched, Some(&Timespec::try_from(limit).unwrap_or_default())).is_ok()
            && watched[0].revents().contains(PollFlags::ERR)
    }
}

impl<F: FnMut(&mut Vec<u8>, &Verdict) -> io::Result<()> + Send> VerdictOutput for Stdout<F> {
    fn write(&mut self, verdicts: &[Verdict]) -> io::Result<()> {
        self.text.clear();
        let first = self.ends.len();
        self.ends.resize(first + verdicts.len(), u64::MAX);
        for (verdict, end) in verdicts.iter().zip(self.ends.range_mut(first..)) {
            (self.format)(&mut self.text, verdict)?;
            *end = self.written + self.text.len() as u64;
        }
        let mut rest = &self.text[..];
        while !rest.is_empty() {
            match self.file.write(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(bytes) => (rest, self.written) = (&rest[bytes..], self.written + bytes as u64),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn pending(&mut self) -> usize {
        let taken = self.written.saturating_sub(self.unread());
        self.ends.drain(..self.ends.partition_point(|end| *end <= taken));
        self.ends.len()
    }

    fn check_reader(&mut self) -> io::Result<()> {
        if self.reader_goes_within(Duration::ZERO) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        let (mut pending, mut since) = (self.pending(), Instant::now());
        while pending > 0 && since.elapsed() < PATIENCE {
            let has_gone = self.reader_goes_within(LOOK_AGAIN.max(since.elapsed() / 4));
            let left = self.pending();
            if has_gone && left > 0 {
                return Err(io::ErrorKind::BrokenPipe.into());
            } else if left < pending {
                (pending, since) = (left, Instant::now());
            }
        }
        Ok(())
    }
}
