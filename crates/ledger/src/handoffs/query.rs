//! Reads handoffs back from the log. Lines are authenticated; signatures are left to the verifier.

use std::{
    collections::{BTreeSet, HashMap, HashSet, hash_map::Entry},
    sync::Arc,
};

use handseal_audit::LogLine;
use handseal_core::Timestamp;
use handseal_handoff::{
    Handoff, HandoffId, Logged, Record, RevokedStep, Summary, mark_descendants,
};
use handseal_identity::Keyring;
use serde::Serialize;

use crate::{
    Error, KeysInForce, Ledger,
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

impl Family {
    /// A handoff whose relatives are not known.
    pub fn alone(handoff: &Handoff, now: Timestamp) -> Self {
        let mut summary = summary(handoff, false, now);
        summary.parent_checked = None;
        Self {
            summary,
            records: handoff.records().to_vec(),
            children: Vec::new(),
            more_children: false,
        }
    }
}

fn summary(handoff: &Handoff, parent_checked: bool, now: Timestamp) -> Summary {
    let mut summary = Summary::open(handoff.request(), parent_checked, now)
        .expect("a handoff starts with a request");
    for record in &handoff.records()[1..] {
        summary.advance(record);
    }
    summary.key_revoked = handoff.key_revoked().cloned();
    summary
}

/// A keyring that knows which keys are revoked, even while there is no registry to trust.
pub(crate) fn revocations(keys: &KeysInForce) -> Arc<Keyring> {
    keys.keyring.clone().unwrap_or_else(|_| {
        let mut stated = Keyring::default();
        keys.statements.iter().for_each(|said| stated.state(said));
        stated.into()
    })
}

pub(super) fn family_of(
    lookup: &mut Lookup<'_>,
    id: &HandoffId,
    keys: &Keyring,
    now: Timestamp,
) -> Result<Family, Error> {
    let found = find(lookup, id, keys)?.ok_or_else(|| Error::NoHandoff(id.clone()))?;
    let parent_checked = match found.handoff.request().parent() {
        Some(parent) => read(lookup, parent)?.is_some_and(|parent| parent.cursor < found.cursor),
        None => false,
    };
    family(lookup, &found, parent_checked, keys, now, &mut Vec::new())
}

pub(super) fn list(ledger: &Ledger, keys: &Keyring) -> Result<Vec<Summary>, Error> {
    let ((log, key), now) = (ledger.snapshot()?, ledger.source.clock().now());
    let (mut summaries, mut places) = (Vec::<Summary>::new(), HashMap::<HandoffId, usize>::new());
    Position::default().follow(&*log, &key, |line, _| {
        let Some(record) = Logged::read(line).and_then(Logged::into_record) else {
            return Ok(());
        };
        let parent_checked = record.parent().is_some_and(|parent| places.contains_key(parent));
        let place = match (
            places.entry(record.id().clone()),
            Summary::open(&record, parent_checked, now),
        ) {
            (Entry::Occupied(place), None) if summaries[*place.get()].advance(&record) => {
                *place.get()
            }
            (Entry::Vacant(place), Some(summary)) => {
                summaries.push(summary);
                *place.insert(summaries.len() - 1)
            }
            _ => return Ok(()),
        };
        if keys.has_revocations() && summaries[place].key_revoked.is_none() {
            summaries[place].key_revoked = record.revoked(keys);
        }
        Ok(())
    })?;

    let own =
        summaries.iter().filter_map(|it| Some((&it.interaction_id, it.key_revoked.as_ref()?)));
    let mut marks = own.collect();
    let parents = summaries.iter().filter_map(|it| Some((&it.interaction_id, it.parent.as_ref()?)));
    mark_descendants(&mut marks, parents);
    let marked = Vec::from_iter(marks.into_iter().map(|(id, step)| (places[id], step.clone())));
    for (place, step) in marked {
        summaries[place].key_revoked = Some(step);
    }
    Ok(summaries)
}

pub(crate) struct Found {
    pub(crate) handoff: Handoff,
    /// Where its request stands.
    cursor: u64,
    /// The position of its last record.
    pub(crate) last: u64,
}

/// The handoff, marked if it rests on a key that `keys` has revoked.
pub(crate) fn find(
    lookup: &mut Lookup<'_>,
    id: &HandoffId,
    keys: &Keyring,
) -> Result<Option<Found>, Error> {
    let Some(mut found) = read(lookup, id)? else { return Ok(None) };
    if keys.has_revocations() {
        let inherited = revoked_ancestor(lookup, &found.handoff, keys)?;
        found.handoff.apply_revocations(keys, inherited);
    }
    Ok(Some(found))
}

/// The partners' handoffs whose ids are `id`, an `@` and the partner's name.
pub(super) fn at_partners(
    lookup: &mut Lookup<'_>,
    id: &HandoffId,
) -> Result<BTreeSet<HandoffId>, Error> {
    let mut ids = BTreeSet::new();
    for cursor in lookup.cursors(Term::PartnersHandoff(id.as_str()))? {
        let record = lookup.log.read(cursor).next().transpose()?.as_ref().and_then(record_in);
        let is_it = |it: &Record| {
            it.body()
                .requester()
                .org()
                .is_some_and(|org| *it.id().as_str() == format!("{id}@{org}"))
        };
        ids.extend(record.filter(is_it).map(|it| it.id().clone()));
    }
    Ok(ids)
}

/// A step under a revoked key in the nearest ancestor that has one.
fn revoked_ancestor(
    lookup: &mut Lookup<'_>,
    handoff: &Handoff,
    keys: &Keyring,
) -> Result<Option<RevokedStep>, Error> {
    // Two handoffs can name each other, if the first was opened before its parent was known.
    let (mut next, mut seen) = (handoff.request().parent().cloned(), HashSet::new());
    while let Some(id) = next.filter(|id| seen.insert(id.clone())) {
        let Some(Found { handoff: ancestor, .. }) = read(lookup, &id)? else { break };
        if let Some(step) = ancestor.records().iter().find_map(|record| record.revoked(keys)) {
            return Ok(Some(step));
        }
        next = ancestor.request().parent().cloned();
    }
    Ok(None)
}

/// The handoff as the rules admit it. A record that they do not is left for `verify` to report.
fn read(lookup: &mut Lookup<'_>, id: &HandoffId) -> Result<Option<Found>, Error> {
    let lines = lookup.lines(Term::Handoff(id.as_str()), usize::MAX)?;
    let mut records = lines.iter().filter_map(|line| Some((record_in(line)?, line.cursor)));
    let last = lines.last().and_then(|line| handseal_audit::Record::parse(&line.bytes).ok());
    let last = last.map_or(0, |last| last.seq);
    let opened = records.find_map(|(record, cursor)| {
        Some(Found { handoff: Handoff::open(record).ok()?, cursor, last })
    });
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
    keys: &Keyring,
    now: Timestamp,
    ancestors: &mut Vec<HandoffId>,
) -> Result<Family, Error> {
    let (id, records) = (found.handoff.id(), found.handoff.records().to_vec());
    let summary = summary(&found.handoff, parent_checked, now);
    let requests = lookup.lines(Term::ChildOf(id.as_str()), usize::MAX)?;
    let more_children = ancestors.len() == MAX_GENERATIONS && !requests.is_empty();
    let mut children = Vec::new();
    ancestors.push(id.clone());
    for request in requests.iter().filter(|_| !more_children).filter_map(record_in) {
        // Two handoffs can name each other, if the first was opened before its parent was known.
        if let Some(mut child) =
            read(lookup, request.id())?.filter(|_| !ancestors.contains(request.id()))
        {
            child.handoff.apply_revocations(keys, summary.key_revoked.clone());
            children.push(family(
                lookup,
                &child,
                found.cursor < child.cursor,
                keys,
                now,
                ancestors,
            )?);
        }
    }
    ancestors.pop();
    Ok(Family { summary, records, children, more_children })
}
