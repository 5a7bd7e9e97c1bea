mod frames;
mod queue;
mod stream;

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use handseal_core::{Clock, SystemClock, Timestamp};
use handseal_gateway::{
    Caller, Decision, Inspection, Mode, Reason, Request, Settings, Verdict, flow::Note,
};
use handseal_identity::{Keyring, RegistryFault};
use handseal_replay::{Batch, Line};
use queue::Queue;
pub use stream::StreamError;

use crate::{
    Error, Keys,
    ledger::{Committed, Ledger, Nonces, Writer},
    lock,
    source::Hosted,
    store::Store,
};

/// After this long without a batch, other processes may have logged a great deal.
const IDLE: Duration = Duration::from_secs(1);
/// How long a failed commit counts against health. With no traffic, none would succeed to clear it.
const FAILURE_MEMORY: Duration = Duration::from_secs(5);

/// Checks requests, and logs each decision before it gives the verdict.
///
/// Share one between threads, or clone it: signatures are checked on the calling threads, and
/// calls that wait together share one sync. Any number of checkers may use one store.
///
/// ```
/// use handseal::{Checker, Clock, Draft, Keys, Policy, Registry, Settings, SigningKey, SystemClock};
/// use handseal::store::MemoryStore;
///
/// let settings = Settings { policy: Policy::default().allow(["*"]), ..Settings::default() };
/// let (from, to) = (settings.sessions.typed("researcher")?, settings.sessions.typed("writer")?);
/// let (owner, key, now) = (SigningKey::generate()?, SigningKey::generate()?, SystemClock.now());
/// let registry = Registry::sign([(from.agent(), key.public())], &owner, now).to_json();
/// let request = Draft::new(to, "hello").review(from, &settings)?.sign(&key, now)?;
///
/// let keys = Keys::new(&[owner.public().0], &registry, &handseal::identity::random()?)?;
/// let checker = Checker::new(settings, keys, MemoryStore::default())?;
/// assert!(checker.check_json(&request.to_json()).is_verified());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Checker(Arc<Shared>);

struct Shared {
    ledger: Arc<Ledger>,
    nonces: Mutex<Nonces>,
    queue: Queue<Inspection, Settled>,
    last_batch: Mutex<Option<Instant>>,
    /// When and why the last commit failed, if it did.
    failure: Mutex<Option<(Instant, Arc<str>)>>,
}

/// A decision, and why it is not in the log if it is not.
struct Settled(Decision, Option<Arc<str>>);

impl Settled {
    fn release(self) -> Verdict {
        match self {
            Self(decision, None) => decision.logged(),
            Self(decision, Some(cause)) => decision.unlogged(&cause),
        }
    }
}

impl Checker {
    /// A checker with no home. To change its settings or keys, make another on the same store.
    pub fn new(settings: Settings, keys: Keys, store: impl Store + 'static) -> Result<Self, Error> {
        Self::with_clock(settings, keys, store, Arc::new(SystemClock))
    }

    /// The same, with the time taken from `clock`.
    pub fn with_clock(
        settings: Settings,
        keys: Keys,
        store: impl Store + 'static,
        clock: Arc<dyn Clock>,
    ) -> Result<Self, Error> {
        let source = Hosted { settings: Arc::new(settings.validated()?), keys, clock };
        Ok(Self::on(Arc::new(Ledger::new(Arc::new(store), Arc::new(source)))))
    }

    pub(crate) fn on(ledger: Arc<Ledger>) -> Self {
        let nonces = Mutex::new(Nonces::new(&*ledger.store));
        Self(Arc::new(Shared {
            ledger,
            nonces,
            queue: Queue::default(),
            last_batch: Mutex::default(),
            failure: Mutex::default(),
        }))
    }

    /// Checks a request from anybody but the operator.
    pub fn check(&self, request: Request) -> Verdict {
        self.check_from(Caller::Agent, request)
    }

    /// Checks a request, given who handed it over.
    pub fn check_from(&self, caller: Caller, request: Request) -> Verdict {
        self.conclude(self.inspector(caller).inspect(request))
    }

    /// Checks a request as it came off the wire. Text that is not a request is rejected.
    pub fn check_json(&self, json: &str) -> Verdict {
        self.inspector(Caller::Agent)
            .read(json)
            .map_or_else(Verdict::refused, |inspection| self.conclude(inspection))
    }

    fn inspector(&self, caller: Caller) -> Inspector {
        let source = &self.0.ledger.source;
        Inspector {
            caller,
            settings: source.settings(),
            likely_keys: source.trust().keyring.clone().ok(),
        }
    }

    fn conclude(&self, inspection: Inspection) -> Verdict {
        match self.0.queue.submit(inspection, |batch| self.settle(batch, &[]).0) {
            Some(settled) => settled.release(),
            None => Verdict::refused(Reason::Unavailable("the store panicked".into())),
        }
    }

