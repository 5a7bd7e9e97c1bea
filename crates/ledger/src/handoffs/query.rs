//! Reads handoffs back from the log. Lines are authenticated; signatures are left to the verifier.

use std::collections::{HashMap, hash_map::Entry};

use handseal_audit::LogLine;
use handseal_core::Timestamp;
use handseal_handoff::{Handoff, HandoffId, Logged, Record, Summary};
use serde::Serialize;

use crate::{
    Error, Ledger,
    index::{Lookup, term::Term},
    position::Position,
};

/// How many generations of children a [`Family`] shows.
const MAX_GENERATIONS: usize = 32;

/// A handoff with its records, and the handoffs that were opened under it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Family {
    /// The handoff at a glance.
    #[serde(flatten)]
    pub summary: Summary,
    /// Its records, in order.
    pub records: Vec<Record>,
    /// Its children, in order.
    pub children: Vec<Family>,
    /// Whether it has children that lie too deep to be shown here.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub more_children: bool,
}

pub(super) fn family_of(
    lookup: &mut Lookup<'_>,
    id: &HandoffId,
    now: Timestamp,
) -> Result<Family, Error> {
    let found = find(lookup, id)?.ok_or_else(|| Error::NoHandoff(id.clone()))?;
    let parent_checked = match found.handoff.request().parent() {
        Some(parent) => find(lookup, parent)?.is_some_and(|parent| parent.cursor < found.cursor),
        None => false,
    };
    family(lookup, &found, parent_checked, now, &mut Vec::new())
}

pub(super) fn list(ledger: &Ledger) -> Result<Vec<Summary>, Error> {
    let ((log, key), now) = (ledger.snapshot()?, ledger.source.clock().now());
    let (mut summaries, mut places) = (Vec::<Summary>::new(), HashMap::<HandoffId, usize>::new());
    Position::default().follow(&*log, &key, |line, _| {
        let Some(record) = Logged::read(line).and_then(Logged::into_record) else {
            return Ok(());
        };
        let parent_checked = record.parent().is_some_and(|parent| places.contains_key(parent));
        match (places.entry(record.id().clone()), Summary::open(&record, parent_checked, now)) {
            (Entry::Occupied(place), None) => summaries[*place.get()].advance(&record),
            (Entry::Vacant(place), Some(summary)) => {
                place.insert(summaries.len());
                summaries.push(summary);
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(summaries)
}

pub(crate) struct Found {
    pub(crate) handoff: Handoff,
    /// Where its request stands.
    cursor: u64,
}

/// The handoff as the rules admit it. A record that they do not is left for `verify` to report.
pub(crate) fn find(lookup: &mut Lookup<'_>, id: &HandoffId) -> Result<Option<Found>, Error> {
    let lines = lookup.lines(Term::Handoff(id.as_str()), usize::MAX)?;
    let mut records = lines.iter().filter_map(|line| Some((record_in(line)?, line.cursor)));
    let opened = records
        .find_map(|(record, cursor)| Some(Found { handoff: Handoff::open(record).ok()?, cursor }));
    Ok(opened.map(|mut found| {
        for (record, _) in records {
            let _ = found.handoff.push(record);
        }
        found
    }))
}

fn record_in(line: &LogLine) -> Option<Record> {
    Logged::read(&handseal_audit::Record::parse(&line.bytes).ok()?)?.into_record()
}

fn family(
    lookup: &mut Lookup<'_>,
    found: &Found,
    parent_checked: bool,
    now: Timestamp,
    ancestors: &mut Vec<HandoffId>,
) -> Result<Family, Error> {
    let (id, records) = (found.handoff.id(), found.handoff.records().to_vec());
    let mut summary = Summary::open(found.handoff.request(), parent_checked, now)
        .expect("a handoff starts with a request");
    records.iter().skip(1).for_each(|record| summary.advance(record));

    let requests = lookup.lines(Term::ChildOf(id.as_str()), usize::MAX)?;
    let more_children = ancestors.len() == MAX_GENERATIONS && !requests.is_empty();
    let mut children = Vec::new();
    ancestors.push(id.clone());
    for request in requests.iter().filter(|_| !more_children).filter_map(record_in) {
        // Two handoffs can name each other, if the first was opened before its parent was known.
        if let Some(child) =
            find(lookup, request.id())?.filter(|_| !ancestors.contains(request.id()))
        {
            children.push(family(lookup, &child, found.cursor < child.cursor, now, ancestors)?);
        }
    }
    ancestors.pop();
    Ok(Family { summary, records, children, more_children })
}
