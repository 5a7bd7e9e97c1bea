//! Checks several nonces before any of them is spent.

use std::{collections::HashMap, fmt};

use handseal_core::{AgentId, Timestamp};

use crate::{FirstCopy, Guard, NonceEntry, Refusal, Use};

/// Nonces that are spent together or not at all.
///
/// A batch leaves its [`Guard`] unchanged. Once the batch is durable, [`Guard::load`] its
/// [`lines`](Self::into_lines); if it could not be stored, drop it, and no nonce was spent.
pub struct Batch<'guard> {
    guard: &'guard Guard,
    recall: Option<&'guard mut dyn FnMut(Use<'_>) -> Recalled>,
    now: Timestamp,
    spent: HashMap<(AgentId, String), FirstCopy>,
    lines: Vec<NonceEntry>,
}

/// What a longer memory than a [`Guard`]'s says of a use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recalled {
    /// It was never accepted. A wrong answer of this kind lets a replay in.
    Fresh,
    /// It was.
    Used(FirstCopy),
    /// There is no telling.
    Unknown,
}

/// A nonce that neither the guard nor the batch has seen. It holds the batch until it is spent.
#[derive(Debug)]
#[must_use = "a nonce that is not spent can be used again"]
pub struct Fresh<'a, 'guard> {
    batch: &'a mut Batch<'guard>,
    used: Use<'a>,
}

impl<'guard> Batch<'guard> {
    /// An empty batch.
    pub fn new(guard: &'guard Guard, now: Timestamp) -> Self {
        Self { guard, recall: None, now, spent: HashMap::new(), lines: Vec::new() }
    }

    /// Asks `recall` about each use that the guard may have forgotten.
    pub fn recalling(self, recall: &'guard mut dyn FnMut(Use<'_>) -> Recalled) -> Self {
        Self { recall: Some(recall), ..self }
    }

    /// Checks a nonce against the guard and against the batch so far.
    pub fn check<'a>(&'a mut self, used: Use<'a>) -> Result<Fresh<'a, 'guard>, Refusal> {
        let recall = self.recall.as_mut().filter(|_| self.guard.is_below_ceiling(used.timestamp));
        match (self.guard.check(used, self.now), recall) {
            (Err(forgotten @ Refusal::Forgotten { .. }), Some(recall)) => match recall(used) {
                Recalled::Fresh => {}
                Recalled::Used(first) => return Err(Refusal::Replay(first)),
                Recalled::Unknown => return Err(forgotten),
            },
            (checked, _) => checked?,
        }
        match self.spent.get(&(used.sender.account(), used.nonce.into())) {
            Some(first) => Err(Refusal::Replay(*first)),
            None => Ok(Fresh { batch: self, used }),
        }
    }

    /// One line for each nonce spent, in order.
    pub fn into_lines(self) -> Vec<NonceEntry> {
        self.lines
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("lines", &self.lines).finish_non_exhaustive()
    }
}

impl Fresh<'_, '_> {
    /// Spends the nonce, noting what became of its message.
    pub fn spend(self, first: FirstCopy) {
        let Self { batch, used } = self;
        batch.spent.insert((used.sender.account(), used.nonce.into()), first);
        batch.lines.push(NonceEntry::used(used, first, batch.guard.limits().window));
    }
}
