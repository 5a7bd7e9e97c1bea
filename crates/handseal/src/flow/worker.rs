use std::{
    collections::{HashMap, HashSet},
    ops::Deref,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Condvar, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use handseal_core::SessionKey;
use handseal_gateway::{
    Request,
    flow::{
        compose,
        frame::{self, Assignment, Cancel, Completion, SignatureNeeded, Step},
    },
};

use super::{
    Client,
    line::{Events, Line},
};
use crate::{Agent, Error, lock};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A gateway may turn a key away for a moment, while it waits for a new registry.
const DENIALS_BEFORE_GIVING_UP: u32 = 6;

/// What a run comes to: a reply, none, or an error whose text is passed to whoever waits.
pub type Reply = Result<Option<String>, Box<dyn std::error::Error + Send + Sync>>;

/// An agent's behaviour. Any `Fn(&Run) -> Reply` is one.
pub trait Responder: Send + Sync + 'static {
    /// Does one run, on a thread of its own. A session has one run at a time.
    fn respond(&self, run: &Run) -> Reply;

    /// Whether runs look at [`Run::take_steered`]. If not, announces wait for the run to end.
    fn steers(&self) -> bool {
        false
    }
}

impl<F: Fn(&Run) -> Reply + Send + Sync + 'static> Responder for F {
    fn respond(&self, run: &Run) -> Reply {
        self(run)
    }
}

/// One checked message for an agent to act on. Its fields are those of [`Assignment`].
pub struct Run {
    assignment: Assignment,
    client: Client,
    cancelled: AtomicBool,
    /// The steered messages that are yet to be taken, and the ids of those that were.
    steered: Mutex<(Vec<Assignment>, Vec<u64>)>,
}

impl Deref for Run {
    type Target = Assignment;

    fn deref(&self) -> &Assignment {
        &self.assignment
    }
}

impl Run {
    /// A client that sends from this run's session, and continues its chain.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Whether the reply is no longer wanted: the task ran out of time, or the connection ended.
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    /// The announces steered into this run since the last call. Those never taken are queued.
    pub fn take_steered(&self) -> Vec<Assignment> {
        let (waiting, taken) = &mut *lock(&self.steered);
        taken.extend(waiting.iter().map(|steered| steered.id));
        std::mem::take(waiting)
    }
}

/// An agent that is taking runs, and reconnects by itself. Dropping this disconnects it.
#[must_use = "the agent is disconnected when this is dropped"]
pub struct Serving {
    worker: Arc<Worker>,
    ended: Mutex<mpsc::Receiver<Error>>,
}

struct Worker {
    client: Client,
    responder: Box<dyn Responder>,
    /// `None` once stopped.
    line: Mutex<Option<Arc<Line>>>,
    runs: Mutex<HashMap<u64, Arc<Run>>>,
    /// A run from before a reconnection may still hold its session.
    busy: Mutex<HashSet<String>>,
    freed: Condvar,
}

impl Client {
    /// Makes the agent reachable. Returns once the gateway has let it in.
    pub fn serve(&self, responder: impl Responder) -> Result<Serving, Error> {
        let (line, events) = self.connect(true, responder.steers())?;
        let worker = Arc::new(Worker {
            client: self.clone(),
            responder: Box::new(responder),
            line: Mutex::new(Some(line.clone())),
            runs: Mutex::default(),
            busy: Mutex::default(),
            freed: Condvar::new(),
        });
        let ((gave_up, ended), running) = (mpsc::channel(), worker.clone());
        let serve =
            move || running.serve(line, events).unwrap_or_else(|error| drop(gave_up.send(error)));
        thread::Builder::new().name("handseal-agent".into()).spawn(serve).map_err(Error::Thread)?;
        Ok(Serving { worker, ended: Mutex::new(ended) })
    }
}

impl Serving {
    /// Blocks until the agent is [stopped](Self::stop), or fails when a gateway keeps refusing its key.
    pub fn wait(&self) -> Result<(), Error> {
        lock(&self.ended).recv().map_or(Ok(()), Err)
    }

