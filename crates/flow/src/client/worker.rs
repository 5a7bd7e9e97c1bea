//! The receiving side of an agent: it takes runs, answers them, and reconnects.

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
    time::Instant,
};

use handseal_core::{SessionKey, lock};
use handseal_gateway::{
    Draft, Request, Step,
    flow::protocol::{
        compose, encode,
        frame::{Assignment, Cancel, Completion, SignatureNeeded},
    },
};

use super::{
    Client,
    connection::{ClientConnection, Events},
};
use crate::{Backoff, Error};

/// A gateway may turn a key away for a moment, while it waits for a new registry.
const DENIALS_BEFORE_GIVING_UP: u32 = 7;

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

    /// Whether the reply is no longer wanted: the task ran out of time, the sender's key was
    /// revoked, or the connection ended.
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
    connection: Mutex<Option<Arc<ClientConnection>>>,
    runs: Mutex<HashMap<u64, Arc<Run>>>,
    /// A run from before a reconnection may still hold its session.
    busy: Mutex<HashSet<String>>,
    freed: Condvar,
}

impl Client {
    /// Makes the agent reachable. Returns once the gateway has let it in.
    pub fn serve(&self, responder: impl Responder) -> Result<Serving, Error> {
        let (connection, events) = self.connect(true, responder.steers())?;
        let worker = Arc::new(Worker {
            client: self.clone(),
            responder: Box::new(responder),
            connection: Mutex::new(Some(connection.clone())),
            runs: Mutex::default(),
            busy: Mutex::default(),
            freed: Condvar::new(),
        });
        let ((gave_up, ended), running) = (mpsc::channel(), worker.clone());
        let serve = move || {
            running.serve(connection, events).unwrap_or_else(|error| drop(gave_up.send(error)))
        };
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
        if let Some(connection) = lock(&self.worker.connection).take() {
            connection.close();
        }
        self.worker.cancel_all();
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Worker {
    fn serve(
        self: &Arc<Self>,
        mut connection: Arc<ClientConnection>,
        mut events: Events,
    ) -> Result<(), Error> {
        loop {
            for (event, payload) in events {
                self.take(&connection, &event, payload.get()).unwrap_or_else(|error| {
                    tracing::warn!("a {event:?} event was not understood: {error}")
                });
            }
            self.cancel_all();
            let Some(next) = self.reconnect()? else { return Ok(()) };
            (connection, events) = next;
        }
    }

    /// `None` if the agent was stopped meanwhile.
    fn reconnect(&self) -> Result<Option<(Arc<ClientConnection>, Events)>, Error> {
        let (mut backoff, mut denials) = (Backoff::default(), 0);
        if lock(&self.connection).is_some() {
            tracing::warn!("the connection to the gateway ended; reconnecting");
        }
        while lock(&self.connection).is_some() {
            thread::sleep(backoff.pause());
            match self.client.connect(true, self.responder.steers()) {
                Ok((connection, events)) => {
                    let Some(kept) = &mut *lock(&self.connection) else { break };
                    *kept = connection.clone();
                    return Ok(Some((connection, events)));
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
        connection: &Arc<ClientConnection>,
        event: &str,
        payload: &str,
    ) -> Result<(), Box<dyn std::error::Error>> {
        match event {
            "run" | "sibling" => self.start(connection, serde_json::from_str(payload)?),
            "steer" => {
                let steered: Assignment = serde_json::from_str(payload)?;
                if let Some(run) = steered.into.and_then(|id| lock(&self.runs).get(&id).cloned()) {
                    lock(&run.steered).0.push(steered);
                }
            }
            "cancel" => {
                let Cancel { id } = serde_json::from_str(payload)?;
                for run in lock(&self.runs).values() {
                    run.cancelled.fetch_or(run.id == id, Ordering::Relaxed);
                    lock(&run.steered).0.retain(|steered| steered.id != id);
                }
            }
            "sign" => {
                let needed: SignatureNeeded = serde_json::from_str(payload)?;
                self.complete(
                    connection,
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

    fn start(self: &Arc<Self>, connection: &Arc<ClientConnection>, assignment: Assignment) {
        let (mut client, session) = (
            self.client.clone().in_chain(&assignment.chain),
            self.resolve(&assignment.session_key),
        );
        if let Ok(session) = session
            && client.owns(&session)
        {
            client.session = Some(session);
        }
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
        let (worker, own) = (self.clone(), connection.clone());
        let started = thread::Builder::new().name("handseal-run".into()).spawn(move || {
            let reply = worker.answer(&run);
            lock(&worker.runs).remove(&id);
            worker.complete(
                &own,
                "run.finish",
                id,
                reply,
                std::mem::take(&mut lock(&run.steered).1),
            );
        });
        if let Err(error) = started {
            self.complete(connection, "run.finish", id, Err(error.to_string()), Vec::new());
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
                    &self.client.credentials.settings(),
                ))
            }
            (_, reply) => reply?,
        };
        let (Some(text), Some(to)) = (text, &run.reply_to) else { return Ok(None) };
        self.sign(&run.session_key, to, text).map_err(|error| error.to_string())
    }

    /// `None` if the gateway asks for words that are not this agent's own.
    fn sign_again(&self, needed: &SignatureNeeded) -> Result<Option<Request>, Error> {
        let (own, from) = (&self.client.credentials, self.resolve(&needed.from)?);
        match compose::to_sign(needed, &from, &*own.keyring()?, &own.settings()) {
            Ok(text) => self.sign(&needed.from, &needed.to, text),
            Err(cause) => {
                tracing::warn!("the gateway asked for a signature and got none: {cause}");
                Ok(None)
            }
        }
    }

    /// `None` if `from` is another agent's session.
    fn sign(&self, from: &str, to: &str, text: String) -> Result<Option<Request>, Error> {
        let (from, settings) = (self.resolve(from)?, self.client.credentials.settings());
        if !self.client.owns(&from) {
            return Ok(None);
        }
        let reply = Draft::new(self.resolve(to)?, text).into_reply(from, &settings);
        self.client.credentials.seal(reply, settings.mode).map(Some)
    }

    fn complete(
        &self,
        connection: &ClientConnection,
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
            encode::request("-", method, &completion),
            self.client.credentials.settings().max_frame_bytes(),
        );
        if frame.len() > limit {
            (completion.request, completion.error) =
                (None, Some(format!("the reply is over the limit of {limit} bytes for a frame")));
            frame = encode::request("-", method, &completion);
        }
        connection.send(frame);
    }

    fn resolve(&self, key: &str) -> Result<SessionKey, Error> {
        Ok(self.client.credentials.settings().sessions.resolve(key)?)
    }
}
