//! Shows the newest records that match a filter.

use std::sync::Arc;

use handseal_audit::{Lines, Log, LogLine, Outcome, Record};
use handseal_core::{AgentId, Timestamp};

use crate::{
    Error,
    index::{
        Index, Lookup,
        term::{BLOCK_RECORDS, Term, parties},
    },
};

/// Which records to show. The default shows all, damaged lines included.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// The sender or author, or the recipient.
    pub agent: Option<AgentId>,
    /// The action, in any letter case.
    pub action: Option<String>,
    /// The outcome.
    pub outcome: Option<Outcome>,
    /// The earliest time.
    pub since: Option<Timestamp>,
}

/// The log's last line, and the last matching lines, newest first.
type Newest = (Option<LogLine>, Vec<LogLine>);

fn last_line(log: &dyn Log) -> Result<Option<LogLine>, Error> {
    Ok(log.read_back().next().transpose()?)
}

impl Filter {
    fn last_by_scan(&self, log: &dyn Log, count: usize, depth: usize) -> Result<Newest, Error> {
        let matching = log
            .read_back()
            .take(depth)
            .filter(|line| line.as_ref().map_or(true, |line| self.admits(line)));
        Ok((last_line(log)?, matching.take(count).collect::<Result<_, _>>()?))
    }

    /// Where each block starts that may hold a match, the last first.
    fn blocks(&self, lookup: &mut Lookup<'_>) -> Result<Vec<u64>, Error> {
        let terms = [
            self.agent.as_ref().map(Term::Agent),
            self.action.as_deref().map(Term::Action),
            self.outcome.map(Term::Outcome),
            self.since.map(Term::Since),
        ];
        let candidates = terms.into_iter().flatten().map(|term| lookup.cursors(term));
        let fewest = candidates.collect::<Result<Vec<_>, _>>()?.into_iter().min_by_key(Vec::len);
        let start = lookup.log.own().start;
        Ok(fewest.unwrap_or(vec![start]).into_iter().filter(|block| *block >= start).collect())
    }

    fn last_by_index(&self, lookup: &mut Lookup<'_>, count: usize) -> Result<Newest, Error> {
        let (mut lines, mut read_from) = (Vec::new(), u64::MAX);
        for cursor in self.blocks(lookup)? {
            if lines.len() >= count {
                break;
            }
            let block = lookup
                .log
                .read(cursor)
                .take(BLOCK_RECORDS as usize)
                .collect::<Result<Vec<_>, _>>()?;
            lines.extend(
                block.into_iter().rev().filter(|line| line.cursor < read_from && self.admits(line)),
            );
            read_from = cursor;
        }
        lines.truncate(count);
        Ok((last_line(lookup.log)?, lines))
    }

    fn admits(&self, line: &LogLine) -> bool {
        *self == Self::default()
            || Record::parse(&line.bytes).is_ok_and(|record| self.matches(&record))
    }

    fn matches(&self, record: &Record<'_>) -> bool {
        self.agent.as_ref().is_none_or(|agent| parties(record).any(|party| party == *agent))
            && self.action.as_ref().is_none_or(|action| action.eq_ignore_ascii_case(&record.action))
            && self.outcome.is_none_or(|outcome| outcome == record.outcome)
            && self.since.is_none_or(|since| record.time >= since)
    }
}

/// A reader of the log's newest records. It shows lines as stored, and authenticates nothing.
pub struct Tail {
    index: Arc<Index>,
    filter: Filter,
    /// The last line looked at.
    seen: Option<LogLine>,
}

impl Tail {
    pub(crate) fn new(index: Arc<Index>, filter: Filter) -> Self {
        Self { index, filter, seen: None }
    }

    /// The last `count` matching lines, oldest first.
    pub fn last(&mut self, count: usize) -> Result<Vec<LogLine>, Error> {
        let (filter, log) = (&self.filter, self.index.ledger.own_log()?);
        // What is common has the most postings, and is found sooner at the end of the log.
        let near = filter.last_by_scan(&*log, count, count.max(BLOCK_RECORDS as usize))?;
        let (seen, mut lines) = if near.1.len() == count || *filter == Filter::default() {
            near
        } else {
            // A log that is damaged, or whose key is elsewhere, has no index and must still be shown.
            let indexed = self.index.look_up(|lookup| filter.last_by_index(lookup, count));
            indexed.or_else(|_| filter.last_by_scan(&*log, count, usize::MAX))?
        };
        self.seen = seen;
        lines.reverse();
        Ok(lines)
    }

    /// Shows every matching line, oldest first, and holds none in memory.
    pub fn all<E: From<Error>>(
        &mut self,
        show: impl FnMut(&LogLine) -> Result<(), E>,
    ) -> Result<(), E> {
        let index = self.index.clone();
        let log = index.ledger.own_log()?;
        self.seen = last_line(&*log)?;
        let blocks = index.look_up(|lookup| self.filter.blocks(lookup));
        // Without an index, as in `last`, the whole log is read.
        match blocks.map_or(Some(log.own().start), |mut blocks| blocks.pop()) {
            Some(first) => self.show(log.read(first), show),
            None => Ok(()),
        }
    }

    /// The matching lines added since the last call, also if the log was recovered meanwhile.
    pub fn more(&mut self) -> Result<Vec<LogLine>, Error> {
        let (index, mut lines) = (self.index.clone(), Vec::new());
        let log = index.ledger.own_log()?;
        let mut rest = log.read(self.seen.as_ref().map_or(log.own().start, |seen| seen.cursor));
        if let Some(seen) = &self.seen
            && rest.next().transpose()?.as_ref() != Some(seen)
        {
            let Some(first) = first_after(seen, &*log)? else {
                self.seen = last_line(&*log)?;
                return Ok(lines);
            };
            rest = log.read(first);
        }
        self.show(rest, |line| {
            lines.push(line.clone());
            Ok::<_, Error>(())
        })?;
        Ok(lines)
    }

    fn show<E: From<Error>>(
        &mut self,
        lines: Lines<'_>,
        mut show: impl FnMut(&LogLine) -> Result<(), E>,
    ) -> Result<(), E> {
        for line in lines {
            let line = self.seen.insert(line.map_err(Error::from)?);
            if self.filter.admits(line) {
                show(line)?;
            }
        }
        Ok(())
    }
}

/// The first line that is later than `seen`, in a log that no longer holds that.
fn first_after(seen: &LogLine, log: &dyn Log) -> Result<Option<u64>, Error> {
    let time = |line: &LogLine| Record::parse(&line.bytes).ok().map(|record| record.time);
    let (last_seen, mut first) = (time(seen), None);
    for line in log.read_back() {
        let line = line?;
        if time(&line) <= last_seen {
            break;
        }
        first = Some(line.cursor);
    }
    Ok(first)
}
