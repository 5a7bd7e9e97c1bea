//! One history: what happens to a home, and what the model expects of each step.

use std::{collections::BTreeMap, fs, sync::Arc, thread, time::Duration};

use handseal::{
    AppEvent, Clock, Draft, Home, ManualClock, Request, SigningKey, Timestamp,
    handoff::{HandoffId, Opening, Reply, Status},
};

use super::snapshot::{Snapshot, files_in};
use crate::support::{NONCES, Rng, Site, id};

const AGENTS: [&str; 2] = ["ann", "bob"];
const STEPS: usize = 24;
const LOG: &str = "chain/0000000000000000.jsonl";
const START: u64 = 1_790_000_000_000;
const MINUTE: i64 = 60_000;
const YEAR: i64 = 365 * 24 * 60 * MINUTE;
const WINDOW: Duration = Duration::from_secs(300);

/// How often each outcome came about.
pub(super) type Tally = BTreeMap<&'static str, u64>;

struct Key {
    agent: usize,
    secret: SigningKey,
}

struct Message {
    request: Request,
    key: usize,
    date: Timestamp,
    was_delivered: bool,
    /// Its delivery was lost with a whole home, so only a floor can stop it.
    is_forgotten: bool,
}

#[derive(Clone)]
struct Handoff {
    id: HandoffId,
    /// The key of each step so far: request, ack, result.
    keys: Vec<usize>,
}

/// What a restore of the log takes back.
#[derive(Clone, Default)]
struct Logged {
    /// The time of each message and step, and for a delivered message its key.
    signed: Vec<(Timestamp, Option<usize>)>,
    handoffs: Vec<Handoff>,
    was_recovered: bool,
}

#[derive(Default)]
struct BackUp {
    files: Snapshot,
    logged: Logged,
    current: [usize; 2],
    revoked: Vec<(usize, Option<Timestamp>)>,
    /// The log as the home knew it.
    known: Vec<u8>,
}

pub(super) struct History {
    /// Two processes. Before `site`, so that they end while their folder is there.
    homes: Vec<Home>,
    site: Site,
    rng: Rng,
    clock: Arc<ManualClock>,
    true_time: u64,
    steps: Vec<String>,
    tally: Tally,

    keys: Vec<Key>,
    current: [usize; 2],
    revoked: Vec<(usize, Option<Timestamp>)>,
    messages: Vec<Message>,
    logged: Logged,
    back_up: Option<BackUp>,
    /// The log as it was before a restore took records from it, until it is recovered.
    lost: Option<Vec<u8>>,
    floor: Timestamp,
    /// The dates of deliveries and floors. Only shortly before one may an honest message be stale.
    used: Vec<Timestamp>,
}

impl History {
    pub(super) fn run(rng: Rng) -> Tally {
        let mut history = Self::new(rng);
        for _ in 0..STEPS {
            history.step();
        }
        history.verify();
        history.put_right();
        history.verify();
        std::mem::take(&mut history.tally)
    }

    fn new(rng: Rng) -> Self {
        let (site, clock) = (Site::empty(), Arc::new(ManualClock::new(Timestamp(START))));
        let home = Home::at(site.root()).clock(clock.clone()).init(AGENTS, None).unwrap();
        let (steps, tally, keys, current, revoked, messages) = Default::default();
        let (logged, back_up, lost, floor, used) = Default::default();
        let mut history = Self {
            homes: vec![home],
            site,
            rng,
            clock,
            true_time: START,
            steps,
            tally,
            keys,
            current,
            revoked,
            messages,
            logged,
            back_up,
            lost,
            floor,
            used,
        };
        history.homes.push(history.open());
        (0..AGENTS.len()).for_each(|agent| history.rotate(agent));
        history
    }

    fn open(&self) -> Home {
        Home::at(self.site.root()).clock(self.clock.clone()).open().unwrap()
    }

    fn home(&mut self) -> Home {
        self.homes[self.rng.usize(..2)].clone()
    }

    fn note(&mut self, step: impl std::fmt::Display) {
        self.steps.push(format!("{}: {step}", self.clock.now()));
    }

    fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    fn is_revoked(&self, key: usize) -> bool {
        self.revoked.iter().any(|(revoked, _)| *revoked == key)
    }

