//! What keeps one agent, or a ring of them, from using up a gateway.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use handseal_core::{AgentId, Digest, Timestamp};
use serde::{Deserialize, Serialize};

use super::spent::account;
use crate::reason::refusal::{MAX_CHAIN_SENDS, MAX_HOPS, Refusal, SIBLING_SENDS};

const MINUTE: Duration = Duration::from_secs(60);
const CHAIN_MEMORY: Duration = Duration::from_secs(600);
const MAX_CHAINS: usize = 100_000;

/// Each rejection is a record in the log. A sender may have a burst of 500, then 50 a second.
const REJECTION_COST: Duration = Duration::from_millis(20);
const REJECTION_CREDIT: Duration = Duration::from_secs(10);

/// Where a message stands in the series of messages that caused it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct CallChain {
    id: u64,
    hop: u32,
}

impl CallChain {
    /// The idempotency record's key makes the id hard to guess, so that a stranger cannot use up
    /// the chain's sends.
    pub(super) fn begin(serial: u64, key: Digest) -> Self {
        Self { id: serial ^ u64::from_le_bytes(std::array::from_fn(|at| key.0[at])), hop: 1 }
    }

    pub(super) fn next(self) -> Self {
        Self { hop: self.hop.saturating_add(1), ..self }
    }

    /// It holds the chain too, so that a send which outlives its run still continues it.
    pub(super) fn token(self, run: u64) -> String {
        format!("{}.{}.{run}", self.id, self.hop)
    }

    pub(super) fn parse(token: &str) -> Option<(Self, u64)> {
        let (id, (hop, run)) =
            token.split_once('.').and_then(|(id, rest)| Some((id, rest.split_once('.')?)))?;
        Some((Self { id: id.parse().ok()?, hop: hop.parse().ok()? }, run.parse().ok()?))
    }
}

#[derive(Default)]
pub(super) struct Limits {
    chains: HashMap<u64, (u32, Timestamp)>,
    siblings: HashMap<[AgentId; 2], VecDeque<Timestamp>>,
    /// When each sender's rejections will have been paid off.
    rejections: HashMap<Option<AgentId>, Timestamp>,
    swept: Timestamp,
}

impl Limits {
    pub(super) fn extend_chain(&mut self, chain: CallChain, now: Timestamp) -> Result<(), Refusal> {
        if chain.hop > MAX_HOPS {
            return Err(Refusal::Hops);
        } else if chain.hop == 1
            || (self.chains.len() >= MAX_CHAINS && !self.chains.contains_key(&chain.id))
        {
            return Ok(());
        }
        let (sends, last) = self.chains.entry(chain.id).or_default();
        (*sends, *last) = (sends.saturating_add(1), now);
        (*sends < MAX_CHAIN_SENDS).then_some(()).ok_or(Refusal::Branches)
    }

    pub(super) fn send_sibling(
        &mut self,
        mut pair: [AgentId; 2],
        now: Timestamp,
    ) -> Result<(), Refusal> {
        pair.sort();
        let sent = self.siblings.entry(pair).or_default();
        sent.retain(|time| time.after(MINUTE) > now);
        if let Some(oldest) = sent.front().filter(|_| sent.len() >= SIBLING_SENDS) {
            return Err(Refusal::SiblingRate(oldest.after(MINUTE).distance(now)));
        }
        sent.push_back(now);
        Ok(())
    }

    pub(super) fn rejected(&mut self, sender: &Option<AgentId>, now: Timestamp) {
        let paid_off = self.rejections.entry(account(sender)).or_default();
        *paid_off = now.max(*paid_off).after(REJECTION_COST).min(now.after(REJECTION_CREDIT * 2));
    }

    pub(super) fn is_throttled(&self, sender: &Option<AgentId>, now: Timestamp) -> bool {
        self.rejections
            .get(&account(sender))
            .is_some_and(|paid_off| *paid_off >= now.after(REJECTION_CREDIT))
    }

    pub(super) fn expire(&mut self, now: Timestamp) {
        if now.distance(self.swept) >= MINUTE {
            self.swept = now;
            self.chains.retain(|_, (_, last)| last.after(CHAIN_MEMORY) > now);
            self.siblings
                .retain(|_, sent| sent.back().is_some_and(|last| last.after(MINUTE) > now));
            self.rejections.retain(|_, paid_off| *paid_off >= now);
        }
    }
}
