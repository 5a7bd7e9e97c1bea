//! Decides whether a nonce is fresh, in bounded memory.

use std::{
    collections::{BTreeSet, HashMap},
    num::NonZeroUsize,
    ops::RangeInclusive,
    sync::Arc,
    time::Duration,
};

use handseal_core::{AgentId, Digest, Timestamp};

use crate::entry::{Fact, FirstCopy, NonceEntry, Use};

/// How much the store remembers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The most live entries.
    pub capacity: NonZeroUsize,
    /// How long after its timestamp an entry stays live.
    pub window: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        const CAPACITY: NonZeroUsize = NonZeroUsize::new(20_000).expect("not zero");
        Self { capacity: CAPACITY, window: Duration::from_secs(300) }
    }
}

/// Why a nonce is not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The store remembers it.
    #[error("this nonce was used before, and the first copy is on record as {0}")]
    Replay(FirstCopy),
    /// The store may have forgotten it.
    #[error(
        "the message is dated {timestamp}, and nonces of this key up to {floor} have been forgotten: {}",
        if floor > now {
            "that is in the future, so a clock was wrong; sign it again after that"
        } else {
            "sign it again, or raise maxNonces"
        }
    )]
    Forgotten {
        /// The message's date.
        timestamp: Timestamp,
        /// The newest date forgotten.
        floor: Timestamp,
        /// The receiver's time.
        now: Timestamp,
    },
    /// The record of what was accepted at that time is lost.
    #[error(
        "the message is dated {timestamp}, and a recovery or a prune of the log bars those up to {until}: {}",
        if *is_far_ahead {
            "that is in the future, so a clock was wrong; put it right, and run `handseal recover` again"
        } else {
            "sign it again after that"
        }
    )]
    Barred {
        /// The message's date.
        timestamp: Timestamp,
        /// The end of the bar.
        until: Timestamp,
        /// Whether that is a floor more than the window ahead, which only a wrong clock explains.
        is_far_ahead: bool,
    },
}

impl Refusal {
    /// The reason code, which is stable.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Replay(_) => "replay",
            Self::Forgotten { .. } | Self::Barred { .. } => "stale",
        }
    }
}

/// The nonces in use and the floors, in memory.
///
/// Invariant: every use ever remembered is still held, or is dated at or before its key's floor,
/// or at or after the ceiling.
#[derive(Debug, Default)]
pub struct Guard {
    limits: Limits,
    senders: HashMap<AgentId, Held>,
    by_count: BTreeSet<(usize, AgentId)>,
    by_oldest: BTreeSet<(Timestamp, AgentId)>,
    len: usize,
    floors: HashMap<Digest, Timestamp>,
    ceiling: Option<Timestamp>,
    bars: Vec<(Digest, RangeInclusive<Timestamp>)>,
    /// Kurahi's nonces and their expiry. They name no key to raise a floor for, so they are never
    /// evicted.
    inherited: HashMap<(AgentId, String), Timestamp>,
}

#[derive(Debug, Default)]
struct Held {
    entries: HashMap<Arc<str>, Entry>,
    by_age: BTreeSet<(Timestamp, Arc<str>)>,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    key_id: Digest,
    timestamp: Timestamp,
    first: FirstCopy,
}

impl Guard {
    /// Stands for a key id in a floor that holds for all keys.
    pub const EVERY_KEY: Digest = Digest([0; 32]);

    /// An empty store.
    pub fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    /// Changes the limits. Nothing that was refused becomes acceptable.
    pub fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    /// The limits in force.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Checks a nonce and spends it, in one step.
    pub fn accept(&mut self, used: Use<'_>, now: Timestamp) -> Result<(), Refusal> {
        self.check(used, now)?;
        self.remember(used, FirstCopy::Accepted, now);
        Ok(())
    }

