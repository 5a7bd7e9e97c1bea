//! What waits for each parent session. It outlives the process.

use std::collections::{BTreeSet, HashMap, HashSet};

use handseal_core::{AgentId, SessionKey, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    entry::{Version, json},
    keys::KeyIds,
    limits::CallChain,
};
use crate::{Refusal, Request};

pub(super) const NAME_PREFIX: &str = "announce/";
/// Of one agent. Beyond this, it spawns no task until some have been delivered.
const MAX_BYTES: usize = 32 << 20;
const ITEM_OVERHEAD: usize = 1024;

#[derive(Serialize, Deserialize)]
pub(super) struct Item {
    #[serde(default)]
    pub(super) v: Version,
    /// The keys behind the task and its label.
    #[serde(default)]
    pub(super) parent_keys: KeyIds,
    /// The keys behind the child's words.
    #[serde(default)]
    pub(super) child_keys: KeyIds,
    pub(super) parent: String,
    pub(super) label: Option<String>,
    pub(super) chain: CallChain,
    pub(super) arrived: Timestamp,
    pub(super) body: Body,
    /// It has gone to the parent's agent, whose run has not ended.
    pub(super) handed_over: bool,
    /// It is on its way: being signed or checked, or part of a run.
    #[serde(skip)]
    pub(super) claimed: bool,
    /// How often its agent was asked to sign it and did not.
    #[serde(skip)]
    pub(super) unsigned: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Body {
    /// The request as the child signed it when it finished.
    Announce { child: String, request: Box<RawValue> },
    /// The gateway's word that no announce will come.
    Failure(String),
    /// The gateway's word on announces that overflowed.
    Summary { dropped: u64, labels: Vec<String> },
}

impl Body {
    pub(super) fn request(&self) -> Option<Request> {
        let Self::Announce { request, .. } = self else { return None };
        Request::from_json(request.get()).ok()
    }
}

impl Item {
    fn bytes(&self) -> usize {
        ITEM_OVERHEAD
            + if let Body::Announce { request, .. } = &self.body { request.get().len() } else { 0 }
    }
}

#[derive(Default)]
pub(super) struct Queues {
    items: HashMap<u64, Item>,
    parents: HashMap<String, Queue>,
    /// By the agent of the parent.
    bytes: HashMap<Option<AgentId>, usize>,
    changed: HashSet<u64>,
}

#[derive(Default)]
struct Queue {
    items: BTreeSet<u64>,
    not_before: Timestamp,
}

impl Queues {
    pub(super) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub(super) fn changes(&mut self) -> impl Iterator<Item = (String, Option<Vec<u8>>)> {
        let items = &self.items;
        self.changed.drain().map(move |id| (format!("{NAME_PREFIX}{id}"), items.get(&id).map(json)))
    }

    pub(super) fn len(&self) -> usize {
        self.items.len()
    }

    pub(super) fn has_room(&self, parent: &str) -> Result<(), Refusal> {
        (self.bytes_of(parent) <= MAX_BYTES)
            .then_some(())
            .ok_or(Refusal::Busy("this agent has its limit of 32 MiB of announces waiting"))
    }

    /// Tasks that were under way when the room ran out may use as much again, and no more.
    pub(super) fn is_overfull(&self, parent: &str) -> bool {
        self.bytes_of(parent) > 2 * MAX_BYTES
    }

    fn bytes_of(&self, parent: &str) -> usize {
        self.bytes.get(&SessionKey::named_agent(parent)).copied().unwrap_or_default()
    }

    pub(super) fn insert(&mut self, id: u64, item: Item) {
        self.parents.entry(item.parent.clone()).or_default().items.insert(id);
        *self.bytes.entry(SessionKey::named_agent(&item.parent)).or_default() += item.bytes();
        self.items.insert(id, item);
        self.changed.insert(id);
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Item> {
        let item = self.items.remove(&id)?;
        if self
            .parents
            .get_mut(&item.parent)
            .is_some_and(|queue| queue.items.remove(&id) && queue.items.is_empty())
        {
            self.parents.remove(&item.parent);
        }
        *self.bytes.entry(SessionKey::named_agent(&item.parent)).or_default() -= item.bytes();
        self.changed.insert(id);
        Some(item)
    }

    pub(super) fn get(&self, id: u64) -> Option<&Item> {
        self.items.get(&id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, &Item)> {
        self.items.iter().map(|(id, item)| (*id, item))
    }

    pub(super) fn add_child_keys(&mut self, id: u64, keys: &KeyIds) {
        self.items.entry(id).and_modify(|item| item.child_keys.add(keys.iter()));
    }

    pub(super) fn parents(&self) -> Vec<String> {
        self.parents.keys().cloned().collect()
    }

    /// A parent's items, oldest first.
    pub(super) fn of(&self, parent: &str) -> impl Iterator<Item = (u64, &Item)> {
        self.parents
            .get(parent)
            .into_iter()
            .flat_map(|queue| &queue.items)
            .filter_map(|id| Some((*id, self.items.get(id)?)))
    }

    pub(super) fn is_due(&self, parent: &str, now: Timestamp) -> bool {
        self.parents.get(parent).is_some_and(|queue| queue.not_before <= now)
    }

    pub(super) fn hold_until(&mut self, parent: &str, time: Timestamp) {
        self.parents.get_mut(parent).into_iter().for_each(|queue| queue.not_before = time);
    }

    pub(super) fn claim(&mut self, id: u64) {
        self.items.entry(id).and_modify(|item| item.claimed = true);
    }

    pub(super) fn count_unsigned(&mut self, id: u64) {
        self.items.entry(id).and_modify(|item| item.unsigned = item.unsigned.saturating_add(1));
    }

    pub(super) fn hand_over(&mut self, id: u64) {
        self.items.entry(id).and_modify(|item| item.handed_over = true);
        self.changed.insert(id);
    }

    /// Makes an item wait again, and returns its parent.
    pub(super) fn release(&mut self, id: u64) -> Option<String> {
        let item = self.items.get_mut(&id)?;
        self.changed.extend(item.handed_over.then_some(id));
        (item.claimed, item.handed_over) = (false, false);
        Some(item.parent.clone())
    }
}