    /// Mostly the agent's current key. Otherwise any that it has had, as a thief would use.
    fn some_key(&mut self, agent: usize) -> usize {
        let had = Vec::from_iter((0..self.keys.len()).filter(|key| self.keys[*key].agent == agent));
        if self.rng.u8(..4) > 0 { self.current[agent] } else { self.rng.choice(had).unwrap() }
    }

    fn step(&mut self) {
        let (agent, pause) =
            (self.rng.usize(..2), self.rng.choice([0, 1, 1, 900, 2000, 200_000]).unwrap());
        self.true_time += pause;
        self.clock.advance(Duration::from_millis(pause));
        match self.rng.u8(..100) {
            0..22 => {
                let (key, skew) =
                    (self.some_key(agent), self.rng.choice([0, 0, 0, -4, 4]).unwrap());
                let message = self.sign(key, skew * MINUTE);
                self.check(message);
            }
            22..40 if !self.messages.is_empty() => {
                let message = self.rng.usize(..self.messages.len());
                self.check(message);
            }
            22..54 => self.take_a_step(),
            54..58 => self.rotate(agent),
            58..63 => self.revoke(agent),
            63..70 => self.take_back_up(),
            70..78 => self.restore(),
            78..84 => self.recover(),
            84..89 => self.damage_a_cache(),
            89..94 => {
                let error = self.rng.choice([0, 0, 6 * MINUTE, -6 * MINUTE, YEAR, -YEAR]).unwrap();
                self.clock.set(Timestamp(self.true_time.saturating_add_signed(error)));
                self.note("the clock jumps");
            }
            94 if self.lost.is_none() && self.rng.u8(..16) == 0 => {
                self.note("enough events for the head to be cached");
                let home = self.home();
                for _ in 0..256 {
                    home.append_event(AppEvent::new("padding"), &()).unwrap();
                }
            }
            _ => {
                self.note(format_args!("process {agent} restarts"));
                self.homes[agent] = self.open();
            }
        }
    }

    fn sign(&mut self, key: usize, skew: i64) -> usize {
        let (Key { agent, secret }, settings) =
            (&self.keys[key], self.homes[0].config().settings.clone());
        let draft = Draft::new(settings.sessions.main_of(id(AGENTS[1 - agent])), "hello");
        let date = Timestamp(self.clock.now().0.saturating_add_signed(skew));
        let request =
            draft.review(id(AGENTS[*agent]), &settings).unwrap().sign(secret, date).unwrap();
        self.messages.push(Message {
            request,
            key,
            date,
            was_delivered: false,
            is_forgotten: false,
        });
        self.messages.len() - 1
    }

    /// Returns the last reason, in words, unless it was delivered.
    fn check(&mut self, at: usize) -> Option<String> {
        let (verdict, now) =
            (self.home().check(self.messages[at].request.clone()), self.clock.now());
        let Message { key, date, was_delivered, is_forgotten, .. } = self.messages[at];
        let reason = verdict.reasons().last();
        self.note(format_args!("message {at} of {date} under key {key}: {reason:?}"));
        let outcome = reason.map_or("delivered", |reason| reason.code());
        assert_eq!(verdict.delivery().is_some(), reason.is_none());
        self.count(outcome);
        if self.lost.is_some() {
            assert_eq!(outcome, "unavailable");
            return reason.map(ToString::to_string);
        }

        let is_current = self.current.contains(&key) && !self.is_revoked(key);
        if reason.is_none() {
            assert!(!was_delivered || is_forgotten && date > self.floor, "delivered twice");
            assert!(!self.is_revoked(key), "delivered under a revoked key");
            assert!(date.distance(now) <= WINDOW && date > self.floor, "delivered though stale");
            (self.messages[at].was_delivered, self.messages[at].is_forgotten) = (true, false);
            self.used.push(date);
        } else if is_current && !was_delivered {
            let is_near = |used: &Timestamp| (date..=date.after(WINDOW * 12)).contains(used);
            let is_barred = date <= self.floor || self.used.iter().any(is_near);
            assert!(
                outcome == "stale" && (date.distance(now) > WINDOW || is_barred),
                "refused for no reason"
            );
        }
        self.logged.signed.push((now, reason.is_none().then_some(key)));
        reason.map(ToString::to_string)
    }

