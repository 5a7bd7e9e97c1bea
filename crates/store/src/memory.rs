//! A store in memory.

use std::{
    collections::BTreeMap,
    sync::{Arc, Condvar, Mutex, PoisonError},
};

use handseal_core::lock;

use crate::{Change, GatewayState, Lines, Log, LogLine, Store, StoreError, Transaction};

/// A log in memory, which grows until it is dropped. Clones share it.
///
/// It forgets everything when the process ends, so messages within their window can then be
/// replayed. It is for tests, and for hosts whose keys do not outlive the process either.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    unlocked: Condvar,
}

#[derive(Debug, Default)]
struct State {
    lines: Vec<Vec<u8>>,
    checkpoint: Option<Vec<u8>>,
    locked: bool,
    gateway_state: BTreeMap<String, Vec<u8>>,
    is_claimed: bool,
}

impl FromIterator<Vec<u8>> for MemoryStore {
    fn from_iter<I: IntoIterator<Item = Vec<u8>>>(lines: I) -> Self {
        let store = Self::default();
        lock(&store.0.state).lines.extend(lines);
        store
    }
}

impl Store for MemoryStore {
    fn claim_gateway_state(&self) -> Result<Option<Box<dyn GatewayState>>, StoreError> {
        let was_claimed = std::mem::replace(&mut lock(&self.0.state).is_claimed, true);
        Ok((!was_claimed).then(|| Box::new(Claim(self.0.clone())) as _))
    }

    fn snapshot(&self) -> Result<Box<dyn Log + '_>, StoreError> {
        Ok(Box::new(View::new(&self.0, &lock(&self.0.state), false)))
    }

    fn lock(&self) -> Result<Box<dyn Transaction + '_>, StoreError> {
        let waited = self.0.unlocked.wait_while(lock(&self.0.state), |state| state.locked);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        state.locked = true;
        Ok(Box::new(View::new(&self.0, &state, true)))
    }
}

struct View<'a> {
    shared: &'a Shared,
    len: usize,
    checkpoint: Option<Vec<u8>>,
    holds_lock: bool,
}

impl<'a> View<'a> {
    fn new(shared: &'a Shared, state: &State, holds_lock: bool) -> Self {
        Self { shared, len: state.lines.len(), checkpoint: state.checkpoint.clone(), holds_lock }
    }

    fn line(&self, at: usize) -> Result<LogLine, StoreError> {
        Ok(LogLine { cursor: at as u64, bytes: lock(&self.shared.state).lines[at].clone() })
    }
}

impl Log for View<'_> {
    fn checkpoint(&self) -> Option<&[u8]> {
        self.checkpoint.as_deref()
    }

    fn read(&self, cursor: u64) -> Lines<'_> {
        Box::new((cursor.try_into().unwrap_or(usize::MAX)..self.len).map(|at| self.line(at)))
    }

    fn read_back(&self) -> Lines<'_> {
        Box::new((0..self.len).rev().map(|at| self.line(at)))
    }
}

impl Transaction for View<'_> {
    fn commit(&mut self, lines: &[Vec<u8>], checkpoint: Option<&[u8]>) -> Result<u64, StoreError> {
        let mut state = lock(&self.shared.state);
        state.lines.extend_from_slice(lines);
        state.checkpoint = checkpoint.map(<[u8]>::to_vec).or(state.checkpoint.take());
        Ok(state.lines.len().saturating_sub(1) as u64)
    }
}

impl Drop for View<'_> {
    fn drop(&mut self) {
        if self.holds_lock {
            lock(&self.shared.state).locked = false;
            self.shared.unlocked.notify_one();
        }
    }
}

struct Claim(Arc<Shared>);

impl GatewayState for Claim {
    fn load(&mut self) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        Ok(lock(&self.0.state).gateway_state.clone().into_iter().collect())
    }

    fn write(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        let entries = &mut lock(&self.0.state).gateway_state;
        for (name, value) in changes {
            match value {
                Some(value) => entries.insert(name.clone(), value.clone()),
                None => entries.remove(name),
            };
        }
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        lock(&self.0.state).is_claimed = false;
    }
}
