//! Shows the records that match a filter: the newest, or all from some record on.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use handseal_audit::{
    Filter, Lines, Log, LogLine, Matcher, Outcome, Record, StoreError, find_record,
};
use handseal_core::Timestamp;
use handseal_store::Store;

use crate::{
    Error,
    index::{
        Index, Lookup,
        term::{BLOCK_RECORDS, Term},
    },
};

/// A collector that is no further behind than this needs no index.
const NEAR_RECORDS: u64 = 16 * BLOCK_RECORDS;

/// A reader of a log's records. It shows lines as stored, and authenticates nothing.
pub struct Tail {
    source: Source,
    matcher: Matcher,
    /// The last line looked at.
    seen: Option<LogLine>,
    /// The first number that a collector asked for, from which none may be missed or come twice.
    resumed_at: Option<u64>,
}

#[derive(Clone)]
enum Source {
    Ledger(Arc<Index>),
    /// A log with no key and no index, up to this cursor.
    Copy(Arc<dyn Store>, u64),
}

/// A log as it stands, of which only the lines at these cursors are shown.
struct View<'a> {
    log: Box<dyn Log + 'a>,
    own: Range<u64>,
}

impl Tail {
    pub(crate) fn new(index: Arc<Index>, filter: Filter) -> Self {
        Self::of(Source::Ledger(index), filter)
    }

    /// A reader of the lines in `store` that stand before the cursor `end`.
    #[doc(hidden)]
    pub fn of_copy(store: Arc<dyn Store>, end: u64, filter: Filter) -> Self {
        Self::of(Source::Copy(store, end), filter)
    }

    fn of(source: Source, filter: Filter) -> Self {
        Self { source, matcher: Matcher::new(filter), seen: None, resumed_at: None }
    }

    /// If earlier records were pruned, the number and the time of the first that it can show.
    pub fn start(&self) -> Result<Option<(u64, Timestamp)>, Error> {
        let view = self.source.view()?;
        let first = view.read(0).next().transpose()?.filter(|_| view.own.start > 0);
        Ok(first.and_then(|line| Record::parse(&line.bytes).ok().map(|it| (it.seq, it.time))))
    }

    /// The last `count` matching lines, oldest first.
    pub fn last(&mut self, count: usize) -> Result<Vec<LogLine>, Error> {
        if self.matcher.filter().run.is_some() {
            let mut lines = VecDeque::new();
            self.all(|line| {
                lines.push_back(line.clone());
                lines.drain(..lines.len().saturating_sub(count));
                Ok::<_, Error>(())
            })?;
            return Ok(lines.into());
        }
        let (source, matcher) = (&self.source, &mut self.matcher);
        let view = source.view()?;
        self.seen = view.last_line()?;
        // What is common has the most postings, and is found sooner at the end of the log.
        let near = view.read_back().take(count.max(BLOCK_RECORDS as usize));
        let mut lines = first_matches(matcher, near, count)?;
        if lines.len() < count && *matcher.filter() != Filter::default() {
            lines = match source.ask(|lookup| blocks(matcher.filter(), lookup)) {
                Some(blocks) => view.last_in_blocks(matcher, blocks, count),
                None => first_matches(matcher, view.read_back(), count),
            }?;
        }
        lines.reverse();
        Ok(lines)
    }

    /// Shows every matching line, oldest first, and holds none in memory.
    pub fn all<E: From<Error>>(
        &mut self,
        mut show: impl FnMut(&LogLine) -> Result<(), E>,
    ) -> Result<(), E> {
        let (source, filter) = (self.source.clone(), self.matcher.filter());
        let view = source.view()?;
        // A run is followed through records that the other filters leave out.
        let blocks = filter.run.is_none().then(|| source.ask(|lookup| blocks(filter, lookup)));
        let Some(blocks) = blocks.flatten() else {
            return self.show(view.read(0), usize::MAX, show);
        };
        for block in blocks {
            self.show(view.read_block(block), usize::MAX, &mut show)?;
        }
        self.seen = view.last_line()?;
        Ok(())
    }

