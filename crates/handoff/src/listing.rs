//! Lists the handoffs among a log's records.

use std::collections::{HashMap, hash_map::Entry};

use handseal_core::Timestamp;

use crate::{HandoffId, Record, Revoked, Summary, mark_descendants};

/// Each handoff's summary so far. Give it the steps in the log's order.
pub struct Listing<'a> {
    revoked: Revoked<'a>,
    now: Timestamp,
    summaries: Vec<Summary>,
    places: HashMap<HandoffId, usize>,
}

impl<'a> Listing<'a> {
    /// An empty list, whose deadlines are judged by `now`.
    pub fn new(revoked: Revoked<'a>, now: Timestamp) -> Self {
        Self { revoked, now, summaries: Vec::new(), places: HashMap::new() }
    }

    /// Takes the next step. One that the rules do not admit is left for a verifier to report.
    pub fn push(&mut self, record: &Record) {
        let Self { summaries, places, .. } = self;
        let parent_checked = record.parent().is_some_and(|parent| places.contains_key(parent));
        let opened = Summary::open(record, parent_checked, self.now);
        let place = match (places.entry(record.id().clone()), opened) {
            (Entry::Occupied(place), None) if summaries[*place.get()].advance(record) => {
                *place.get()
            }
            (Entry::Vacant(place), Some(summary)) => {
                summaries.push(summary);
                *place.insert(summaries.len() - 1)
            }
            _ => return,
        };
        if summaries[place].key_revoked.is_none() {
            summaries[place].key_revoked = self.revoked.step(record);
        }
    }

    /// Every handoff, in the order of the requests.
    pub fn finish(self) -> Vec<Summary> {
        let Self { mut summaries, places, .. } = self;
        let own =
            summaries.iter().filter_map(|it| Some((&it.interaction_id, it.key_revoked.as_ref()?)));
        let mut marks = own.collect();
        let parents =
            summaries.iter().filter_map(|it| Some((&it.interaction_id, it.parent.as_ref()?)));
        mark_descendants(&mut marks, parents);
        let marked = Vec::from_iter(marks.into_iter().map(|(id, step)| (places[id], step.clone())));
        for (place, step) in marked {
            summaries[place].key_revoked = Some(step);
        }
        summaries
    }
}