    /// Opens a handoff from `ann` to `bob`, or takes the next step of one, or gives a second result.
    fn take_a_step(&mut self) {
        let at = self.rng.usize(..=self.logged.handoffs.len());
        let so_far = self.logged.handoffs.get(at).cloned();
        let (agent, home) = (usize::from(so_far.is_some()), self.home());
        let (key, handoffs) = (self.some_key(agent), home.checker().unwrap().handoffs());
        let (author, secret) = (id(AGENTS[agent]), &self.keys[key].secret);
        let taken = match &so_far {
            None => handoffs.request(&author, secret, &Opening::new(id("bob"), "task")),
            Some(Handoff { id, keys }) if keys.len() == 1 => {
                handoffs.reply(&author, secret, id, Reply::Ack("task".into()))
            }
            Some(Handoff { id, .. }) => handoffs.reply(
                &author,
                secret,
                id,
                Reply::Result(self.steps.len().to_string().into(), Status::Done),
            ),
        };
        let before = so_far.map(|handoff| handoff.keys).unwrap_or_default();
        self.note(format_args!(
            "handoff {at} after {before:?} under key {key}: {:?}",
            taken.as_ref().err()
        ));
        self.count(if taken.is_ok() { "step" } else { "step refused" });
        let is_allowed = self.lost.is_none()
            && before.len() < 3
            && !before.iter().chain([&key]).any(|key| self.is_revoked(*key));
        let Ok(record) = taken else {
            return assert!(!is_allowed || !self.current.contains(&key), "refused for no reason");
        };
        assert!(is_allowed, "the step should have been refused");
        if before.is_empty() {
            self.logged.handoffs.push(Handoff { id: record.body().id.clone(), keys: Vec::new() });
        }
        self.logged.handoffs[at].keys.push(key);
        self.logged.signed.push((self.clock.now(), None));
    }

    fn rotate(&mut self, agent: usize) {
        let secret = SigningKey::from_seed(&std::array::from_fn(|_| self.rng.u8(..)));
        let rotated = self.home().rotate_key(&id(AGENTS[agent]), Some(secret.public()));
        self.note(format_args!("{} gets key {}: {rotated:?}", AGENTS[agent], self.keys.len()));
        assert_eq!(rotated.is_ok(), self.lost.is_none());
        if rotated.is_ok() {
            self.current[agent] = self.keys.len();
            self.keys.push(Key { agent, secret });
        }
    }

    fn revoke(&mut self, agent: usize) {
        let (key, back) =
            (self.some_key(agent), self.rng.choice([None, None, Some(1), Some(400)]).unwrap());
        let since = back.map(|seconds| self.clock.now().before(Duration::from_secs(seconds)));
        let key_id = self.keys[key].secret.public().id().to_string();
        let revoked = self.home().revoke_key(&id(AGENTS[agent]), Some(&key_id), since);
        self.note(format_args!("key {key} is revoked since {since:?}: {revoked:?}"));
        match revoked {
            Ok(_) => self.revoked.push((key, since)),
            // A restore may have taken away all knowledge of an earlier key.
            Err(_) => assert!(self.lost.is_some() || key != self.current[agent]),
        }
    }

    fn log(&self) -> Vec<u8> {
        fs::read(self.site.path(LOG)).unwrap()
    }

    fn take_back_up(&mut self) {
        self.note("back-up");
        let (logged, current, revoked) = (self.logged.clone(), self.current, self.revoked.clone());
        let known = self.lost.clone().unwrap_or_else(|| self.log());
        self.back_up = Some(BackUp {
            files: Snapshot::take(self.site.root()),
            logged,
            current,
            revoked,
            known,
        });
    }

    fn restore(&mut self) {
        let Some(back_up) = self.back_up.take() else { return self.take_back_up() };
        let (extent, known) = (self.rng.u8(..4), self.lost.take().unwrap_or_else(|| self.log()));
        let what = ["the log", "the log and the caches", "all but the watermark", "the whole home"];
        self.note(format_args!("restore of {}", what[usize::from(extent)]));
        if extent == 3 {
            self.homes.clear();
        }
        back_up.files.restore(self.site.root(), |file| match extent {
            _ if file.starts_with("chain/") => true,
            1.. if file.starts_with("cache/") || file == NONCES => true,
            2.. if file.starts_with("identity/") => extent == 3 || !file.contains("watermark"),
            _ => false,
        });
        self.logged = back_up.logged.clone();
        self.lost = Some(if extent == 3 { back_up.known.clone() } else { known })
            .filter(|known| *known != self.log());
        if extent >= 2 {
            self.current = back_up.current;
        }
        if extent == 3 {
            self.revoked = back_up.revoked.clone();
            self.messages.iter_mut().for_each(|message| message.is_forgotten = true);
            (self.homes, self.floor) = (vec![self.open(), self.open()], Timestamp(0));
            self.homes[0].recover_restored().unwrap();
            self.recovered();
        }
        self.back_up = Some(back_up);
    }