    /// Shows the first `limit` matching lines after the record `seq`, or from record 0 if that is
    /// `None`. Fails if the log does not reach to `seq`, or if later records were pruned.
    ///
    /// From then on, [`more`](Self::more) also fails where it would miss or repeat a number.
    pub fn after<E: From<Error>>(
        &mut self,
        seq: Option<u64>,
        limit: usize,
        show: impl FnMut(&LogLine) -> Result<(), E>,
    ) -> Result<(), E> {
        let source = self.source.clone();
        let view = source.view()?;
        self.resumed_at = Some(seq.map_or(0, |seq| seq.saturating_add(1)));
        let Some(first) = source.place_after(&view, seq)? else {
            self.seen = view.last_line()?;
            return Ok(self.follow_run(&view, u64::MAX)?);
        };
        self.follow_run(&view, first)?;
        self.show(view.read(first), limit, show)
    }

    /// The matching lines added since the last call, also if the log was recovered meanwhile.
    pub fn more(&mut self) -> Result<Vec<LogLine>, Error> {
        let (source, mut lines) = (self.source.clone(), Vec::new());
        let view = source.view()?;
        let start = match (&self.seen, self.resumed_at) {
            (Some(seen), _) => Some(seen.cursor),
            (None, Some(next)) => source.place_after(&view, next.checked_sub(1))?,
            (None, None) => Some(0),
        };
        let Some(mut rest) = start.map(|start| view.read(start)) else { return Ok(lines) };
        if let Some(seen) = &self.seen
            && rest.next().transpose()?.as_ref() != Some(seen)
        {
            let first = match seq_of(seen).filter(|_| self.resumed_at.is_some()) {
                Some(seq) if seen.cursor < view.own.start => source.place_after(&view, Some(seq)),
                Some(seq) => Err(Error::Renumbered(seq)),
                None => view.first_later_than(seen),
            }?;
            let Some(first) = first else {
                self.seen = view.last_line()?;
                return Ok(lines);
            };
            rest = view.read(first);
        }
        self.show(rest, usize::MAX, |line| {
            lines.push(line.clone());
            Ok::<_, Error>(())
        })?;
        Ok(lines)
    }

    /// Lets the matcher learn what belongs to its run, from the lines before the cursor `end`.
    fn follow_run(&mut self, view: &View<'_>, end: u64) -> Result<(), Error> {
        if self.matcher.filter().run.is_some() {
            for line in before(view.read(0), end) {
                self.matcher.admits(&line?.bytes);
            }
        }
        Ok(())
    }

    fn show<E: From<Error>>(
        &mut self,
        mut lines: Lines<'_>,
        mut limit: usize,
        mut show: impl FnMut(&LogLine) -> Result<(), E>,
    ) -> Result<(), E> {
        while limit > 0
            && let Some(line) = lines.next()
        {
            let line = self.seen.insert(line.map_err(Error::from)?);
            if self.matcher.admits(&line.bytes) {
                show(line)?;
                limit -= 1;
            }
        }
        Ok(())
    }
}

impl Source {
    fn view(&self) -> Result<View<'_>, Error> {
        let (log, end) = match self {
            Self::Ledger(index) => (index.ledger.own_log()?, u64::MAX),
            Self::Copy(store, end) => (store.snapshot()?, *end),
        };
        let own = log.own();
        Ok(View { log, own: own.start..own.end.min(end) })
    }

    /// A log that is damaged, or whose key is elsewhere, has no index and must still be shown.
    fn ask<T>(&self, read: impl FnOnce(&mut Lookup<'_>) -> Result<T, Error>) -> Option<T> {
        let Self::Ledger(index) = self else { return None };
        index.look_up(read).ok()
    }

    /// The cursor of the record after `seq`. `None` if the log ends with `seq`.
    fn place_after(&self, view: &View<'_>, seq: Option<u64>) -> Result<Option<u64>, Error> {
        let next = seq.map_or(0, |seq| seq.saturating_add(1));
        let records = first_seq(view.read_back())?.map_or(0, |last| last.saturating_add(1));
        match (records.checked_sub(next), seq) {
            (None, Some(seq)) => return Err(Error::NoRecord { seq, records }),
            (Some(0) | None, _) => return Ok(None),
            _ if view.own.start > 0 && first_seq(view.read(0))? > Some(next) => {
                return Err(Error::RecordPruned(next));
            }
            _ => {}
        }
        let is_far = records - next > NEAR_RECORDS;
        let found = match is_far.then(|| self.ask(|lookup| lookup.record(next))).flatten() {
            Some(found) => found,
            None => find_record(view.read_back(), next)?,
        };
        let damaged =
            || StoreError::new(format!("record {next} is damaged: run `handseal verify`"));
        Ok(Some(found.ok_or_else(damaged)?.cursor))
    }
}

