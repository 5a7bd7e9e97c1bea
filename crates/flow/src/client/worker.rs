//! The receiving side of an agent: it checks runs, answers them, and reconnects.

use std::{
    collections::{HashMap, HashSet},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Condvar, Mutex, PoisonError, mpsc},
    thread,
    time::{Duration, Instant},
};

use handseal_core::{AgentId, SessionKey, lock};
use handseal_gateway::{
    Draft, Mode, Reason, Reasons, Request, Step, Unsendable,
    flow::protocol::{
        compose, encode,
        frame::{Assignment, Cause, Completion, RunId, SignatureNeeded, Signed, with_signed},
        receive::{ReplyTo, Taken},
    },
};

use super::{
    Client,
    connection::{ClientConnection, Events},
    run::{Control, Responder, Run},
};
use crate::{Backoff, Error, Polling};

/// A gateway may turn a key away for a moment, while it waits for a new registry.
const DENIALS_BEFORE_GIVING_UP: u32 = 7;

/// A signed reply, none, or an error for whoever waits.
type Outcome = Result<Option<Request>, String>;

/// An agent that is taking runs, and reconnects by itself. Dropping this disconnects it.
#[must_use = "the agent is disconnected when this is dropped"]
pub struct Serving {
    worker: Arc<Worker>,
    ended: Mutex<mpsc::Receiver<Error>>,
    /// Keeps a joined home's keys from expiring while the agent is idle.
    polling: Option<Polling>,
}

struct Worker {
    client: Client,
    responder: Box<dyn Responder>,
    /// `None` once stopped. After a rotation there are two, until the old one's runs have ended.
    channels: Mutex<Option<Vec<Arc<Channel>>>>,
    /// A run from before a reconnection may still hold its session.
    busy: Mutex<HashSet<String>>,
    freed: Condvar,
}

/// A connection, and the runs that came over it.
struct Channel {
    connection: Arc<ClientConnection>,
    runs: Mutex<HashMap<u64, Arc<Control>>>,
}

impl Client {
    /// Makes the agent reachable. Returns once the gateway has let it in.
    pub fn serve(&self, responder: impl Responder) -> Result<Serving, Error> {
        let worker = Arc::new(Worker {
            client: self.clone(),
            responder: Box::new(responder),
            channels: Mutex::new(Some(Vec::new())),
            busy: Mutex::default(),
            freed: Condvar::new(),
        });
        let (first, (gave_up, ended), running) =
            (worker.connect()?, mpsc::channel(), worker.clone());
        let poll = |home| Polling::start(home, self.transport.clone());
        let polling =
            self.trust.follower.clone().filter(|_| self.trust.follows).map(poll).transpose()?;
        let serve = move || running.serve(first).unwrap_or_else(|error| drop(gave_up.send(error)));
        spawn("handseal-agent", serve)?;
        Ok(Serving { worker, ended: Mutex::new(ended), polling })
    }
}

impl Serving {
    /// Blocks until the agent is [stopped](Self::stop), or fails when a gateway keeps refusing its key.
    pub fn wait(&self) -> Result<(), Error> {
        lock(&self.ended).recv().map_or(Ok(()), Err)
    }

