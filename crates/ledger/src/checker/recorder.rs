//! Logs a batch of decisions: each in a record of its own, but a flood of rejections as a count.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use handseal_audit::{
    Event, Outcome,
    records::{action, rejections::Rejections},
};
use handseal_core::{Timestamp, lock};
use handseal_gateway::{Decision, Settings, Verdict, flow::Note};

use crate::{Committed, Error, Ledger, Writer};

/// How many rejections that needed no key get a record each in one [`MINUTE`]: some 400 KB of log.
const LOGGED_SINGLY: u32 = 1000;
const MINUTE: Duration = Duration::from_secs(60);
/// Another process may have logged its own mode meanwhile, so one in mode off looks this often.
const MODE_OFF_INTERVAL: Duration = Duration::from_secs(1);

/// What the log has of a decision.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Record(u64),
    Counted,
    /// The request was not checked.
    Nowhere,
}

/// A decision, and its place in the log or why it has none.
pub(super) struct Decided(Decision, Result<Place, Arc<str>>);

impl Decided {
    pub(super) fn all(
        decisions: Vec<Decision>,
        places: &[Place],
        failure: Option<&Arc<str>>,
    ) -> Vec<Self> {
        let place = |at: usize| match failure {
            Some(cause) => Err(cause.clone()),
            None => Ok(places.get(at).copied().unwrap_or(Place::Nowhere)),
        };
        decisions.into_iter().enumerate().map(|(at, decision)| Self(decision, place(at))).collect()
    }

    /// The position of its record.
    pub(super) fn position(&self) -> Option<u64> {
        if let Ok(Place::Record(position)) = self.1 { Some(position) } else { None }
    }

    pub(super) fn release(self) -> Verdict {
        match self {
            Self(decision, Ok(Place::Counted)) => decision.counted(),
            Self(decision, Ok(_)) => decision.logged(),
            Self(decision, Err(cause)) => decision.unlogged(&cause),
        }
    }
}

/// Writes one checker's decisions.
pub(super) struct Recorder {
    ledger: Arc<Ledger>,
    /// Changed only under the ledger's lock, and only by a commit that succeeds.
    minute: Mutex<Minute>,
    /// When the log was last told that the mode is off, and under which settings.
    told_off: Mutex<Option<(Instant, Arc<Settings>)>>,
}

impl Recorder {
    pub(super) fn new(ledger: Arc<Ledger>) -> Self {
        Self { ledger, minute: Mutex::default(), told_off: Mutex::default() }
    }

    /// Sees to it that the log shows the mode to be off. Messages pass even if it cannot.
    pub(super) fn note_mode_off(&self, settings: &Arc<Settings>) {
        let mut told = lock(&self.told_off);
        let last = told.as_ref().filter(|(_, under)| Arc::ptr_eq(under, settings));
        if last.is_some_and(|(at, _)| at.elapsed() < MODE_OFF_INTERVAL) {
            return;
        }
        let logged = self.ledger.begin().and_then(|mut writer| {
            writer.record_rules(settings)?;
            writer.commit()
        });
        if let (None, Err(error)) = (last, logged) {
            tracing::warn!("the log does not show that the mode is off: {error}");
        }
        *told = Some((Instant::now(), settings.clone()));
    }

    /// Commits `notes` and `decisions`, and gives the place of each decision in `places`.
    pub(super) fn commit<'a>(
        &self,
        writer: Writer<'a>,
        notes: &[Note],
        decisions: &[Decision],
        places: &mut Vec<Place>,
    ) -> Result<Committed<'a>, Error> {
        self.commit_at(Instant::now(), writer, notes, decisions, places)
    }

    fn commit_at<'a>(
        &self,
        now: Instant,
        mut writer: Writer<'a>,
        notes: &[Note],
        decisions: &[Decision],
        places: &mut Vec<Place>,
    ) -> Result<Committed<'a>, Error> {
        let mut minute = lock(&self.minute).clone();
        if minute.start.is_some_and(|start| now.duration_since(start) >= MINUTE) {
            std::mem::take(&mut minute).append_count(&mut writer)?;
        }
        for note in notes {
            if note.is_refusal() {
                writer.record_rules(&self.ledger.source.settings())?;
            }
            writer.append(&note.event())?;
        }
        for decision in decisions {
            let code = decision.unauthenticated();
            let is_counted = code.is_some_and(|code| minute.counts(code, now, writer.now()));
            // Or a stranger could fill the log by turning to two checkers whose rules differ.
            if decision.is_under_rules() && !is_counted {
                writer.record_rules(decision.settings())?;
            }
            places.push(if is_counted {
                Place::Counted
            } else if let Some(entry) = decision.entry() {
                Place::Record(writer.append(&entry.event())?)
            } else {
                Place::Nowhere
            });
        }
        self.finish(writer, minute)
    }

    /// Logs the count so far. The minute goes on, so this allows no more single records.
    pub(super) fn flush(&self) {
        let Some(count) = lock(&self.minute).count.clone() else { return };
        let flushed = self.ledger.begin().and_then(|mut writer| {
            let mut minute = lock(&self.minute).clone();
            minute.append_count(&mut writer)?;
            self.finish(writer, minute)
        });
        if let Err(error) = flushed {
            tracing::warn!("a count of rejections, {count}, was not logged: {error}");
        }
    }

    fn finish<'a>(&self, writer: Writer<'a>, minute: Minute) -> Result<Committed<'a>, Error> {
        let committed = writer.commit()?;
        *lock(&self.minute) = minute;
        Ok(committed)
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.flush();
    }
}

