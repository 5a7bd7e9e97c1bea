//! Which handoffs outlast a prune. Writer and verifier both decide by this.

use std::collections::{HashMap, HashSet};

use handseal_core::Timestamp;

use crate::{HandoffId, Kind, Record, State};

/// Follows the handoffs in a log from its first record.
#[derive(Debug, Default)]
pub struct Carry(HashMap<HandoffId, Steps>);

#[derive(Debug, Default)]
struct Steps {
    records: Vec<u64>,
    parent: Option<HandoffId>,
    dated: Timestamp,
    is_open: bool,
}

impl Carry {
    /// Takes the step at position `at`.
    pub fn push(&mut self, at: u64, step: &Record) {
        let (steps, body) = (self.0.entry(step.id().clone()).or_default(), step.body());
        // An id is free again once its handoff has been pruned.
        if body.step.kind() == Kind::Request {
            *steps = Steps { parent: step.parent().cloned(), ..Steps::default() };
        }
        steps.records.push(at);
        (steps.dated, steps.is_open) =
            (steps.dated.max(body.time), State::after(&body.step).is_open());
    }

    /// The positions of the steps of every open handoff, in no order.
    pub fn open(&self) -> impl Iterator<Item = u64> {
        self.0.values().filter(|steps| steps.is_open).flat_map(|steps| &steps.records).copied()
    }

    /// Whether it has seen this handoff.
    pub fn has(&self, id: &HandoffId) -> bool {
        self.0.contains_key(id)
    }

    /// The same as [`open`](Self::open), with the handoffs that later records have `named`, those
    /// with a step dated after `floor`, which could be replayed, and the ancestors of all these.
    pub fn needed(&self, named: &HashSet<HandoffId>, floor: Timestamp) -> Vec<u64> {
        let (mut records, mut seen) = (Vec::new(), HashSet::new());
        for (id, steps) in &self.0 {
            let mut next =
                (steps.is_open || steps.dated > floor || named.contains(id)).then_some(id);
            while let Some(steps) = next.filter(|id| seen.insert(*id)).and_then(|id| self.0.get(id))
            {
                records.extend(&steps.records);
                next = steps.parent.as_ref();
            }
        }
        records
    }
}
