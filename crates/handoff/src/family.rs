//! Reads handoffs back from a log, with their relatives, a generation at a time.

use std::collections::{HashMap, HashSet};

use handseal_audit::{Log, LogLine, StoreError};
use handseal_core::Timestamp;
use serde::Serialize;

use crate::{Handoff, HandoffId, Logged, Record, Revoked, RevokedStep, Summary};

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
        (summary.parent_checked, summary.key_revoked) = (None, handoff.key_revoked().cloned());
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
    summary
}

/// Finds handoffs' lines in a log. Each call gives them in the log's order.
pub trait Steps {
    /// Why the log could not be read.
    type Error;

    /// All steps of these handoffs.
    fn of(&mut self, ids: &[HandoffId]) -> Result<Vec<LogLine>, Self::Error>;

    /// The requests that name one of these as their parent.
    fn under(&mut self, ids: &[HandoffId]) -> Result<Vec<LogLine>, Self::Error>;
}

/// Where each handoff's steps are in a log that has no index.
pub struct ScannedSteps<'a> {
    log: &'a dyn Log,
    steps: HashMap<HandoffId, Vec<u64>>,
    children: HashMap<HandoffId, Vec<u64>>,
}

impl<'a> ScannedSteps<'a> {
    /// Reads the lines of `log` that stand before the cursor `end`.
    pub fn new(log: &'a dyn Log, end: u64) -> Result<Self, StoreError> {
        let mut scanned = Self { log, steps: HashMap::new(), children: HashMap::new() };
        for line in log.read(0) {
            let line = line?;
            let Some(record) = Logged::step_in(&line).filter(|_| line.cursor < end) else {
                continue;
            };
            scanned.steps.entry(record.id().clone()).or_default().push(line.cursor);
            if let Some(parent) = record.parent() {
                scanned.children.entry(parent.clone()).or_default().push(line.cursor);
            }
        }
        Ok(scanned)
    }

    /// The ids of all handoffs, in no order.
    pub fn ids(&self) -> impl Iterator<Item = &HandoffId> {
        self.steps.keys()
    }

    fn read(
        &self,
        cursors: &HashMap<HandoffId, Vec<u64>>,
        ids: &[HandoffId],
    ) -> Result<Vec<LogLine>, StoreError> {
        let mut cursors =
            Vec::from_iter(ids.iter().filter_map(|id| cursors.get(id)).flatten().copied());
        cursors.sort_unstable();
        self.log.read_at(&cursors)
    }
}

impl Steps for ScannedSteps<'_> {
    type Error = StoreError;

    fn of(&mut self, ids: &[HandoffId]) -> Result<Vec<LogLine>, StoreError> {
        self.read(&self.steps, ids)
    }

    fn under(&mut self, ids: &[HandoffId]) -> Result<Vec<LogLine>, StoreError> {
        self.read(&self.children, ids)
    }
}

/// Answers questions about handoffs, as the rules admit them. Signatures are left to a verifier.
pub struct Reader<'a, S> {
    steps: &'a mut S,
    revoked: Revoked<'a>,
    now: Timestamp,
    /// Each with the cursor of its request.
    found: HashMap<HandoffId, (Handoff, u64)>,
    asked: HashSet<HandoffId>,
    children: HashMap<HandoffId, Vec<HandoffId>>,
}

impl<'a, S: Steps> Reader<'a, S> {
    /// A reader that judges deadlines by `now`.
    pub fn new(steps: &'a mut S, revoked: Revoked<'a>, now: Timestamp) -> Self {
        let (found, asked, children) = Default::default();
        Self { steps, revoked, now, found, asked, children }
    }

    /// Those of these handoffs that the log has, in the order of their requests.
    pub fn summaries(mut self, ids: &[HandoffId]) -> Result<Vec<Summary>, S::Error> {
        self.load_with_ancestors(ids.to_vec())?;
        let mut found = Vec::from_iter(ids.iter().filter_map(|id| self.found.get(id)));
        found.sort_by_key(|(_, cursor)| *cursor);
        Ok(found.into_iter().map(|found| self.summary(found)).collect())
    }

    /// The handoff with this id, and the tree of its children.
    pub fn family(mut self, id: &HandoffId) -> Result<Option<Family>, S::Error> {
        let mut generation = vec![id.clone()];
        self.load_with_ancestors(generation.clone())?;
        for depth in 0..=MAX_GENERATIONS {
            generation.retain(|id| !self.children.contains_key(id));
            for request in self
                .steps
                .under(&std::mem::take(&mut generation))?
                .iter()
                .filter_map(Logged::step_in)
            {
                let Some(parent) = request.parent() else { continue };
                self.children.entry(parent.clone()).or_default().push(request.id().clone());
                generation.push(request.id().clone());
            }
            if depth < MAX_GENERATIONS {
                self.load(generation.clone())?;
            }
        }
        Ok(self.tree(id, &mut Vec::new()))
    }

    /// Returns the parents of those that were new.
    fn load(&mut self, mut ids: Vec<HandoffId>) -> Result<Vec<HandoffId>, S::Error> {
        ids.retain(|id| self.asked.insert(id.clone()));
        let mut parents = Vec::new();
        for line in self.steps.of(&ids)? {
            let Some(record) = Logged::step_in(&line) else { continue };
            if let Some((handoff, _)) = self.found.get_mut(record.id()) {
                let _ = handoff.push(record);
            } else if let Ok(handoff) = Handoff::open(record) {
                parents.extend(handoff.request().parent().cloned());
                self.found.insert(handoff.id().clone(), (handoff, line.cursor));
            }
        }
        Ok(parents)
    }

    /// Ancestors beyond the parents matter only for a revoked key.
    fn load_with_ancestors(&mut self, ids: Vec<HandoffId>) -> Result<(), S::Error> {
        let parents = self.load(ids)?;
        let mut earlier = self.load(parents)?;
        while self.revoked.is_possible() && !earlier.is_empty() {
            earlier = self.load(earlier)?;
        }
        Ok(())
    }

    fn parent(&self, handoff: &Handoff) -> Option<&(Handoff, u64)> {
        self.found.get(handoff.request().parent()?)
    }

    fn summary(&self, (handoff, cursor): &(Handoff, u64)) -> Summary {
        let parent_checked = self.parent(handoff).is_some_and(|(_, parent)| parent < cursor);
        let mut summary = summary(handoff, parent_checked, self.now);
        summary.key_revoked =
            self.revoked.is_possible().then(|| self.revoked_step(handoff)).flatten();
        summary
    }

    /// Its first step under a revoked key, or that of the nearest ancestor which has one.
    fn revoked_step(&self, handoff: &Handoff) -> Option<RevokedStep> {
        let line = std::iter::successors(Some(handoff), |it| self.parent(it).map(|(it, _)| it));
        // Two handoffs can name each other, if the first was opened before its parent was known.
        line.take(self.found.len()).flat_map(Handoff::records).find_map(|it| self.revoked.step(it))
    }

    fn tree(&self, id: &HandoffId, ancestors: &mut Vec<HandoffId>) -> Option<Family> {
        let found = self.found.get(id).filter(|_| !ancestors.contains(id))?;
        let ids = self.children.get(id).map_or(&[][..], Vec::as_slice);
        let more_children = ancestors.len() == MAX_GENERATIONS && !ids.is_empty();
        ancestors.push(id.clone());
        let shown = ids.iter().filter(|_| !more_children);
        let children = shown.filter_map(|child| self.tree(child, ancestors)).collect();
        ancestors.pop();
        let (summary, records) = (self.summary(found), found.0.records().to_vec());
        Some(Family { summary, records, children, more_children })
    }
}
