//! Reads archives and a pruned log as one, and checks what each prune left out.

use std::{collections::HashSet, ops::Range};

use handseal_audit::{
    Carry, Checkpoint, Finding, Gap, Lines, Log, LogLine, Record, StoreError, Tree, numbered,
    records::prune::Shape,
};
use handseal_handoff::Logged;

/// The parts that join up with the last one, in order. It reads as one log.
pub(crate) struct Parts<'a> {
    parts: Vec<Part<'a>>,
    /// What was found in putting them together.
    pub(crate) findings: Vec<Finding>,
}

struct Part<'a> {
    log: &'a dyn Log,
    /// It names the log.
    first_line: Option<Vec<u8>>,
    /// Its lines before its own, and after them, each with its first position.
    carried: Vec<(u64, LogLine)>,
    later: Vec<LogLine>,
    shape: Shape,
}

impl<'a> Parts<'a> {
    /// An error means that they could not be read, or overlap.
    pub(crate) fn new(logs: &[&'a dyn Log]) -> Result<Self, StoreError> {
        let mut parts = logs.iter().map(|log| Part::new(*log)).collect::<Result<Vec<_>, _>>()?;
        parts.sort_by_key(|part| part.shape.end.unwrap_or(u64::MAX));
        let last = parts.last().ok_or_else(|| StoreError::new("no part of a log was given"))?;
        let name = last.first_line.clone();
        let foreign = |Part { shape, .. }| {
            let what = "the part that starts here has another first record than the last part, so it was not verified: it is of another log, or one of the two was changed or lacks a file";
            Finding::fail("chain_broken", shape.start, what)
        };
        let mut findings =
            Vec::from_iter(parts.extract_if(.., |part| part.first_line != name).map(foreign));
        let mut first = 0;
        for (at, pair) in parts.windows(2).enumerate() {
            let (end, next) = (pair[0].shape.end, pair[1].shape.start);
            match end.filter(|end| *end <= next) {
                None => {
                    let [one, other] = [&pair[0], &pair[1]].map(|part| match part.shape {
                        Shape { start, end: Some(end), .. } => {
                            format!("the archive of records {start} to {}", end.saturating_sub(1))
                        }
                        Shape { start, .. } => format!("the log from record {start} on"),
                    });
                    return Err(StoreError::new(format!(
                        "{one} overlaps {other}, so they are not one log: verify each alone, which shows its records. Keep both, since after a restore each may hold records that the other lacks"
                    )));
                }
                Some(end) if end < next => {
                    first = at + 1;
                    let what = format_args!(
                        "the records from {end} to {} are in none of the parts that were given, so the parts before them were not verified",
                        next - 1
                    );
                    findings.push(Finding::fail("archive_missing", end, what));
                }
                Some(_) => {}
            }
        }
        parts.drain(..first);
        findings.extend(recompute(&parts)?);
        Ok(Self { parts, findings })
    }

    /// The positions of the records that are all there.
    pub(crate) fn records(&self) -> Range<u64> {
        self.parts[0].shape.start..self.last().shape.end.unwrap_or(u64::MAX)
    }

    /// The shapes that the log has to have signed.
    pub(crate) fn shapes(&self) -> Vec<Shape> {
        let is_cut = |part: &&Part<'_>| part.log.own() != (0..u64::MAX);
        self.parts.iter().filter(is_cut).map(|part| part.shape).collect()
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        let (Range { start, end }, mut notes) = (self.records(), Vec::new());
        let time = |line: Option<Result<LogLine, _>>| {
            let line = line.and_then(Result::ok);
            let record = line.as_ref().and_then(|line| Record::parse(&line.bytes).ok());
            record.map(|record| format!(", logged at {}", record.time)).unwrap_or_default()
        };
        if start > 0 {
            let Part { log, carried, .. } = &self.parts[0];
            let copies = carried.iter().filter(|(_, line)| Gap::parse(&line.bytes).is_none());
            notes.push(format!(
                "It starts at record {start}{}. Records 0 to {} were pruned, and copies of {} of them were carried over, such as keys and open handoffs. That no other was needed is the keeper's word: give their archives too, and it is worked out again.",
                time(log.read(log.own().start).next()), start - 1, copies.count()
            ));
        }
        if end != u64::MAX {
            notes.push(format!(
                "It is an archive, which ends with record {}{}. Whatever was open then goes on in the next part of the log, which was not given. A key that was revoked after the prune shows only there.",
                end.saturating_sub(1), time(self.last().log.read_back().next())
            ));
        }
        if self.parts.len() > 1 {
            let cuts =
                Vec::from_iter(self.parts[1..].iter().map(|part| part.shape.start.to_string()));
            notes.push(format!(
                "{} parts were verified as one log, and what was carried over at each cut was worked out again. The cuts are before these records: {}.",
                self.parts.len(), cuts.join(", ")
            ));
        }
        notes
    }

    fn last(&self) -> &Part<'a> {
        self.parts.last().expect("`new` keeps the last part")
    }