/// The rejections that needed no key, in the minute from the first of them.
#[derive(Clone, Default)]
struct Minute {
    start: Option<Instant>,
    logged_singly: u32,
    /// Those that the log has yet to hear of.
    count: Option<Rejections>,
}

impl Minute {
    /// Takes in a rejection. Returns false if it is to have a record of its own.
    fn counts(&mut self, code: &str, now: Instant, time: Timestamp) -> bool {
        self.start.get_or_insert(now);
        if self.logged_singly < LOGGED_SINGLY {
            self.logged_singly += 1;
            return false;
        }
        let first = || Rejections { since: time, ..Rejections::default() };
        self.count.get_or_insert_with(first).add(code, 1);
        true
    }

    fn append_count(&mut self, writer: &mut Writer<'_>) -> Result<(), Error> {
        if let Some(count) = self.count.take() {
            let event = Event::new(action::REJECTIONS, &count);
            writer.append(&Event { outcome: Outcome::Denied, ..event })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use handseal_audit::Record;
    use handseal_core::SystemClock;
    use handseal_gateway::{Caller, Inspection, Request};
    use handseal_identity::{Registry, RegistryFault, SigningKey};
    use handseal_replay::{Batch, Guard};
    use handseal_store::{MemoryStore, Store};

    use super::*;
    use crate::{Keys, keys::source::Hosted};

    #[test]
    fn the_end_of_a_minute_logs_its_count_and_allows_single_records_again() {
        let (owner, settings) = (SigningKey::from_seed(&[1; 32]), Arc::new(Settings::default()));
        let registry = Registry::sign([], &owner, Timestamp(0)).to_json_with(&[]);
        let keys = Keys::new(&[owner.public().0], &registry, &[7; 32]).unwrap();
        let source = Hosted { settings: settings.clone(), keys, clock: Arc::new(SystemClock) };
        let store = MemoryStore::default();
        let recorder = Recorder::new(Ledger::new(Arc::new(store.clone()), Arc::new(source)).into());
        let (start, guard) = (Instant::now(), Guard::default());
        let unsigned = |_| {
            let json = r#"{"method":"agent","params":{"sessionKey":"main","message":"hi"}}"#;
            let request = Request::from_json(json).unwrap();
            let (keys, now) = (Err(&RegistryFault::Missing), Timestamp(0));
            let inspection = Inspection::new(request, Caller::Agent, settings.clone(), None);
            inspection.decide(keys, &mut Batch::new(&guard, now), now)
        };
        let counted = |seconds, requests| {
            let (decisions, mut places): (Vec<_>, _) =
                ((0..requests).map(unsigned).collect(), vec![]);
            let (now, writer) = (start + Duration::from_secs(seconds), recorder.ledger.begin());
            recorder.commit_at(now, writer.unwrap(), &[], &decisions, &mut places).unwrap();
            places.iter().filter(|place| matches!(place, Place::Counted)).count()
        };
        assert_eq!([counted(0, 1002), counted(59, 3), counted(60, 0)], [2, 3, 0]);
        let last = store.snapshot().unwrap().read_back().next().unwrap().unwrap().bytes;
        let count = Rejections::read(&Record::parse(&last).unwrap()).unwrap();
        assert_eq!(count.to_string(), "5 (unsigned 5)");
        assert_eq!(counted(61, 1001), 1);
    }
}
