//! Checks requests in batches, and is the way to all else that a log holds.

pub(crate) mod group_commit;
#[doc(hidden)]
pub mod json_values;
pub(crate) mod output;
mod recorder;
mod stream;

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use group_commit::Queue;
use handseal_audit::Filter;
use handseal_core::{Clock, SystemClock, Timestamp, lock};
use handseal_gateway::{
    Caller, Decision, Inspection, Malformed, Mode, Reason, Request, Settings, Verdict, flow::Note,
    nonce_use,
};
use handseal_identity::{Envelope, Keyring, RegistryFault};
use handseal_replay::NonceEntry;
use handseal_store::Store;
use recorder::{Decided, Recorder};
use zeroize::Zeroizing;

use crate::{
    Error, Events, Evidence, Handoffs, KeySource, Keys, KeysInForce, Ledger, Partners, Tail,
    Writer, index::Index, keys::source::Hosted, nonces::Nonces, read_ahead::ReadAhead,
};

/// How long a failed commit counts against health. With no traffic, none would succeed to clear it.
const FAILURE_MEMORY: Duration = Duration::from_secs(5);

/// Checks requests, and logs each decision before it gives the verdict.
///
/// Share one between threads, or clone it: signatures are checked on the calling threads, and
/// calls that wait together share one sync. Any number of checkers may use one store.
#[derive(Clone)]
pub struct Checker(Arc<Shared>);