    pub(crate) fn check(&self, used: Use<'_>, now: Timestamp) -> Result<(), Refusal> {
        let held =
            self.senders.get(&used.sender.account()).and_then(|held| held.entries.get(used.nonce));
        // An expired entry frees its nonce for a later message, as it will once it is dropped.
        let in_the_way = |entry: &&Entry| {
            self.is_live(entry.timestamp, now) || used.timestamp <= entry.timestamp
        };
        if let Some(entry) = held.filter(in_the_way) {
            return Err(Refusal::Replay(entry.first));
        }
        if !self.inherited.is_empty()
            && self
                .inherited
                .get(&(used.sender.clone(), used.nonce.into()))
                .is_some_and(|expiry| *expiry >= now)
        {
            return Err(Refusal::Replay(FirstCopy::Accepted));
        }
        let is_for_it = |key_id: &Digest| [used.key_id, Self::EVERY_KEY].contains(key_id);
        let mut bars = self.bars.iter().filter(|(key_id, _)| is_for_it(key_id)).map(|(_, bar)| bar);
        if let Some(bar) = bars.find(|bar| bar.contains(&used.timestamp)) {
            let is_far_ahead = bar.start().0 == 0 && *bar.end() > now.after(self.limits.window);
            return Err(Refusal::Barred {
                timestamp: used.timestamp,
                until: *bar.end(),
                is_far_ahead,
            });
        }
        let ceiling = Some(&used.timestamp).filter(|date| !self.is_below_ceiling(**date));
        match ceiling.max(self.floors.get(&used.key_id)).max(self.floors.get(&Self::EVERY_KEY)) {
            Some(&floor) if used.timestamp <= floor => {
                Err(Refusal::Forgotten { timestamp: used.timestamp, floor, now })
            }
            _ => Ok(()),
        }
    }

    /// Whether this use is dated at or before its key's floor.
    pub fn may_have_forgotten(&self, used: Use<'_>) -> bool {
        self.floors.get(&used.key_id).is_some_and(|floor| used.timestamp <= *floor)
    }

    pub(crate) fn is_below_ceiling(&self, date: Timestamp) -> bool {
        self.ceiling.is_none_or(|ceiling| date < ceiling)
    }

    /// Records a use that was accepted, here or elsewhere. Doing so twice is harmless.
    pub fn remember(&mut self, used: Use<'_>, first: FirstCopy, now: Timestamp) {
        let new = Entry { key_id: used.key_id, timestamp: used.timestamp, first };
        if self.may_have_forgotten(used) {
            return;
        }
        let account = &used.sender.account();
        if let Some(displaced) = self.edit(account, |held| held.insert(used.nonce, new)) {
            self.raise_floor(displaced.key_id, displaced.timestamp);
        }
        while let Some((_, sender)) =
            self.by_oldest.first().filter(|(oldest, _)| !self.is_live(*oldest, now))
        {
            self.forget_oldest(&sender.clone());
        }
        while let Some((most, busiest)) =
            self.by_count.last().filter(|_| self.len > self.limits.capacity.get())
        {
            // On a tie, the sender that filled the store pays.
            let tied = self.by_count.contains(&(*most, account.clone()));
            self.forget_oldest(&if tied { account } else { busiest }.clone());
        }
    }

    /// Takes in one line of a nonce file.
    pub fn load(&mut self, line: &NonceEntry, now: Timestamp) {
        match line.0 {
            Fact::Used { ref sender, ref nonce, key_id, timestamp, first, .. } => {
                self.remember(Use { sender, key_id, nonce, timestamp }, first, now);
            }
            Fact::Floor { key_id, floor } => self.raise_floor(key_id, floor),
            Fact::Ceiling(ceiling) => self.lower_ceiling(ceiling),
            Fact::Inherited { ref sender, ref nonce, expiry } => {
                if expiry >= now {
                    let known = self.inherited.entry((sender.clone(), nonce.clone())).or_default();
                    *known = expiry.max(*known);
                }
            }
        }
    }

    /// The lines of a nonce file that holds this state and no more.
    pub fn lines(&self, now: Timestamp) -> impl Iterator<Item = NonceEntry> {
        let floors = self
            .floors
            .iter()
            .map(|(key_id, floor)| NonceEntry(Fact::Floor { key_id: *key_id, floor: *floor }));
        let live = self.inherited.iter().filter(move |(_, expiry)| **expiry >= now);
        let inherited = live.map(|((sender, nonce), expiry)| {
            NonceEntry(Fact::Inherited {
                sender: sender.clone(),
                nonce: nonce.clone(),
                expiry: *expiry,
            })
        });
        let held = self.senders.iter().flat_map(move |(sender, held)| {
            held.by_age.iter().map(move |(_, nonce)| {
                let Entry { key_id, timestamp, first } = held.entries[nonce];
                NonceEntry::used(
                    Use { sender, key_id, nonce, timestamp },
                    first,
                    self.limits.window,
                )
            })
        });
        // Floors last: on loading, a floor hides the entries dated at it.
        inherited
            .chain(held)
            .chain(floors)
            .chain(self.ceiling.map(|at| NonceEntry(Fact::Ceiling(at))))
    }

    /// Whether a file of this many lines is due to be rewritten.
    pub fn outgrown_by(&self, lines: usize) -> bool {
        let fixed = self.floors.len() + self.inherited.len();
        lines > self.limits.capacity.get().saturating_mul(2).saturating_add(fixed)
    }