    pub(crate) fn lines(&self) -> Lines<'a> {
        lines(&self.parts)
    }

    /// The part whose checkpoint, and whose end, are those of the whole.
    pub(crate) fn end(&self) -> &'a dyn Log {
        self.last().log
    }
}

/// The first part's carried lines, each part's own, and the last one's later lines.
fn lines<'a>(parts: &[Part<'a>]) -> Lines<'a> {
    let (logs, last) = (Vec::from_iter(parts.iter().map(|part| part.log)), parts.len() - 1);
    Box::new(logs.into_iter().enumerate().flat_map(move |(at, log)| {
        let Range { start, end } = log.own();
        let is_own = move |line: &Result<LogLine, _>| {
            at == last || !line.as_ref().is_ok_and(|it| it.cursor >= end)
        };
        log.read(if at == 0 { 0 } else { start }).take_while(is_own)
    }))
}

impl<'a> Part<'a> {
    fn new(log: &'a dyn Log) -> Result<Self, StoreError> {
        let (own, mut carried, mut start) = (log.own(), Vec::new(), 0);
        for line in numbered(log.read(0)) {
            let (at, line) = line?;
            if line.cursor >= own.start {
                break;
            }
            carried.push((at.start, line));
            start = at.end;
        }
        let is_archive = own.end != u64::MAX;
        let later =
            if is_archive { log.read(own.end).collect::<Result<_, _>>()? } else { Vec::new() };
        let position = |line: &LogLine| match Gap::parse(&line.bytes) {
            Some(gap) => Some(gap.records().start),
            None => Record::parse(&line.bytes).ok().map(|record| record.seq),
        };
        let end = is_archive.then(|| later.first().and_then(position).unwrap_or(start));
        let shape = Shape::new(start, end, carried.iter().map(|(_, line)| line).chain(&later));
        let first_line = log.read(0).next().transpose()?.map(|line| line.bytes);
        Ok(Self { log, first_line, carried, later, shape })
    }
}

/// Holds each cut between two parts against the records before it.
fn recompute(parts: &[Part<'_>]) -> Result<Vec<Finding>, StoreError> {
    let (mut findings, mut pairs) = (Vec::new(), parts.windows(2).peekable());
    let (mut tree, mut records, mut handoffs) = <(Tree, Carry, handseal_handoff::Carry)>::default();
    let mut lines = lines(parts);
    while let Some([archive, next]) = pairs.peek().copied()
        && let Some(line) = lines.next().transpose()?
    {
        if let Ok(record) = Record::parse(&line.bytes) {
            records.push(&record);
            if let Some(step) = Logged::read(&record).and_then(Logged::into_record) {
                handoffs.push(record.seq, &step);
            }
        }
        tree = grown(tree, [&line]);
        let cut = next.shape.start;
        if tree.size() < cut {
            continue;
        }
        pairs.next();
        let mismatch = |what| Finding::fail("checkpoint_mismatch", cut.saturating_sub(1), what);
        if grown(Tree::default(), next.carried.iter().map(|(_, line)| line)) != tree {
            findings.push(mismatch(format!("what was carried over at record {cut} does not match the records before it: one of the two was changed")));
        }
        let note = archive.log.checkpoint().map(String::from_utf8_lossy);
        let signed = note.and_then(|note| Checkpoint::parse(&note).ok());
        let whole = grown(tree.clone(), &archive.later);
        if signed.map(|it| (it.size(), it.root())) != Some((whole.size(), whole.root())) {
            findings.push(mismatch(format!(
                "the archive that ends before record {cut} does not match its own checkpoint"
            )));
        }
        let copies = next.carried.iter().filter(|(_, line)| Gap::parse(&line.bytes).is_none());
        let copies: HashSet<_> = copies.map(|(at, _)| *at).collect();
        let lacked = Vec::from_iter(
            records.records().chain(handoffs.open()).filter(|at| !copies.contains(at)),
        );
        if let Some(first) = lacked.iter().min() {
            let what = format_args!(
                "the prune at record {cut} had to carry this record over, and did not. Such records: {}",
                lacked.len()
            );
            findings.push(Finding::fail("carry_incomplete", *first, what));
        }
    }
    Ok(findings)
}

fn grown<'a>(mut tree: Tree, lines: impl IntoIterator<Item = &'a LogLine>) -> Tree {
    for line in lines {
        match Gap::parse(&line.bytes).filter(|gap| gap.records().start == tree.size()) {
            Some(gap) => tree.push_gap(&gap),
            None => tree.push(handseal_audit::leaf_hash(&line.bytes)),
        }
    }
    tree
}