    /// Disconnects, and cancels the runs in progress.
    pub fn stop(&self) {
        lock(&self.worker.line).take().iter().for_each(|line| line.close());
        self.worker.cancel_all();
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Worker {
    fn serve(self: &Arc<Self>, mut line: Arc<Line>, mut events: Events) -> Result<(), Error> {
        loop {
            for (event, payload) in events {
                self.take(&line, &event, payload.get()).unwrap_or_else(|error| {
                    tracing::warn!("a {event:?} event was not understood: {error}")
                });
            }
            self.cancel_all();
            let Some(next) = self.reconnect()? else { return Ok(()) };
            (line, events) = next;
        }
    }

    /// `None` if the agent was stopped meanwhile.
    fn reconnect(&self) -> Result<Option<(Arc<Line>, Events)>, Error> {
        let (mut pause, mut denials) = (FIRST_PAUSE, 0);
        while lock(&self.line).is_some() {
            if pause == FIRST_PAUSE {
                tracing::warn!("the connection to the gateway ended; reconnecting");
            }
            thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
            match self.client.connect(true, self.responder.steers()) {
                Ok((line, events)) => {
                    return Ok(lock(&self.line)
                        .as_mut()
                        .map(|kept| *kept = line.clone())
                        .map(|()| (line, events)));
                }
                Err(Error::Unreachable(_)) => {}
                Err(_) if denials < DENIALS_BEFORE_GIVING_UP => denials += 1,
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    fn cancel_all(&self) {
        lock(&self.runs).drain().for_each(|(_, run)| run.cancelled.store(true, Ordering::Relaxed));
    }

    fn take(
        self: &Arc<Self>,
        line: &Arc<Line>,
        event: &str,
        payload: &str,
    ) -> Result<(), Box<dyn std::error::Error>> {
        match event {
            "run" | "sibling" => self.start(line, serde_json::from_str(payload)?),
            "steer" => {
                let steered: Assignment = serde_json::from_str(payload)?;
                if let Some(run) = steered.into.and_then(|id| lock(&self.runs).get(&id).cloned()) {
                    lock(&run.steered).0.push(steered);
                }
            }
            "cancel" => {
                let Cancel { id } = serde_json::from_str(payload)?;
                lock(&self.runs)
                    .get(&id)
                    .iter()
                    .for_each(|run| run.cancelled.store(true, Ordering::Relaxed));
            }
            "sign" => {
                let needed: SignatureNeeded = serde_json::from_str(payload)?;
                self.complete(
                    line,
                    "sign.answer",
                    needed.id,
                    self.sign_again(&needed).map_err(|error| error.to_string()),
                    Vec::new(),
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn start(self: &Arc<Self>, line: &Arc<Line>, assignment: Assignment) {
        let client = self
            .client
            .in_session(self.resolve(&assignment.session_key))
            .in_chain(&assignment.chain);
        let (id, run) = (
            assignment.id,
            Arc::new(Run {
                assignment,
                client,
                cancelled: false.into(),
                steered: Mutex::default(),
            }),
        );
        lock(&self.runs).insert(id, run.clone());
        let (worker, own_line) = (self.clone(), line.clone());
        let started = thread::Builder::new().name("handseal-run".into()).spawn(move || {
            let reply = worker.answer(&run);
            lock(&worker.runs).remove(&id);
            worker.complete(
                &own_line,
                "run.finish",
                id,
                reply,
                std::mem::take(&mut lock(&run.steered).1),
            );
        });
        if let Err(error) = started {
            self.complete(line, "run.finish", id, Err(error.to_string()), Vec::new());
        }
    }

    /// Runs the responder, and signs what it says.
    fn answer(&self, run: &Run) -> Result<Option<Request>, String> {
        let waited =
            self.freed.wait_while(lock(&self.busy), |busy| busy.contains(&run.session_key));
        waited.unwrap_or_else(PoisonError::into_inner).insert(run.session_key.clone());
        let began = Instant::now();
        let reply = catch_unwind(AssertUnwindSafe(|| {
            if run.is_cancelled() { Ok(None) } else { self.responder.respond(run) }
        }));
        lock(&self.busy).remove(&run.session_key);
        self.freed.notify_all();

        let reply = reply
            .unwrap_or_else(|_| Err("the agent panicked".into()))
            .map_err(|error| error.to_string());
        let text = match (run.step, reply.map(|reply| reply.filter(|text| !text.is_empty()))) {
            (Step::Spawn, reply) => {
                let outcome = reply.as_ref().map(Option::as_deref).map_err(String::as_str);
                Some(compose::announce(
                    run.label.as_deref(),
                    outcome,
                    began.elapsed(),
                    &self.client.home.config().settings,
                ))
            }
            (_, reply) => reply?,
        };
        let signed = text
            .zip(run.reply_to.as_deref())
            .map(|(text, to)| self.sign(&run.session_key, to, text));
        signed.transpose().map(Option::flatten).map_err(|error| error.to_string())
    }

    /// `None` if the gateway asks for words that are not this agent's own.
    fn sign_again(&self, needed: &SignatureNeeded) -> Result<Option<Request>, Error> {
        let source = &self.client.home.ledger.source;
        match compose::to_sign(
            needed,
            &self.resolve(&needed.from),
            &*source.trust().keyring.clone()?,
            &source.settings(),
        ) {
            Ok(text) => self.sign(&needed.from, &needed.to, text),
            Err(cause) => {
                tracing::warn!("the gateway asked for a signature and got none: {cause}");
                Ok(None)
            }
        }
    }

    /// `None` if `from` is another agent's session.
    fn sign(&self, from: &str, to: &str, text: String) -> Result<Option<Request>, Error> {
        let from = self.resolve(from);
        let agent: Option<&Agent> =
            self.client.agent.as_ref().filter(|agent| agent.id() == from.agent());
        agent.map(|agent| agent.in_session(from).sign_reply(self.resolve(to), text)).transpose()
    }

    fn complete(
        &self,
        line: &Line,
        method: &str,
        id: u64,
        outcome: Result<Option<Request>, String>,
        steered: Vec<u64>,
    ) {
        let (request, error) = outcome.map_or_else(
            |error| (None, Some(handseal_core::text::clip(&error, 500))),
            |request| (request, None),
        );
        let mut completion = Completion { id, request, error, steered };
        let (mut frame, limit) = (
            frame::request("-", method, &completion),
            self.client.home.config().settings.max_frame_bytes(),
        );
        if frame.len() > limit {
            (completion.request, completion.error) =
                (None, Some(format!("the reply is over the limit of {limit} bytes for a frame")));
            frame = frame::request("-", method, &completion);
        }
        line.send(frame);
    }

    fn resolve(&self, key: &str) -> SessionKey {
        self.client.home.config().settings.sessions.resolve(key)
    }
}