    /// Checks a gateway's batch and logs its notes, in one commit. Says whether that succeeded.
    pub(crate) fn conclude_with_notes(
        &self,
        batch: Vec<Inspection>,
        notes: &[Note],
    ) -> (Vec<Verdict>, bool) {
        let (settled, logged) = self.settle(batch, notes);
        (settled.into_iter().map(Settled::release).collect(), logged)
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    pub(crate) fn recent_failure(&self) -> Option<String> {
        lock(&self.0.failure)
            .as_ref()
            .filter(|(at, _)| at.elapsed() < FAILURE_MEMORY)
            .map(|(_, cause)| cause.to_string())
    }

    /// Decides on a batch and commits it. Says whether that succeeded.
    fn settle(&self, batch: Vec<Inspection>, notes: &[Note]) -> (Vec<Settled>, bool) {
        let Shared { ledger, nonces, failure, .. } = &*self.0;
        let mut nonces = lock(nonces);
        let checked = batch.iter().rfind(|inspection| inspection.is_checked());
        let notes = if notes.is_empty() || ledger.source.settings().mode == Mode::Off {
            &[]
        } else {
            notes
        };
        if checked.is_none() && notes.is_empty() {
            let (decisions, _) =
                decide(batch, &Err(RegistryFault::Missing), &nonces, Timestamp::default());
            return (decisions.into_iter().map(|decision| Settled(decision, None)).collect(), true);
        }
        nonces.guard.set_limits(checked.map_or_else(
            || ledger.source.settings().replay_limits(),
            |last| last.settings().replay_limits(),
        ));
        let delivers_unlogged =
            batch.iter().any(|inspection| inspection.settings().mode == Mode::Warn);

        let was_idle = lock(&self.0.last_batch)
            .replace(Instant::now())
            .is_none_or(|last| last.elapsed() > IDLE);
        if was_idle && ledger.store.is_shared() {
            // Whatever is wrong is found again, and reported, under the lock.
            let _ = ledger.read_ahead(|log, key| {
                nonces.catch_up(&*ledger.store, log, key, ledger.source.clock().now())
            });
        }
        let writer = ledger
            .begin()
            .and_then(|writer| nonces.catch_up_with(&*ledger.store, &writer).map(|()| writer));
        let (keys, now) = match &writer {
            Ok(writer) => (writer.keys_in_force(), writer.now()),
            Err(_) => (ledger.last_keys_in_force(), ledger.source.clock().now()),
        };
        if writer.is_err() {
            nonces.load_file_alone(now);
        }
        let (decisions, spent) = decide(batch, &keys, &nonces, now);
        let writer = writer.and_then(|writer| commit(writer, notes, &decisions));
        match &writer {
            Ok(writer) => nonces.logged(&spent, &*ledger.store, writer),
            Err(_) if delivers_unlogged => nonces.unlogged(&spent, now),
            Err(_) => {}
        }
        let cause: Option<Arc<str>> = writer.err().map(|error| error.to_string().into());
        let earlier = std::mem::replace(
            &mut *lock(failure),
            cause.clone().map(|cause| (Instant::now(), cause)),
        );
        if let (None, Some(cause)) = (earlier, &cause) {
            tracing::warn!("decisions cannot be logged: {cause}");
        }
        (
            decisions.into_iter().map(|decision| Settled(decision, cause.clone())).collect(),
            cause.is_none(),
        )
    }
}

fn decide(
    batch: Vec<Inspection>,
    keys: &Result<Arc<Keyring>, RegistryFault>,
    nonces: &Nonces,
    now: Timestamp,
) -> (Vec<Decision>, Vec<Line>) {
    let mut spent = Batch::new(&nonces.guard, now);
    let decisions = batch
        .into_iter()
        .map(|inspection| inspection.decide(keys.as_deref(), &mut spent, now))
        .collect();
    (decisions, spent.into_lines())
}

fn commit<'a>(
    mut writer: Writer<'a>,
    notes: &[Note],
    decisions: &[Decision],
) -> Result<Committed<'a>, Error> {
    notes.iter().try_for_each(|note| writer.append(&note.event()).map(drop))?;
    decisions
        .iter()
        .filter_map(Decision::entry)
        .try_for_each(|entry| writer.append(&entry.event()).map(drop))?;
    writer.commit()
}

/// The settings and keys of one moment, for the work outside the lock.
struct Inspector {
    caller: Caller,
    settings: Arc<Settings>,
    likely_keys: Option<Arc<Keyring>>,
}

impl Inspector {
    fn inspect(&self, request: Request) -> Inspection {
        Inspection::new(request, self.caller, self.settings.clone(), self.likely_keys.as_deref())
    }

    fn read(&self, json: &str) -> Result<Inspection, Reason> {
        let limit = self.settings.max_request_bytes();
        if json.len() > limit {
            return Err(Reason::RequestTooLarge(limit));
        }
        Ok(self.inspect(Request::from_json(handseal_core::text::trim(json))?))
    }
}
