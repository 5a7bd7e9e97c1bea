//! Follows a log from a known place, authenticating each record.

use handseal_audit::{
    Break, ChainKey, ChainLink, Head, Integrity, Lines, Log, LogLine, Malformed, Record, is_torn,
    leaf_hash, records::unsupported,
};
use serde::{Deserialize, Serialize};

use crate::Error;

/// How far something has followed the log. The default is before the first record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) head: Head,
    /// Where the last line followed starts, so that it can be seen to be still there.
    pub(crate) cursor: u64,
}

impl Position {
    /// The lines after this position, or `None` if it is not a position in `log`.
    pub(crate) fn lines_after(self, log: &dyn Log) -> Result<Option<Lines<'_>>, Error> {
        let mut lines = log.read(self.cursor);
        let is_there = self.head.records == 0
            || lines
                .next()
                .transpose()?
                .is_some_and(|line| leaf_hash(&line.bytes) == self.head.hash);
        Ok(is_there.then_some(lines))
    }

    pub(crate) fn is_in(self, log: &dyn Log) -> Result<bool, Error> {
        Ok(self.lines_after(log)?.is_some())
    }

    /// Authenticates each later record and hands it over, with the position after it. Returns the end of the log.
    pub(crate) fn follow(
        self,
        log: &dyn Log,
        key: &ChainKey,
        mut each: impl FnMut(&Record<'_>, Self) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        self.follow_until(log, key, u64::MAX, |_, record, at| {
            record.map_or(Ok(()), |it| each(it, at))
        })
    }

    /// The same for each line, up to so many `records`. A line that comes with no record is a gap.
    pub(crate) fn follow_until(
        mut self,
        log: &dyn Log,
        key: &ChainKey,
        records: u64,
        mut each: impl FnMut(&LogLine, Option<&Record<'_>>, Self) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let mut chain = Integrity::after(self.head);
        for line in self.lines_after(log)?.ok_or(Error::LogCut(self.head.records))? {
            let line = line?;
            if self.head.records >= records || is_torn(log, self.head.records, &line) {
                break;
            }
            let (link, record) = ChainLink::read(&line.bytes, Some(key));
            check_supported(self.head.records, &line.bytes, record.as_ref(), key)?;
            chain.push(&link).map_err(|cause| diagnose(log, key, self.head.records, cause))?;
            self = Self { head: chain.head(), cursor: line.cursor };
            each(&line, record.as_ref(), self)?;
        }
        Ok(self)
    }
}

/// Fails on a line that the chain key wrote and this handseal cannot read.
pub(crate) fn check_supported(
    at: u64,
    line: &[u8],
    record: Option<&Record<'_>>,
    key: &ChainKey,
) -> Result<(), Error> {
    let what = match record {
        Some(record) => unsupported(record),
        None => match Record::parse(line) {
            Err(Malformed::Version(version)) => Some(format!("has version {version}")),
            _ => None,
        },
    };
    what.filter(|_| key.wrote(line)).map_or(Ok(()), |what| Err(Error::Unsupported(at, what)))
}

fn diagnose(log: &dyn Log, key: &ChainKey, record: u64, cause: Break) -> Error {
    let wrote_last =
        log.read_back().next().is_some_and(|line| line.is_ok_and(|line| key.wrote(&line.bytes)));
    match (record, &cause, wrote_last) {
        (0, Break::Mac, false) => Error::WrongChainKey,
        _ => Error::LogBroken { record, cause },
    }
}
