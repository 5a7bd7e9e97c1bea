//! A registry's entries, held as the text whose hash the owner signed: compact JSON, sorted by agent.
//!
//! An entry is parsed only if somebody asks for it, so a registry costs little more than that hash.

use std::{borrow::Cow, cmp::Ordering, collections::BTreeSet, ops::Range, sync::OnceLock};

use handseal_core::{AgentId, Digest, Timestamp};
use serde::{Deserialize, Serialize};

use crate::PublicKey;

/// How each entry starts. Within a string its quotes would be escaped, so nothing else does.
const START: &str = r#"{"agentId":"#;

/// One agent's key, kept as the text that the owner signed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub(crate) agent_id: String,
    key_id: String,
    public_key: String,
    added_at: String,
}

impl Entry {
    pub(crate) fn new(agent: &AgentId, key: PublicKey, now: Timestamp) -> Self {
        Self {
            agent_id: agent.to_string(),
            key_id: key.id().to_string(),
            public_key: key.to_string(),
            added_at: now.to_string(),
        }
    }

    /// The agent and its key. `None` for an entry that is malformed or whose id is not its key's.
    pub fn key(&self) -> Option<(AgentId, PublicKey)> {
        let key: PublicKey = self.public_key.parse().ok()?;
        (self.key_id.parse() == Ok(key.id())).then_some((AgentId::exact(&self.agent_id).ok()?, key))
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("an entry has string keys only")
    }

    pub(crate) fn from_json(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Entries {
    json: String,
    slots: Vec<Slot>,
}

#[derive(Debug)]
struct Slot {
    range: Range<usize>,
    key: OnceLock<Option<Box<(Digest, PublicKey)>>>,
}

impl Entries {
    pub(crate) fn new(entries: &[Entry]) -> Self {
        Self::default().changed([], entries)
    }

    /// Takes what [`json`](Self::json) gave.
    pub(crate) fn from_json(json: String) -> Self {
        let starts = Vec::from_iter(memchr::memmem::find_iter(json.as_bytes(), START));
        // Each is followed by a comma, or by the closing bracket.
        let ends = starts.iter().skip(1).copied().chain([json.len()]);
        let slot =
            |(&start, next): (_, usize)| Slot { range: start..next - 1, key: OnceLock::new() };
        Self { slots: starts.iter().zip(ends).map(slot).collect(), json }
    }

    /// These entries less those of the agents in `removed`, and with `added`.
    pub(crate) fn changed<'a>(
        &self,
        removed: impl IntoIterator<Item = &'a str>,
        added: &[Entry],
    ) -> Self {
        let removed = BTreeSet::from_iter(removed.into_iter().filter_map(|id| self.find(id).ok()));
        let mut added = Vec::from_iter(added);
        added.sort_by_key(|entry| &entry.agent_id);
        let place = |entry: &Entry| self.find(&entry.agent_id).unwrap_or_else(|at| at);
        let mut added = added.into_iter().map(|entry| (place(entry), entry)).peekable();
        let mut all = Vec::<Cow<'_, str>>::with_capacity(self.len() + added.len());
        for at in 0..=self.len() {
            while let Some((_, entry)) = added.next_if(|(place, _)| *place <= at) {
                all.push(entry.to_json().into());
            }
            let kept = self.slots.get(at).filter(|_| !removed.contains(&at));
            all.extend(kept.map(|slot| self.text(slot).into()));
        }
        Self::from_json(["[", &all.join(","), "]"].concat())
    }

    pub(crate) fn json(&self) -> &str {
        &self.json
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    /// Each entry as JSON.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        self.slots.iter().map(|slot| self.text(slot))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Entry> {
        self.texts().filter_map(Entry::from_json)
    }

    pub(crate) fn get(&self, agent: &AgentId) -> Option<Entry> {
        Entry::from_json(self.text(&self.slots[self.find(agent.as_str()).ok()?]))
    }

    /// The agent's key, with its id.
    pub(crate) fn key(&self, agent: &AgentId) -> Option<(Digest, PublicKey)> {
        let decode = || self.get(agent)?.key().map(|(_, key)| Box::new((key.id(), key)));
        self.slots[self.find(agent.as_str()).ok()?].key.get_or_init(decode).as_deref().copied()
    }

    /// An agent that is listed twice.
    pub(crate) fn duplicate(&self) -> Option<Cow<'_, str>> {
        // Equal ids are equal up to their first quote, which is far quicker to find than an id's end.
        let start = |entry| str::get(entry, START.len() + 1..)?.split('"').next();
        let pairs = self.texts().zip(self.texts().skip(1));
        let alike = pairs.filter(|(one, next)| start(one) == start(next));
        alike
            .map(|(one, next)| (agent_id(one), agent_id(next)))
            .find(|(one, next)| one == next)
            .map(|it| it.0)
    }

