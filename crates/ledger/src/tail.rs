//! Shows the newest records that match a filter.

use std::sync::Arc;

use handseal_audit::{Log, LogLine, Outcome, Record};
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

/// The cursor of the log's last line, and the last matching lines, newest first.
type Newest = (Option<u64>, Vec<LogLine>);

fn last_cursor(log: &dyn Log) -> Result<Option<u64>, Error> {
    Ok(log.read_back().next().transpose()?.map(|line| line.cursor))
}

impl Filter {
    fn last_by_scan(&self, log: &dyn Log, count: usize, depth: usize) -> Result<Newest, Error> {
        let matching = log
            .read_back()
            .take(depth)
            .filter(|line| line.as_ref().map_or(true, |line| self.admits(line)));
        Ok((last_cursor(log)?, matching.take(count).collect::<Result<_, _>>()?))
    }

    fn last_by_index(&self, lookup: &mut Lookup<'_>, count: usize) -> Result<Newest, Error> {
        let terms = [
            self.agent.as_ref().map(Term::Agent),
            self.action.as_deref().map(Term::Action),
            self.outcome.map(Term::Outcome),
            self.since.map(Term::Since),
        ];
        let candidates = terms.into_iter().flatten().map(|term| lookup.cursors(term));
        let fewest = candidates.collect::<Result<Vec<_>, _>>()?.into_iter().min_by_key(Vec::len);
        let (mut lines, mut read_from) = (Vec::new(), u64::MAX);
        for cursor in fewest.unwrap_or_default() {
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
        Ok((last_cursor(lookup.log)?, lines))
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
    /// The cursor of the last line looked at.
    seen: Option<u64>,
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

    /// The matching lines added since the last call.
    pub fn more(&mut self) -> Result<Vec<LogLine>, Error> {
        let (log, mut lines) = (self.index.ledger.own_log()?, Vec::new());
        for line in log.read(self.seen.unwrap_or(0)).skip(usize::from(self.seen.is_some())) {
            let line = line?;
            self.seen = Some(line.cursor);
            lines.extend(self.filter.admits(&line).then_some(line));
        }
        Ok(lines)
    }
}
