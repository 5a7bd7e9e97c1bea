//! Takes a log's old records out, into an archive or for good.
//!
//! Nothing is lost at any point. The archive is written first, and read back. The log then gets its
//! new start in one step of the store's. Until that step it is whole, with a record or two more.

mod select;

use std::{ops::Range, path::Path};

use handseal_audit::{
    Carry, ChainKey, Checkpoint, Excerpt, Log, LogLine, Record, StoreError,
    records::prune::{Cut, MIN_AGE, Prune, Shape},
};
use handseal_core::Timestamp;
use handseal_store::{Archive, FileStore, NewStart, Store};
use serde::Serialize;

use crate::{
    Error, Evidence, position::Position, summary::LogSummary, witnesses::first::FirstCosigned,
};

/// What a prune did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pruned {
    /// How many records it took out. With none, it changed nothing and wrote no archive.
    pub records: u64,
    /// The position of the log's first own record from now on.
    pub start: u64,
    /// Of how many earlier records the log keeps a copy, since later ones depend on them.
    pub carried: u64,
}

/// The records that go.
struct Plan {
    records: Range<u64>,
    /// The position after them.
    end: Position,
    floor: Timestamp,
    /// The lines that an earlier prune left before them.
    carried: Vec<LogLine>,
}

impl Evidence {
    /// Takes the records before `before` out of the log, while writers run. They go into the folder
    /// `archive`, which is new or empty; with none they are discarded. If it is interrupted, call it
    /// again.
    pub fn prune(&self, before: Timestamp, archive: Option<&Path>) -> Result<Pruned, Error> {
        let ledger = &self.0.ledger;
        let now = ledger.source.clock().now();
        if before > now.before(MIN_AGE) {
            return Err(Error::TooRecent(now.before(MIN_AGE)));
        }
        self.checkpoint()?;
        ledger.store.free_space()?;
        let (log, key) = ledger.snapshot()?;
        let plan = Plan::new(&*log, &key, before, now)?;
        if plan.records.is_empty() {
            return Ok(plan.outcome(&plan.carried));
        }
        // A witness takes a new checkpoint only with a proof from the last that it cosigned.
        if let Some(behind) =
            self.witnesses()?.into_iter().find(|it| it.size < Some(plan.records.end))
        {
            let (cosigned, records) = (behind.size.unwrap_or(0), plan.records.end);
            return Err(Error::WitnessBehind { name: behind.name, cosigned, records });
        }
        let open = |folder| {
            Archive::open(folder, &*ledger.store)?
                .ok_or_else(|| Error::ArchiveFolder(folder.into()))
        };
        let mut copy = archive.map(open).transpose()?;
        copy.iter_mut().try_for_each(|copy| copy.copy(&*log, plan.records.end))?;

        let mut writer = ledger.begin()?;
        let prune = Prune::new(plan.records.end, before, plan.floor.max(writer.pruned().floor));
        let announced = writer.record_prune(prune)?;
        drop(writer.commit()?);

        let (was, log) = (log.own().start, ledger.store.snapshot()?);
        let carried = select::carried(&*log, &key, prune, announced)?;
        let (checkpoint, later) =
            self.record_cut(&*log, &key, &plan, &carried, archive.is_some())?;
        let checkpoint = self.cosigned(checkpoint);
        if let Some((copy, folder)) = copy.as_ref().zip(archive) {
            copy.finish(&later, &checkpoint)?;
            let read =
                LogSummary::default().caught_up(&*FileStore::exported(folder).snapshot()?, &key);
            if !read.is_ok_and(|read| read.tree.root() == checkpoint.root()) {
                return Err(Error::ArchiveLost(folder.into()));
            }
        }

        let first = plan.end.lines_after(&*log)?.and_then(|mut rest| rest.next());
        let (first, record) =
            first.transpose()?.zip(later.last()).ok_or_else(NewStart::overtaken)?;
        ledger.store.cut(&NewStart { carried: &carried, cursor: first.cursor, was, record })?;
        ledger.store.free_space()?;
        // Now, so that no handoff step has to.
        self.0.look_up(|_| Ok(()))?;
        Ok(plan.outcome(&carried))
    }

    /// Logs the shapes of the log and the archive. Returns a checkpoint that ends with that record,
    /// and the lines that lead there from the cut.
    fn record_cut(
        &self,
        log: &dyn Log,
        key: &ChainKey,
        plan: &Plan,
        carried: &[LogLine],
        is_archived: bool,
    ) -> Result<(Checkpoint, Vec<LogLine>), Error> {
        let mut later = Excerpt::new(key.clone());
        // With these an archive is witnessed on its own, even if a witness is down just now.
        let mut first = FirstCosigned::covering(plan.records.end);
        let mut take = |at: u64, line: &LogLine, record: Option<&Record<'_>>| {
            if record.is_some_and(|it| Carry::reaches_back(it) || first.take(it).is_some()) {
                later.keep(line.clone())
            } else {
                later.leave_out(at, line)
            }
        };
        let mut read_on = |from: Position, log: &dyn Log| {
            from.follow_until(log, key, u64::MAX, |line, record, after| {
                take(after.head.records - 1, line, record);
                Ok(())
            })
        };
        // Twice without the lock, so that little is left to read under it.
        let read = read_on(plan.end, log)?;
        let read = read_on(read, &*self.0.ledger.store.snapshot()?)?;
        let mut writer = self.0.ledger.begin()?;
        let end = read_on(read, writer.log())?.head.records;
        for (at, bytes) in (end..).zip(writer.appended()) {
            take(
                at,
                &LogLine { cursor: 0, bytes: bytes.clone() },
                Record::parse(bytes).ok().as_ref(),
            );
        }
        let (mut later, Range { start, end }) = (later.finish(), plan.records.clone());
        let archive =
            is_archived.then(|| Shape::new(start, Some(end), plan.carried.iter().chain(&later)));
        writer.append(&Cut::new(Shape::new(end, None, carried), archive).event())?;
        let bytes = writer.appended().last().cloned().unwrap_or_default();
        let (checkpoint, tip) = writer.commit_and_sign()?;
        later.push(LogLine { cursor: tip.cursor, bytes });
        let lapsed = || {
            StoreError::new("the log key has just changed, and nothing was taken out: try again")
        };
        Ok((checkpoint.ok_or_else(lapsed)?, later))
    }
}

impl Plan {
    /// The cut comes after the last record from before `before`, and never passes a later one. A
    /// record dated in the future had a fast clock, and is not let stand in the way.
    fn new(
        log: &dyn Log,
        key: &ChainKey,
        before: Timestamp,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let mut plan = Self {
            records: 0..0,
            end: Position::default(),
            floor: Timestamp(0),
            carried: Vec::new(),
        };
        let mut is_past = false;
        // To the end, since a log that is damaged anywhere is evidence, and is left alone.
        Position::default().follow_until(log, key, u64::MAX, |line, record, after| {
            let records = after.head.records;
            match record.map(|record| record.time) {
                _ if line.cursor < log.own().start => {
                    plan.carried.push(line.clone());
                    plan.records = records..records;
                }
                Some(time) if time < before && !is_past => {
                    (plan.records.end, plan.end, plan.floor) =
                        (records, after, plan.floor.max(time));
                }
                time => is_past |= time <= Some(now),
            }
            Ok(())
        })?;
        Ok(plan)
    }

    fn outcome(&self, carried: &[LogLine]) -> Pruned {
        let carried =
            carried.iter().filter(|line| Record::parse(&line.bytes).is_ok()).count() as u64;
        Pruned { records: self.records.end - self.records.start, start: self.records.end, carried }
    }
}