    /// The entries that only this has, and those that only `other` has.
    pub(crate) fn differences(&self, other: &Self) -> (Vec<Entry>, Vec<Entry>) {
        let (mut ours, mut theirs) = (self.texts().peekable(), other.texts().peekable());
        let (mut only_ours, mut only_theirs) = (Vec::new(), Vec::new());
        loop {
            let order = match (ours.peek(), theirs.peek()) {
                (None, None) => return (only_ours, only_theirs),
                (Some(one), Some(other)) if one == other => Ordering::Equal,
                (Some(one), Some(other)) => {
                    agent_id(one).cmp(&agent_id(other)).then(Ordering::Less)
                }
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
            };
            match order {
                Ordering::Equal => _ = (ours.next(), theirs.next()),
                Ordering::Less => only_ours.extend(ours.next().and_then(Entry::from_json)),
                Ordering::Greater => only_theirs.extend(theirs.next().and_then(Entry::from_json)),
            }
        }
    }

    fn text(&self, slot: &Slot) -> &str {
        self.json.get(slot.range.clone()).unwrap_or_default()
    }

    fn find(&self, id: &str) -> Result<usize, usize> {
        self.slots.binary_search_by(|slot| (*agent_id(self.text(slot))).cmp(id))
    }
}

impl PartialEq for Entries {
    fn eq(&self, other: &Self) -> bool {
        self.json == other.json
    }
}

impl Eq for Entries {}

/// The `agentId` in an entry's JSON.
pub(crate) fn agent_id(entry: &str) -> Cow<'_, str> {
    #[derive(Deserialize)]
    struct Id<'a>(#[serde(borrow)] Cow<'a, str>);
    let mut rest = serde_json::Deserializer::from_str(entry.get(START.len()..).unwrap_or_default());
    Id::deserialize(&mut rest).map(|Id(id)| id).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_change_gives_the_json_of_the_sorted_list_whatever_the_ids_hold() {
        let ids = ["", "\n", "\"", "a", "a\"b", "a-b", "b", START, r#"x",{"agentId":"b"#, "é"];
        let entry = |id: &str| Entry {
            agent_id: id.into(),
            ..Entry::new(&AgentId::main(), PublicKey([2; 32]), Timestamp(0))
        };
        let some = |set: u32| ids.iter().zip(0..).filter(move |(_, at)| set >> at & 1 == 1);
        let list = |set: u32| Vec::from_iter(some(set).map(|(id, _)| entry(id)));
        for (from, to) in (0..1024).step_by(7).map(|set| (set, set * 37 % 1024)) {
            let (mut wanted, old) = (list(to), Entries::new(&list(from)));
            wanted.sort_by_key(|entry| entry.agent_id.clone());
            let new = old.changed(some(from & !to).map(|(id, _)| *id), &list(to & !from));
            assert_eq!(new.json(), serde_json::to_string(&wanted).unwrap());
            assert_eq!(Vec::from_iter(new.iter()), wanted);
            assert_eq!(new.get(&"b".parse().unwrap()).is_some(), to >> 6 & 1 == 1);
            let (added, removed) = new.differences(&old);
            assert_eq!(Entries::new(&added), Entries::new(&list(to & !from)));
            assert_eq!(Entries::new(&removed), Entries::new(&list(from & !to)));
        }
    }
}