    fn recover(&mut self) {
        let recovered = self.home().recover().unwrap();
        self.note(format_args!("{recovered:?}"));
        assert_eq!(recovered.log, None, "a sound log was set aside");
        let is_ahead = self.floor > self.clock.now().after(WINDOW);
        assert!(recovered.restored.is_some() || self.lost.is_none() && !is_ahead);
        if recovered.restored.is_some() {
            self.recovered();
        }
    }

    fn recovered(&mut self) {
        self.count("recovered");
        let now = self.clock.now();
        (self.lost, self.logged.was_recovered, self.floor) = (None, true, now);
        self.used.push(now);
    }

    fn damage_a_cache(&mut self) {
        let mut caches = files_in(&self.site.path("cache"));
        caches.extend(Some(self.site.path(NONCES)).filter(|path| path.exists()));
        let Some(path) = self.rng.choice(caches) else { return };
        let (mut bytes, how) = (fs::read(&path).unwrap(), self.rng.u8(..3));
        self.note(format_args!("damage {how} to {}", path.display()));
        let at = self.rng.usize(..=bytes.len());
        // Replaced, since SQLite maps some of its files into memory.
        fs::remove_file(&path).unwrap();
        match (how, bytes.get_mut(at)) {
            (0, _) => return,
            (1, Some(byte)) => *byte ^= 1 << self.rng.u8(..8),
            _ => bytes.truncate(at),
        }
        fs::write(path, bytes).unwrap();
    }

    fn verify(&mut self) {
        let report = self.home().verify().unwrap();
        let issues = Vec::from_iter(report.integrity.issues.iter().map(|finding| finding.issue));
        self.note(format_args!("{report:?}"));
        assert_eq!(issues.contains(&"log_truncated"), self.lost.is_some());
        assert_eq!(issues.contains(&"log_restored"), self.logged.was_recovered);
        assert!(issues.iter().all(|issue| ["log_truncated", "log_restored"].contains(issue)));
        assert_eq!(report.handoffs.handoffs_checked, self.logged.handoffs.len() as u64);
        if self.lost.is_some() {
            return;
        }
        // Once a record is dated after a revocation's time, so is all that follows.
        let (mut latest, mut sound, mut in_doubt) = (Timestamp(0), 0, 0);
        for (time, key) in &self.logged.signed {
            latest = latest.max(*time);
            let fails = |(revoked, since): &(usize, Option<Timestamp>)| {
                Some(*revoked) == *key && since.is_some_and(|since| since < latest)
            };
            *(if self.revoked.iter().any(fails) { &mut in_doubt } else { &mut sound }) +=
                u64::from(key.is_some());
        }
        assert_eq!(
            (report.messages.messages_valid, report.messages.issues.len() as u64),
            (sound, in_doubt)
        );
        if in_doubt > 0 {
            self.count("in doubt");
        } else if self.revoked.iter().all(|(_, since)| since.is_none()) {
            assert!(
                report
                    .handoffs
                    .issues
                    .iter()
                    .all(|finding| finding.severity != handseal::Severity::Fail)
            );
        }
    }

    /// An hour on, with the right time, the refusals' own advice must lead to a home that works.
    fn put_right(&mut self) {
        self.clock.set(Timestamp(self.true_time).after(Duration::from_secs(3600)));
        for _ in 0..4 {
            self.clock.advance(Duration::from_millis(1));
            let message = self.sign(self.current[0], 0);
            match self.check(message) {
                None => return,
                Some(advice) if advice.contains("handseal recover") => self.recover(),
                Some(_) if self.is_revoked(self.current[0]) => self.rotate(0),
                Some(_) => break,
            }
        }
        panic!("the harm lasts");
    }
}

impl Drop for History {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.steps.join("\n"));
        }
    }
}