struct Shared {
    ledger: Arc<Ledger>,
    index: Arc<Index>,
    nonces: Mutex<Nonces>,
    queue: Queue<Vec<Inspection>, Vec<Decided>>,
    recorder: Recorder,
    read_ahead: ReadAhead,
    /// When and why the last commit failed, if it did.
    failure: Mutex<Option<(Instant, Arc<str>)>>,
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
        Ok(Self::with_source(Arc::new(source), Arc::new(store)))
    }

    /// A checker whose settings and keys can change while it runs.
    pub fn with_source(source: Arc<dyn KeySource>, store: Arc<dyn Store>) -> Self {
        let ledger = Arc::new(Ledger::new(store, source));
        let nonces = Mutex::new(Nonces::new(&*ledger.store));
        Self(Arc::new(Shared {
            index: Index::new(ledger.clone()).into(),
            recorder: Recorder::new(ledger.clone()),
            ledger,
            nonces,
            queue: Queue::default(),
            read_ahead: ReadAhead::default(),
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

    /// [`check_json`](Self::check_json) for several requests, which share one sync. The verdicts
    /// are in the same order.
    pub fn check_all(&self, requests: &[impl AsRef<[u8]>]) -> Vec<Verdict> {
        let inspector = self.inspector(Caller::Agent);
        let read = |bytes| inspector.read(str::from_utf8(bytes).map_err(Malformed::from)?);
        let inspected = requests.iter().map(|request| read(request.as_ref()));
        in_order(inspected, |batch| self.conclude_together(batch), Verdict::refused)
    }

    /// Checks a response to `question`, which its recipient signed. One that is signed as that needs
    /// only the rule that admits the question. Give only a question whose answer you await.
    pub fn check_response(&self, request: Request, question: Envelope) -> Verdict {
        self.conclude(self.inspector(Caller::Agent).inspect(request).responding_to(question))
    }

    /// The log's partners.
    pub fn partners(&self) -> Partners {
        Partners(self.0.ledger.clone())
    }

    /// The log's handoffs.
    pub fn handoffs(&self) -> Handoffs {
        Handoffs(self.0.index.clone(), Vec::new())
    }

    /// The way to log an application's own events.
    pub fn events(&self) -> Events {
        Events(self.0.index.clone(), None)
    }

    /// The way to checkpoints, exports and proofs.
    pub fn evidence(&self) -> Evidence {
        Evidence(self.0.index.clone())
    }

    /// A reader of the newest records.
    pub fn tail(&self, filter: Filter) -> Tail {
        Tail::new(self.0.index.clone(), filter)
    }

    /// The settings in force.
    pub fn settings(&self) -> Arc<Settings> {
        self.0.ledger.source.settings()
    }

    /// The time by the checker's clock.
    pub fn now(&self) -> Timestamp {
        self.0.ledger.source.clock().now()
    }

    /// The checker's clock.
    pub fn clock(&self) -> &dyn Clock {
        self.0.ledger.source.clock()
    }

    /// The store that holds the log.
    pub fn store(&self) -> &dyn Store {
        &*self.0.ledger.store
    }

    /// Which keys count: those configured now, under the log as this process last read it.
    pub fn keys_in_force(&self) -> Arc<KeysInForce> {
        self.0.ledger.keys_in_force()
    }

    /// Logs the rejections that have only been counted so far, and covers all that this process has
    /// logged with a checkpoint. Dropping the last clone does so too.
    pub fn flush(&self) {
        self.0.recorder.flush();
        self.0.ledger.flush_checkpoint();
    }

    /// For a home, which changes keys.
    #[doc(hidden)]
    pub fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    /// Reads what others have logged, and logs the configured keys if they have changed, and
    /// the count of a minute that has ended.
    #[doc(hidden)]
    pub fn sync_keys(&self) -> Result<(), Error> {
        self.0.recorder.commit(self.0.ledger.begin()?, &[], &[], &mut Vec::new()).map(drop)
    }

    /// A secret that every holder of the chain key derives alike.
    #[doc(hidden)]
    pub fn derive_secret(&self, purpose: &str) -> Result<Zeroizing<[u8; 32]>, Error> {
        Ok(self.0.ledger.begin()?.chain_key().derive_secret(purpose))
    }

    fn inspector(&self, caller: Caller) -> Inspector {
        Inspector {
            caller,
            settings: self.settings(),
            likely_keys: self.keys_in_force().keyring.clone().ok(),
        }
    }

    fn conclude(&self, inspection: Inspection) -> Verdict {
        self.conclude_together(vec![inspection]).pop().expect("each request gets a verdict")
    }

    /// Commits these, with those of the other callers that wait.
    fn conclude_together(&self, own: Vec<Inspection>) -> Vec<Verdict> {
        let count = own.len();
        let commit = |callers: Vec<Vec<Inspection>>| {
            let counts = Vec::from_iter(callers.iter().map(Vec::len));
            let all = callers.into_iter().flatten().collect();
            let mut decided = self.decide_and_commit(all, &[]).0.into_iter();
            counts.into_iter().map(|count| decided.by_ref().take(count).collect()).collect()
        };
        match self.0.queue.submit(own, commit) {
            Some(decided) => decided.into_iter().map(Decided::release).collect(),
            None => vec![Verdict::refused(Reason::Unavailable("the store panicked".into())); count],
        }
    }

    /// Checks a gateway's batch and logs its notes, in one commit. Says whether that succeeded.
    #[doc(hidden)]
    pub fn check_batch(&self, batch: Vec<Inspection>, notes: &[Note]) -> (Vec<Verdict>, bool) {
        let (decided, logged) = self.decide_and_commit(batch, notes);
        (decided.into_iter().map(Decided::release).collect(), logged)
    }

    /// Why the last commit failed, if that was a moment ago.
    #[doc(hidden)]
    pub fn last_failure(&self) -> Option<String> {
        lock(&self.0.failure)
            .as_ref()
            .filter(|(at, _)| at.elapsed() < FAILURE_MEMORY)
            .map(|(_, cause)| cause.to_string())
    }

    /// Decides on a batch and commits it. Says whether that succeeded.
    fn decide_and_commit(&self, batch: Vec<Inspection>, notes: &[Note]) -> (Vec<Decided>, bool) {
        let Shared { ledger, nonces, failure, .. } = &*self.0;
        let mut nonces = lock(nonces);
        let checked = batch.iter().rfind(|inspection| inspection.is_checked());
        let notes = if notes.is_empty() || ledger.source.settings().mode == Mode::Off {
            &[]
        } else {
            notes
        };
        if checked.is_none() && notes.is_empty() {
            let mut settings = batch.iter().map(Inspection::settings);
            if let Some(off) = settings.rfind(|settings| settings.mode == Mode::Off) {
                self.0.recorder.note_mode_off(off);
            }
            let (decisions, _) = decide(
                batch,
                &Err(RegistryFault::Missing),
                (&mut nonces, None),
                Timestamp::default(),
            );
            return (Decided::all(decisions, &[], None), true);
        }
        nonces.set_limits(
            &checked.map_or_else(|| ledger.source.settings(), |it| it.settings().clone()),
        );
        let delivers_unlogged =
            batch.iter().any(|inspection| inspection.settings().mode == Mode::Warn);

        self.0.read_ahead.run(&*ledger.store, || {
            let now = ledger.source.clock().now();
            ledger.read_unlocked(|log, key, kept| {
                nonces.catch_up(&*ledger.store, (log, kept), key, now)
            })
        });
        nonces.read_blocks(ledger, batch.iter().filter_map(Inspection::envelope).map(nonce_use));
        let writer = ledger
            .begin()
            .and_then(|writer| nonces.catch_up_with(&*ledger.store, &writer).map(|()| writer));
        let (keys, now) = match &writer {
            Ok(writer) => (writer.keys_in_force().keyring.clone(), writer.now()),
            Err(_) => (ledger.keys_in_force().keyring.clone(), ledger.source.clock().now()),
        };
        let keys = ledger.source.check_expiry().and(keys);
        if writer.is_err() {
            nonces.load_file_alone(now);
        }
        let (decisions, spent) = decide(batch, &keys, (&mut nonces, writer.as_ref().ok()), now);
        let mut places = Vec::new();
        let writer = writer.and_then(|writer| {
            writer.accept_dates(spent.iter().filter_map(NonceEntry::date));
            self.0.recorder.commit(writer, notes, &decisions, &mut places)
        });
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
        (Decided::all(decisions, &places, cause.as_ref()), cause.is_none())
    }
}

/// Has `conclude` answer the requests that could be read, and puts the others' refusals between.
fn in_order<T>(
    batch: impl Iterator<Item = Result<Inspection, Reason>>,
    conclude: impl FnOnce(Vec<Inspection>) -> Vec<T>,
    refuse: impl Fn(Reason) -> T,
) -> Vec<T> {
    let (mut requests, mut refusals) = (Vec::new(), Vec::new());
    for item in batch {
        refusals.push(item.as_ref().err().cloned());
        requests.extend(item);
    }
    let mut concluded = conclude(requests).into_iter();
    let answer = |refusal: Option<Reason>| refusal.map(&refuse).or_else(|| concluded.next());
    refusals.into_iter().filter_map(answer).collect()
}

fn decide(
    batch: Vec<Inspection>,
    keys: &Result<Arc<Keyring>, RegistryFault>,
    (nonces, writer): (&mut Nonces, Option<&Writer<'_>>),
    now: Timestamp,
) -> (Vec<Decision>, Vec<NonceEntry>) {
    nonces.spend(writer, now, |spent| {
        batch.into_iter().map(|inspection| inspection.decide(keys.as_deref(), spent, now)).collect()
    })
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