impl View<'_> {
    fn read(&self, cursor: u64) -> Lines<'_> {
        before(self.log.read(cursor.max(self.own.start)), self.own.end)
    }

    fn read_back(&self) -> Lines<'_> {
        Box::new(self.log.read_back().skip_while(|line| !stands(line, |at| at < self.own.end)))
    }

    fn last_line(&self) -> Result<Option<LogLine>, Error> {
        Ok(self.read_back().next().transpose()?)
    }

    /// The lines of one of the [`blocks`].
    fn read_block(&self, Range { start, end }: Range<u64>) -> Lines<'_> {
        before(Box::new(self.read(start).take(BLOCK_RECORDS as usize)), end)
    }

    /// The last `count` matching lines of these blocks, newest first.
    fn last_in_blocks(
        &self,
        matcher: &mut Matcher,
        mut blocks: Vec<Range<u64>>,
        count: usize,
    ) -> Result<Vec<LogLine>, Error> {
        let mut lines = Vec::new();
        while lines.len() < count
            && let Some(block) = blocks.pop()
        {
            let block = Vec::from_iter(self.read_block(block)).into_iter().rev();
            lines.extend(first_matches(matcher, block, count - lines.len())?);
        }
        Ok(lines)
    }

    /// The first line that is later than `seen`, in a log that no longer holds that.
    fn first_later_than(&self, seen: &LogLine) -> Result<Option<u64>, Error> {
        let time = |line: &LogLine| Record::parse(&line.bytes).ok().map(|record| record.time);
        let (last_seen, mut first) = (time(seen), None);
        for line in self.read_back() {
            let line = line?;
            if time(&line) <= last_seen {
                break;
            }
            first = Some(line.cursor);
        }
        Ok(first)
    }
}

/// For each block that may hold a match, oldest first: where that can start, up to the next's start.
fn blocks(filter: &Filter, lookup: &mut Lookup<'_>) -> Result<Vec<Range<u64>>, Error> {
    let (from, to, action) = (filter.from.as_ref(), filter.to.as_ref(), filter.action.as_deref());
    let parties = match filter.agent.as_ref() {
        Some(agent) if from != Some(agent) && to != Some(agent) => {
            vec![(from.or(Some(agent)), to), (from, to.or(Some(agent)))]
        }
        _ => vec![(from, to)],
    };
    let outcomes = match (filter.outcome, &filter.reason) {
        (Some(outcome), _) => vec![outcome],
        (None, Some(_)) => vec![Outcome::Flagged, Outcome::Denied],
        (None, None) => vec![Outcome::Ok, Outcome::Flagged, Outcome::Denied],
    };
    let kinds = parties.iter().flat_map(|&(from, to)| {
        outcomes.iter().map(move |&outcome| Term::Kind { from, to, action, outcome })
    });
    let mut blocks = lookup.blocks(&Vec::from_iter(kinds))?;
    if filter.since.or(filter.until).is_some() {
        let (since, until) =
            (filter.since.unwrap_or_default(), filter.until.unwrap_or(Timestamp(u64::MAX)));
        let timely = lookup.blocks(&Term::between(since, until))?;
        blocks.retain(|block, _| timely.contains_key(block));
    }
    let ends = blocks.values().skip(1).chain([&u64::MAX]);
    Ok(blocks.values().zip(ends).map(|(start, end)| *start..*end).collect())
}

type Line = Result<LogLine, StoreError>;

/// Whether a line's cursor `fits`. An error does, so that it is reported.
fn stands(line: &Line, fits: impl Fn(u64) -> bool) -> bool {
    line.as_ref().map_or(true, |line| fits(line.cursor))
}

fn before(lines: Lines<'_>, end: u64) -> Lines<'_> {
    Box::new(lines.take_while(move |line| stands(line, |at| at < end)))
}

fn first_matches(
    matcher: &mut Matcher,
    lines: impl Iterator<Item = Line>,
    count: usize,
) -> Result<Vec<LogLine>, Error> {
    let matching = lines.filter(|line| line.as_ref().map_or(true, |it| matcher.admits(&it.bytes)));
    Ok(matching.take(count).collect::<Result<_, _>>()?)
}

fn seq_of(line: &LogLine) -> Option<u64> {
    Record::parse(&line.bytes).ok().map(|record| record.seq)
}

/// The number of the first record among these lines.
fn first_seq(mut lines: Lines<'_>) -> Result<Option<u64>, Error> {
    Ok(lines.find_map(|line| line.map(|line| seq_of(&line)).transpose()).transpose()?)
}