    /// The number of nonces held.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The latest date among the uses that it holds or has forgotten.
    pub fn newest(&self) -> Timestamp {
        let held = self.senders.values().filter_map(|held| held.by_age.last()).map(|(at, _)| at);
        held.chain(self.floors.values()).copied().max().unwrap_or_default()
    }

    /// Whether no nonce is held.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Refuses these dates, each for one key id or for [every key](Self::EVERY_KEY), in place of
    /// those given before. They are not part of [`lines`](Self::lines).
    pub fn set_bars(
        &mut self,
        bars: impl IntoIterator<Item = (Digest, RangeInclusive<Timestamp>)>,
    ) {
        self.bars = bars.into_iter().collect();
    }

    /// Whether it has forgotten uses that are dated around `now` or later, which happens only when
    /// a clock has been set back. An owner that has every use on record should [`rebuild`](Self::rebuild).
    pub fn is_ahead_of(&self, now: Timestamp) -> bool {
        self.floors.values().any(|floor| *floor > self.horizon(now))
            || self.ceiling.is_some_and(|ceiling| ceiling <= now.after(self.limits.window))
    }

    /// Starts again, as of `now`, from every use that was ever accepted. `replay` gives each to
    /// its argument. Those dated far ahead are left out, under a ceiling, until their time nears.
    pub fn rebuild<E>(
        &mut self,
        now: Timestamp,
        replay: impl FnOnce(&mut dyn FnMut(Use<'_>, FirstCopy)) -> Result<(), E>,
    ) -> Result<(), E> {
        let (inherited, bars) = (self.inherited.clone(), self.bars.clone());
        let mut new = Self { inherited, bars, ..Self::new(self.limits) };
        replay(&mut |used, first| match used.timestamp {
            ahead if ahead > new.horizon(now) => new.lower_ceiling(ahead),
            _ => new.remember(used, first, now),
        })?;
        *self = new;
        Ok(())
    }

    /// No message dated after this can be accepted for one more window.
    fn horizon(&self, now: Timestamp) -> Timestamp {
        now.after(self.limits.window.saturating_mul(2))
    }

    fn lower_ceiling(&mut self, to: Timestamp) {
        self.ceiling = Some(self.ceiling.map_or(to, |ceiling| ceiling.min(to)));
    }

    fn raise_floor(&mut self, key_id: Digest, floor: Timestamp) {
        let known = self.floors.entry(key_id).or_default();
        *known = floor.max(*known);
    }

    fn is_live(&self, timestamp: Timestamp, now: Timestamp) -> bool {
        timestamp.after(self.limits.window) >= now
    }

    fn forget_oldest(&mut self, sender: &AgentId) {
        if let Some(forgotten) = self.edit(sender, Held::pop_oldest) {
            self.raise_floor(forgotten.key_id, forgotten.timestamp);
        }
    }

    /// Changes one sender's entries, keeping the indexes over all senders true.
    fn edit<T>(&mut self, sender: &AgentId, change: impl FnOnce(&mut Held) -> T) -> T {
        let held = self.senders.entry(sender.clone()).or_default();
        if let Some((oldest, _)) = held.by_age.first() {
            self.by_oldest.remove(&(*oldest, sender.clone()));
            self.by_count.remove(&(held.entries.len(), sender.clone()));
        }
        self.len -= held.entries.len();
        let result = change(held);
        self.len += held.entries.len();
        if let Some((oldest, _)) = held.by_age.first() {
            self.by_oldest.insert((*oldest, sender.clone()));
            self.by_count.insert((held.entries.len(), sender.clone()));
        } else {
            self.senders.remove(sender);
        }
        result
    }
}

impl Held {
    /// Of two different uses of one nonce, keeps the later and returns the other.
    fn insert(&mut self, nonce: &str, new: Entry) -> Option<Entry> {
        let nonce: Arc<str> = nonce.into();
        let old = self.entries.get(&nonce).copied();
        match old {
            Some(old) if (old.key_id, old.timestamp) == (new.key_id, new.timestamp) => return None,
            Some(old) if old.timestamp > new.timestamp => return Some(new),
            Some(old) => drop(self.by_age.remove(&(old.timestamp, nonce.clone()))),
            None => {}
        }
        self.by_age.insert((new.timestamp, nonce.clone()));
        self.entries.insert(nonce, new);
        old
    }

    fn pop_oldest(&mut self) -> Option<Entry> {
        let (_, nonce) = self.by_age.pop_first()?;
        self.entries.remove(&nonce)
    }
}