    /// Disconnects, and cancels the runs in progress.
    pub fn stop(&self) {
        self.polling.iter().for_each(|polling| polling.stop(Duration::ZERO));
        let channels = lock(&self.worker.channels).take();
        channels.iter().flatten().for_each(|channel| channel.end());
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Channel {
    fn end(&self) {
        self.connection.close();
        lock(&self.runs).drain().for_each(|(_, run)| run.cancel());
    }
}

impl Worker {
    fn serve(self: &Arc<Self>, mut next: Option<(Arc<Channel>, Events)>) -> Result<(), Error> {
        while let Some((channel, events)) = next {
            let is_retired = self.listen(&channel, &events);
            if is_retired {
                let worker = self.clone();
                spawn("handseal-agent", move || while worker.listen(&channel, &events) {})?;
            }
            next = self.reconnect(is_retired)?;
        }
        Ok(())
    }

    /// Takes events until the connection ends. Returns true if its key is replaced before that.
    fn listen(self: &Arc<Self>, channel: &Arc<Channel>, events: &Events) -> bool {
        for (event, payload) in events {
            if event == "retired" {
                return true;
            }
            self.take(channel, &event, payload.get()).unwrap_or_else(|error| {
                tracing::warn!("a {event:?} event was not understood: {error}")
            });
        }
        channel.end();
        lock(&self.channels)
            .iter_mut()
            .for_each(|all| all.retain(|other| !Arc::ptr_eq(other, channel)));
        false
    }

    /// `None` if the agent was stopped meanwhile.
    fn connect(&self) -> Result<Option<(Arc<Channel>, Events)>, Error> {
        let (connection, events) = self.client.connect(true, self.responder.steers())?;
        let channel = Arc::new(Channel { connection, runs: Mutex::default() });
        Ok(lock(&self.channels).as_mut().map(|all| {
            all.push(channel.clone());
            (channel, events)
        }))
    }

    fn reconnect(&self, is_retired: bool) -> Result<Option<(Arc<Channel>, Events)>, Error> {
        let (mut backoff, mut denials) = (Backoff::default(), 0);
        if !is_retired && lock(&self.channels).is_some() {
            tracing::warn!("the connection to the gateway ended; reconnecting");
        }
        while lock(&self.channels).is_some() {
            thread::sleep(backoff.pause());
            match self.connect() {
                Err(Error::Unreachable(_)) => {}
                // A signer may come back, as a gateway may, and our bundle may reach it.
                Err(error @ (Error::Signer(_) | Error::Expired(_))) => {
                    tracing::warn!("not connected, and trying again: {error}")
                }
                Err(error) if denials < DENIALS_BEFORE_GIVING_UP => {
                    if denials == 0 {
                        tracing::warn!("not connected, and trying again: {error}");
                    }
                    denials += 1;
                }
                connected => return connected,
            }
        }
        Ok(None)
    }

    fn take(
        self: &Arc<Self>,
        channel: &Arc<Channel>,
        event: &str,
        payload: &str,
    ) -> Result<(), Box<dyn std::error::Error>> {
        match event {
            "run" | "sibling" => self.start(channel, with_signed(payload)?),
            "steer" => {
                let steered: (Assignment, _) = with_signed(payload)?;
                if let Some(run) =
                    steered.0.into.and_then(|id| lock(&channel.runs).get(&id).cloned())
                {
                    lock(&run.steered).push(steered);
                }
            }
            "cancel" => {
                let RunId { id } = serde_json::from_str(payload)?;
                for (own, run) in &*lock(&channel.runs) {
                    if *own == id {
                        run.cancel();
                    }
                    lock(&run.steered).retain(|(steered, _)| steered.id != id);
                }
            }
            "sign" if channel.connection.partner.is_none() => {
                let needed: SignatureNeeded = serde_json::from_str(payload)?;
                let signed = self.sign_again(&needed).map_err(|error| error.to_string());
                self.complete(channel, "sign.answer", completion(needed.id, signed));
            }
            // So that the home has them now, and not only when the next message comes.
            "keys" => drop(self.client.trust.keys()),
            "partner" => channel.connection.keep_partners(&self.client.trust),
            "access" => self.client.trust.keep_access(),
            _ => {}
        }
        Ok(())
    }

    fn start(self: &Arc<Self>, channel: &Arc<Channel>, (given, signed): (Assignment, Signed)) {
        let (id, control) = (given.id, Arc::new(Control::default()));
        lock(&channel.runs).insert(id, control.clone());
        let (worker, own) = (self.clone(), channel.clone());
        let started = spawn("handseal-run", move || {
            let done = match worker.run(&own, &control, given, signed) {
                Ok(outcome) => {
                    Completion { steered: lock(&control.taken).clone(), ..completion(id, outcome) }
                }
                Err(reasons) => {
                    let error =
                        format!("a message from the gateway was refused: {}", Reasons(&reasons));
                    // An honest gateway offers a run again after a reconnection.
                    match reasons[..] {
                        [Reason::Replay(_)] => tracing::warn!(
                            "a run was offered again, and is not started twice (replay)"
                        ),
                        _ => tracing::warn!("{error}"),
                    }
                    Completion { refused: Cause::all(&reasons), ..completion(id, Err(error)) }
                }
            };
            lock(&own.runs).remove(&id);
            worker.complete(&own, "run.finish", done);
        });
        if let Err(error) = started {
            self.complete(channel, "run.finish", completion(id, Err(error.to_string())));
        }
    }

    /// Checks a run, and does it when its session is free.
    fn run(
        &self,
        channel: &Channel,
        control: &Arc<Control>,
        given: Assignment,
        signed: Signed,
    ) -> Result<Outcome, Vec<Reason>> {
        let (trust, Some(own)) = (&self.client.trust, &self.client.session) else {
            return Ok(Ok(None));
        };
        let settings = trust.credentials.settings();
        self.check_source(&channel.connection, &signed)?;
        let check = |given, signed: Signed| {
            channel.connection.meet(trust, signed.request.as_ref());
            self.check(own.agent(), control, given, signed)
        };
        let key = signed
            .request
            .as_ref()
            .map_or_else(|| given.session_key.clone(), |it| it.session(&settings.sessions).into());
        // The run that holds the session may be this very one, from before a reconnection.
        if lock(&self.busy).contains(&key) {
            let taken = check(given.clone(), signed.clone())?;
            trust
                .record()
                .iter()
                .try_for_each(|record| record.is_new(&taken.once))
                .map_err(|it| [it])?;
        }
        let _turn = self.wait_for(key);
        // Only now, so that a key which was revoked during the wait is known to be.
        let Taken { mut assignment, session, reply_to, once, handoff } = check(given, signed)?;
        if control.is_cancelled() {
            return Ok(Ok(None));
        }
        let (mut backoff, mut has_warned) = (Backoff::default(), false);
        loop {
            match trust.take(once.clone()) {
                // To refuse would drop this message, and then each that waits behind it.
                Err(Reason::Unavailable(cause)) if !control.is_cancelled() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("a run waits until it can be recorded: {cause}");
                    }
                    thread::sleep(backoff.pause());
                }
                taken => break taken.map_err(|reason| [reason])?,
            }
        }
        channel.connection.send(encode::request("-", "run.start", &RunId { id: assignment.id }));

        let client = Client { session: Some(session.clone()), ..self.client.clone() };
        let is_wanted = || !control.is_cancelled();
        let handoff =
            handoff.map(|given| client.acknowledge(&channel.connection, &given, &is_wanted));
        let handoff = match handoff.transpose() {
            Ok(handoff) => handoff,
            Err(error) => return Ok(Err(format!("the handoff was not taken on: {error}"))),
        };
        let id = handoff.as_ref().map(|it| it.id().clone());
        assignment.handoff = id.as_ref().map(ToString::to_string);
        let run = Run {
            client: client.in_chain(&assignment.chain).under(id),
            assignment,
            control: control.clone(),
        };
        let outcome = self.answer(&run).and_then(|text| match text.zip(reply_to) {
            // No result is signed as done that will not reach the sender.
            _ if handoff.is_some() && control.is_cancelled() => Err("the run was cancelled".into()),
            Some((text, to)) => {
                handoff.iter().try_for_each(|_| self.check_text(&session, &to, &text))?;
                self.sign(session, to, text).map(Some).map_err(|it| it.to_string())
            }
            None => Ok(None),
        });
        let Some(handoff) = handoff else { return Ok(outcome) };
        let result = outcome.as_ref().map(|reply| reply.as_ref().map(Request::text_hash));
        // The reply goes in any case, and its sender finds out that the handoff has no result.
        if let Err(error) = run.client.finish(&handoff, result.map_err(String::as_str), &is_wanted)
        {
            tracing::warn!("handoff {} has no result: {error}", handoff.id());
        }
        Ok(outcome)
    }

