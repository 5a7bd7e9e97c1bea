//! Reads handoffs back from the log. Lines are authenticated; signatures are left to the verifier.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use handseal_audit::LogLine;
use handseal_handoff::{
    Handoff, HandoffId, Listing, Logged, Reader, Record, Revoked, RevokedStep, Steps, Summary,
};
use handseal_identity::Keyring;

use crate::{
    Error, KeysInForce, Ledger, cache,
    index::{
        Index, Lookup,
        term::{BLOCK_RECORDS, Term},
    },
    position::Position,
};

const OPEN_FILE: cache::Name = cache::Name("cache/open-handoffs.json", 1);

/// A keyring that knows which keys are revoked, even while there is no registry to trust.
pub(crate) fn revocations(keys: &KeysInForce) -> Arc<Keyring> {
    keys.keyring.clone().unwrap_or_else(|_| {
        let mut stated = Keyring::default();
        keys.statements.iter().for_each(|said| stated.state(said));
        stated.into()
    })
}

impl Steps for Lookup<'_> {
    type Error = Error;

    fn of(&mut self, ids: &[HandoffId]) -> Result<Vec<LogLine>, Error> {
        lines_with(self, ids.iter().map(|id| Term::Handoff(id.as_str())))
    }

    fn under(&mut self, ids: &[HandoffId]) -> Result<Vec<LogLine>, Error> {
        lines_with(self, ids.iter().map(|id| Term::ChildOf(id.as_str())))
    }
}

fn lines_with<'a>(
    lookup: &mut Lookup<'_>,
    terms: impl Iterator<Item = Term<'a>>,
) -> Result<Vec<LogLine>, Error> {
    let cursors = terms.map(|term| lookup.cursors(term)).collect::<Result<Vec<_>, _>>()?;
    lookup.lines_at(&cursors.concat())
}

pub(super) fn list(ledger: &Ledger, keys: &Keyring) -> Result<Vec<Summary>, Error> {
    let (log, key) = ledger.snapshot()?;
    let mut listing = Listing::new(Revoked::In(keys), ledger.source.clock().now());
    Position::default().follow(&*log, &key, |line, _| {
        Logged::read(line).and_then(Logged::into_record).iter().for_each(|it| listing.push(it));
        Ok(())
    })?;
    Ok(listing.finish())
}

/// The open handoffs. Those that were open when it was last asked are cached, so it reads only
/// them and the records since.
pub(super) fn list_open(index: &Index, keys: &Keyring) -> Result<Vec<Summary>, Error> {
    let (store, now) = (&*index.ledger.store, index.ledger.source.clock().now());
    let (log, key) = index.ledger.snapshot()?;
    let (from, mut ids): (_, HashSet<HandoffId>) =
        cache::load(store, OPEN_FILE, &key, &*log)?.unwrap_or_default();
    let mut opened = HashMap::<HandoffId, Summary>::new();
    let to = from.follow(&*log, &key, |line, _| {
        let Some(record) = Logged::read(line).and_then(Logged::into_record) else { return Ok(()) };
        match opened.get_mut(record.id()) {
            Some(summary) => {
                if summary.advance(&record) && !summary.state.is_open() {
                    opened.remove(record.id());
                }
            }
            None => opened
                .extend(Summary::open(&record, false, now).map(|it| (record.id().clone(), it))),
        }
        Ok(())
    })?;
    ids.extend(opened.into_keys());
    let ids = Vec::from_iter(ids);
    let mut open =
        index.look_up(|lookup| Reader::new(lookup, Revoked::In(keys), now).summaries(&ids))?;
    open.retain(|summary| summary.state.is_open());
    if to.head.records - from.head.records >= BLOCK_RECORDS {
        let ids = Vec::from_iter(open.iter().map(|summary| &summary.interaction_id));
        cache::save(store, OPEN_FILE, &key, to, &ids);
    }
    Ok(open)
}

pub(crate) struct Found {
    pub(crate) handoff: Handoff,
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
        let record = lookup.log.read(cursor).next().transpose()?.as_ref().and_then(Logged::step_in);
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
    let mut records = lines.iter().filter_map(Logged::step_in);
    let last = lines.last().and_then(|line| handseal_audit::Record::parse(&line.bytes).ok());
    let last = last.map_or(0, |last| last.seq);
    Ok(records.find_map(|record| Handoff::open(record).ok()).map(|mut handoff| {
        for record in records {
            let _ = handoff.push(record);
        }
        Found { handoff, last }
    }))
}
