//! Idempotency: one record for each key of each sender, which outlives its run and the process.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};

use handseal_audit::records::message::run_hash;
use handseal_core::{AgentId, Digest, Timestamp};
use handseal_identity::Envelope;
use serde::{Deserialize, Serialize};

use super::{
    entry::{Version, json},
    keys::KeyIds,
    limits::CallChain,
    spent::{RETENTION, Spent, Ticket},
};
use crate::{
    flow::protocol::frame::{Answer, Cause, Status},
    passed::Passed,
};

pub(super) const NAME_PREFIX: &str = "ticket/";
/// Of all finished records. Beyond it, the sender that holds the most keeps only the key of
/// its oldest.
const MAX_BYTES: usize = 32 << 20;
const RECORD_OVERHEAD: usize = 1024;

#[derive(Serialize, Deserialize)]
pub(super) struct IdempotencyRecord {
    #[serde(default)]
    pub(super) v: Version,
    /// The keys behind the recipient's reply, announce or error.
    #[serde(default)]
    pub(super) reply_keys: KeyIds,
    /// `None` is the operator.
    pub(super) sender: Option<AgentId>,
    /// The hash of what was sent, and of where from and where to.
    pub(super) content: Digest,
    pub(super) session: String,
    pub(super) spawn: Option<Spawn>,
    /// `None` while the message is being checked. Such a record is not stored.
    pub(super) answer: Option<Answer>,
    /// Version 1 has the reply in `answer` instead, in words and with no signature.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reply: Option<Box<KeptReply>>,
    pub(super) updated: Timestamp,
    #[serde(skip)]
    pub(super) waiters: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct KeptReply {
    pub(super) message: Passed,
    /// The envelope that it answers, which a retry does not have.
    pub(super) question: Option<Envelope>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Spawn {
    pub(super) parent: String,
    #[serde(default)]
    pub(super) parent_keys: KeyIds,
    pub(super) label: Option<String>,
    pub(super) chain: CallChain,
    pub(super) forget_when_done: bool,
}

impl IdempotencyRecord {
    pub(super) fn is_finished(&self) -> bool {
        self.answer.as_ref().is_some_and(|answer| answer.status != Status::Accepted)
    }

    pub(super) fn has_recipients_words(&self) -> bool {
        self.reply.is_some()
            || self.answer.as_ref().is_some_and(|answer| {
                answer.reply.is_some()
                    || answer.reasons.iter().any(|cause| cause.code == "run-failed")
            })
    }

    fn account(&self) -> Option<AgentId> {
        self.sender.as_ref().map(AgentId::account)
    }

    fn bytes(&self) -> usize {
        let reply = self.answer.as_ref().and_then(|answer| answer.reply.as_ref());
        let parent = self.spawn.as_ref().map(|spawn| &spawn.parent);
        let texts = [Some(&self.session), parent, reply].into_iter().flatten();
        let kept = self.reply.as_ref().map_or(0, |reply| reply.message.request.bytes());
        RECORD_OVERHEAD + kept + texts.map(String::len).sum::<usize>()
    }
}

#[derive(Default)]
pub(super) struct IdempotencyRecords {
    all: HashMap<Digest, IdempotencyRecord>,
    /// Each account's finished records, oldest first, and their bytes.
    finished: HashMap<Option<AgentId>, (VecDeque<Digest>, usize)>,
    bytes: usize,
    /// The latest spawn into each sub-agent session.
    children: HashMap<String, Digest>,
    changed: HashSet<Digest>,
    swept: Timestamp,
    pub(super) spent: Spent,
}

impl IdempotencyRecords {
    pub(super) fn key(sender: Option<&AgentId>, idempotency_key: &str) -> Digest {
        run_hash(sender.map(AgentId::as_str), idempotency_key)
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub(super) fn changes(&mut self) -> impl Iterator<Item = (String, Option<Vec<u8>>)> {
        let all = &self.all;
        self.changed
            .drain()
            .map(move |key| (format!("{NAME_PREFIX}{key}"), all.get(&key).map(json)))
    }

    pub(super) fn get(&self, key: Digest) -> Option<&IdempotencyRecord> {
        self.all.get(&key)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Digest, &IdempotencyRecord)> {
        self.all.iter().map(|(key, record)| (*key, record))
    }

    /// They are stored with the answer that follows.
    pub(super) fn set_reply_keys(&mut self, key: Digest, keys: KeyIds) {
        self.all.entry(key).and_modify(|record| record.reply_keys = keys);
    }

    /// The same.
    pub(super) fn set_reply(&mut self, key: Digest, reply: KeptReply) {
        if let Some(record) = self.all.get_mut(&key).filter(|record| !record.is_finished()) {
            record.reply = Some(reply.into());
        }
    }

    /// Turns a finished record's answer into an error. Returns the session that had replied.
    pub(super) fn drop_reply(&mut self, key: Digest, reasons: Vec<Cause>) -> Option<String> {
        let record = self.all.get_mut(&key).filter(|record| record.is_finished())?;
        let (before, answer) = (record.bytes(), record.answer.as_mut()?);
        (answer.status, answer.reasons, answer.reply) = (Status::Error, reasons, None);
        (answer.verified, answer.bound, record.reply) = (None, None, None);
        let freed = before - record.bytes();
        self.finished.entry(record.account()).or_default().1 -= freed;
        self.bytes -= freed;
        self.changed.insert(key);
        Some(record.session.clone())
    }

    pub(super) fn waiters(&mut self, key: Digest) -> Option<&mut Vec<u64>> {
        self.all.get_mut(&key).map(|record| &mut record.waiters)
    }

    /// The session that spawned `child`.
    pub(super) fn parent_of(&self, child: &str) -> Option<&str> {
        let record = self.all.get(self.children.get(child)?)?;
        let spawn = record
            .spawn
            .as_ref()
            .filter(|spawn| !(spawn.forget_when_done && record.is_finished()))?;
        Some(&spawn.parent)
    }

    /// Adds a record that is new and being checked, or that was read from the store.
    ///
    /// One of version 1 is dated by another clock, so its life begins again `now`.
    pub(super) fn insert(&mut self, key: Digest, mut record: IdempotencyRecord, now: Timestamp) {
        if record.v == Version::One {
            (record.v, record.updated) = (Version::Two, now);
            self.changed.insert(key);
        }
        self.all.insert(key, record);
        self.file(key);
    }

    /// Forgets a record whose message never ran, so that its key can be used again.
    pub(super) fn remove(&mut self, key: Digest) -> Option<IdempotencyRecord> {
        let record = self.all.remove(&key)?;
        self.changed.extend(record.answer.is_some().then_some(key));
        if self.children.get(&record.session) == Some(&key) {
            self.children.remove(&record.session);
        }
        Some(record)
    }

    pub(super) fn set_answer(&mut self, key: Digest, answer: Answer, now: Timestamp) {
        let Some(record) = self.all.get_mut(&key).filter(|record| !record.is_finished()) else {
            return;
        };
        (record.answer, record.updated) = (Some(answer), now);
        self.changed.insert(key);
        self.file(key);
    }

    fn file(&mut self, key: Digest) {
        let Some(record) = self.all.get(&key).filter(|record| record.answer.is_some()) else {
            return;
        };
        if record.spawn.is_some() {
            self.children.insert(record.session.clone(), key);
        }
        if record.is_finished() {
            let (keys, bytes) = self.finished.entry(record.account()).or_default();
            keys.push_back(key);
            *bytes += record.bytes();
            self.bytes += record.bytes();
        }
    }

    pub(super) fn expire(&mut self, now: Timestamp) {
        while self.bytes > MAX_BYTES {
            let Some((largest, _)) = self.finished.iter().max_by_key(|(_, (_, bytes))| *bytes)
            else {
                break;
            };
            if let Some((key, record)) = self.forget_oldest(&largest.clone()) {
                self.spent.add(&record.sender, Ticket::new(key, record.content), record.updated);
            }
        }
        if now.distance(self.swept) >= Duration::from_secs(60) {
            self.swept = now;
            self.spent.expire(now);
            let expired = self
                .all
                .values()
                .filter(|record| record.is_finished() && record.updated.after(RETENTION) < now);
            expired
                .map(IdempotencyRecord::account)
                .collect::<Vec<_>>()
                .iter()
                .for_each(|sender| drop(self.forget_oldest(sender)));
        }
    }

    fn forget_oldest(&mut self, sender: &Option<AgentId>) -> Option<(Digest, IdempotencyRecord)> {
        let key = self.finished.get_mut(sender)?.0.pop_front()?;
        let record = self.remove(key)?;
        self.finished.entry(sender.clone()).or_default().1 -= record.bytes();
        self.bytes -= record.bytes();
        Some((key, record))
    }
}