    /// A partner's gateway passes on only what its own agents have signed.
    fn check_source(&self, gateway: &ClientConnection, signed: &Signed) -> Result<(), Vec<Reason>> {
        let (trust, envelope) =
            (&self.client.trust, signed.request.as_ref().and_then(|it| it.envelope().ok()));
        let is_operators = || {
            signed
                .request
                .as_ref()
                .and_then(Request::operator_envelope)
                .is_some_and(|it| it.verify_as_owners(&trust.keys().owners).is_ok())
        };
        let cause = match (&gateway.partner, envelope) {
            (Some(partner), it)
                if it.and_then(|it| it.claims().sender.org()) != Some(partner.as_str()) =>
            {
                "it comes from a partner's gateway, and none of that partner's agents signed it"
            }
            (None, None)
                if trust.credentials.settings().mode == Mode::Enforce
                    && !gateway.is_own(trust)
                    && !is_operators() =>
            {
                "nobody signed it, and the gateway has no log key that our owner has endorsed"
            }
            _ => return Ok(()),
        };
        Err(vec![Reason::Misplaced(cause)])
    }

    /// While a joined home's keys have expired, the run waits: to refuse it would drop it.
    fn check(
        &self,
        agent: &AgentId,
        control: &Control,
        given: Assignment,
        signed: Signed,
    ) -> Result<Taken, Vec<Reason>> {
        let trust = &self.client.trust;
        if trust.follower.is_none() {
            return trust.check(|it| it.run(agent, given, signed));
        }
        let (mut backoff, mut has_warned) = (Backoff::default(), false);
        loop {
            let checked = trust.check(|it| it.run(agent, given.clone(), signed.clone()));
            let mut reasons = checked.as_ref().err().into_iter().flatten();
            match reasons.find(|reason| reason.code() == "keys-expired") {
                Some(expiry) if !control.is_cancelled() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("a run waits: keys-expired: {expiry}");
                    }
                    thread::sleep(backoff.pause());
                }
                _ => return checked,
            }
        }
    }

    fn wait_for(&self, session: String) -> Turn<'_> {
        let waited = self.freed.wait_while(lock(&self.busy), |busy| busy.contains(&session));
        waited.unwrap_or_else(PoisonError::into_inner).insert(session.clone());
        Turn(self, session)
    }

    /// What the responder says, in the words that are to be signed.
    fn answer(&self, run: &Run) -> Result<Option<String>, String> {
        let began = Instant::now();
        let reply = catch_unwind(AssertUnwindSafe(|| self.responder.respond(run)))
            .unwrap_or_else(|_| Err("the agent panicked".into()))
            .map(|reply| reply.filter(|text| !text.is_empty()))
            .map_err(|error| error.to_string());
        if run.step != Step::Spawn {
            return reply;
        }
        let (outcome, settings) =
            (reply.as_ref().map(Option::as_deref), self.client.trust.credentials.settings());
        Ok(Some(compose::announce(
            run.label.as_deref(),
            outcome.map_err(String::as_str),
            began.elapsed(),
            &settings,
        )))
    }

    /// `None` if the gateway asks for words or a recipient that are not this agent's own choice.
    fn sign_again(&self, needed: &SignatureNeeded) -> Result<Option<Request>, Error> {
        let (trust, settings) = (&self.client.trust, self.client.trust.credentials.settings());
        let (from, session) =
            (settings.sessions.resolve(&needed.from)?, settings.sessions.resolve(&needed.to)?);
        let is_own = self.client.session.as_ref().is_some_and(|own| own.agent() == from.agent());
        let keys = trust.keys().keyring.clone().unwrap_or_default();
        match compose::to_sign(needed, &from, &keys, &settings) {
            Ok((text, binding)) if is_own => {
                self.sign(from, ReplyTo { session, binding }, text).map(Some)
            }
            refused => {
                let cause = refused.err().unwrap_or("that is another agent's session");
                tracing::warn!("the gateway asked for a signature and got none: {cause}");
                Ok(None)
            }
        }
    }

    /// Fails if the gateway would reject this reply for its text.
    fn check_text(&self, from: &SessionKey, to: &ReplyTo, text: &str) -> Result<(), String> {
        let settings = self.client.trust.credentials.settings();
        match Draft::new(to.session.clone(), text).review_response(from.clone(), &settings) {
            Err(Unsendable::Rejected(mut reasons)) => {
                reasons.retain(|it| !matches!(it, Reason::NotAllowed(_)));
                let codes = Vec::from_iter(reasons.iter().map(Reason::code)).join(", ");
                codes
                    .is_empty()
                    .then_some(())
                    .ok_or(format!("its reply breaks the text rules: {codes}"))
            }
            _ => Ok(()),
        }
    }

    fn sign(&self, from: SessionKey, to: ReplyTo, text: String) -> Result<Request, Error> {
        let credentials = &*self.client.trust.credentials;
        let reply = Draft::new(to.session, text).into_reply(from, &credentials.settings());
        match to.binding {
            binding @ Some(_) => credentials.seal(reply, binding),
            None => Ok(reply.unsigned()),
        }
    }

    fn complete(&self, channel: &Channel, method: &str, mut completion: Completion<Request>) {
        let limit = self.client.trust.credentials.settings().max_frame_bytes();
        let mut frame = encode::request("-", method, &completion);
        if frame.len() > limit {
            (completion.request, completion.error) =
                (None, Some(format!("the reply is over the limit of {limit} bytes for a frame")));
            frame = encode::request("-", method, &completion);
        }
        channel.connection.send(frame);
    }
}

/// A session that is busy until this is dropped.
struct Turn<'a>(&'a Worker, String);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.0.busy).remove(&self.1);
        self.0.freed.notify_all();
    }
}

fn completion(id: u64, outcome: Outcome) -> Completion<Request> {
    let error = outcome.as_ref().err().map(|error| handseal_core::text::clip(error, 500));
    Completion {
        id,
        request: outcome.ok().flatten(),
        error,
        refused: Vec::new(),
        steered: Vec::new(),
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    // Its warnings go where the caller's do.
    let dispatch = tracing::dispatcher::get_default(Clone::clone);
    let work = move || tracing::dispatcher::with_default(&dispatch, work);
    thread::Builder::new().name(name.into()).spawn(work).map(drop).map_err(Error::Thread)
}
