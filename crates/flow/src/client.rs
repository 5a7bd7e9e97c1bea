//! The sending side of an agent or of the operator.

mod connection;
mod handoff;
mod log;
pub(crate) mod record;
pub(crate) mod run;
pub(crate) mod sync;
mod trust;
pub(crate) mod worker;

use std::{
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use connection::{ClientConnection, Events};
use handseal_core::{AgentId, SessionKey, lock};
use handseal_gateway::{
    Attachment, Draft, Mode, Reason, Reasons, Refusal, Request, Unsendable,
    flow::protocol::{
        compose, encode,
        frame::{Answer, Cause, Routing, Signed, Status, Withheld, with_signed},
        handshake::Role,
        receive::Asked,
    },
};
use handseal_handoff::{HandoffId, Record};
use handseal_identity::{Binding, Link, random, sha256};
use trust::Trust;

use crate::{AgentCredentials, Backoff, Credentials, Error, Transport};

/// How long a send keeps trying to reach a gateway that it has lost.
const RECONNECT_TIME: Duration = Duration::from_secs(5);
/// The least that a repeated send waits for its reply.
const MIN_WAIT: Duration = Duration::from_millis(100);
/// How long past its own time-out a gateway may stay silent.
const SILENCE: Duration = Duration::from_secs(30);
const MAX_WAIT: Duration = Duration::from_secs(86_400);

/// An agent's, or the operator's, way to a gateway. It signs here, so keys stay here, and it
/// checks here all that the gateway passes on.
///
/// It connects on first use and again when it must. Clones share one connection, and calls block.
#[derive(Clone)]
pub struct Client {
    trust: Arc<Trust>,
    /// `None` is the operator.
    session: Option<SessionKey>,
    transport: Arc<dyn Transport>,
    connection: Arc<Mutex<Option<Arc<ClientConnection>>>>,
    chain: Option<String>,
    /// The handoff that those it opens are a part of.
    parent: Option<HandoffId>,
}

/// A message to send. Write `..Message::new(to, text)` when you build one.
#[derive(Clone, Debug)]
pub struct Message {
    /// An agent's name, or a session key.
    pub to: String,
    /// The text.
    pub text: String,
    /// A context, signed with the text. Peer chat has none.
    pub context: Option<String>,
    /// `Some` makes it peer chat, with these attachments. No reply comes.
    pub sibling: Option<Vec<Attachment>>,
    /// How long to wait for the reply: two minutes by default, zero for not at all.
    pub timeout: Duration,
    /// Sending again with the same key fetches the first answer, and starts no second run.
    pub idempotency_key: Option<String>,
    /// Asks for one run and its reply, with no further turn and no announce.
    pub once: bool,
    /// The same, and makes the text the task of a handoff, whose result is the reply. The two
    /// agents' clients sign each step, and the gateway logs them.
    pub handoff: bool,
}

impl Message {
    /// A message that waits for its reply.
    pub fn new(to: impl Into<String>, text: impl Into<String>) -> Self {
        let timeout = Duration::from_secs(120);
        Self {
            to: to.into(),
            text: text.into(),
            context: None,
            sibling: None,
            timeout,
            idempotency_key: None,
            once: false,
            handoff: false,
        }
    }
}

/// A task for a sub-agent. Write `..Task::new(agent, text)` when you build one.
#[derive(Clone, Debug)]
pub struct Task {
    /// The agent of which to start a session, or the key of a session that was spawned earlier.
    pub agent: String,
    /// What to do.
    pub text: String,
    /// A name by which the announce refers to it.
    pub label: Option<String>,
    /// How long it may take.
    pub timeout: Option<Duration>,
    /// See [`Message::idempotency_key`].
    pub idempotency_key: Option<String>,
}

impl Task {
    /// A task with no label and no time limit.
    pub fn new(agent: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            agent: agent.into(),
            text: text.into(),
            label: None,
            timeout: None,
            idempotency_key: None,
        }
    }
}

impl Client {
    /// A client that speaks as `agent`.
    pub fn new(
        agent: impl AgentCredentials + 'static,
        transport: impl Transport + 'static,
    ) -> Self {
        Self::speaking_in(Some(agent.session().clone()), Box::new(agent), Arc::new(transport))
    }

    /// A client that proves an owner's key, such as a home's. It signs with that, and its messages are not wrapped.
    pub fn operator(
        owner: impl Credentials + 'static,
        transport: impl Transport + 'static,
    ) -> Self {
        Self::speaking_in(None, Box::new(owner), Arc::new(transport))
    }

    fn speaking_in(
        session: Option<SessionKey>,
        credentials: Box<dyn Credentials>,
        transport: Arc<dyn Transport>,
    ) -> Self {
        let agent = session.as_ref().map(|it| it.agent().clone());
        let trust = Trust::new(credentials, agent, &*transport).into();
        Self { trust, session, transport, connection: Arc::default(), chain: None, parent: None }
    }

    /// Makes each message continue the [`chain`](crate::Assignment::chain) of a run. A [`Run`](crate::Run)'s
    /// own client does so already.
    pub fn in_chain(self, chain: impl Into<String>) -> Self {
        Self { chain: Some(chain.into()), ..self }
    }

    /// Makes each handoff that it opens by a message a part of this one. A [`Run`](crate::Run)'s own
    /// client does so already.
    pub fn under(self, parent: Option<HandoffId>) -> Self {
        Self { parent, ..self }
    }

    /// Sends a message and waits for the first reply.
    ///
    /// A refusal, here or at the gateway, is an [`Answer`]. An error means that nothing was sent.
    pub fn send(&self, to: &str, text: impl Into<String>) -> Result<Answer, Error> {
        self.send_with(Message::new(to, text))
    }

    /// [`send`](Self::send) with options.
    pub fn send_with(&self, message: Message) -> Result<Answer, Error> {
        self.catch_up();
        let to = self.session_named(&message.to)?;
        let can_hand_over = self.session.is_some()
            && message.sibling.is_none()
            && self.trust.credentials.settings().mode != Mode::Off;
        if message.handoff && !can_hand_over {
            return Err(Error::Usage(
                "a handoff's task is an agent's signed message: not the operator's, not peer chat, and not in mode off",
            ));
        }
        let once = (message.once || message.handoff) && message.sibling.is_none();
        let worker = message.handoff.then(|| to.agent().clone());
        let (draft, wait) = match message.sibling {
            Some(attachments) => {
                (Draft::sibling(to.agent().clone(), &message.text, attachments), Duration::ZERO)
            }
            None => (
                Draft::with_context(to, message.text, message.context),
                message.timeout.min(MAX_WAIT),
            ),
        };
        self.submit(
            &draft,
            Routing { once, ..self.routing(message.idempotency_key)? },
            wait,
            worker.as_ref(),
        )
    }

    /// Starts a sub-agent. Its result is announced to this client's session.
    pub fn spawn(&self, task: Task) -> Result<Answer, Error> {
        self.catch_up();
        let routing = Routing {
            lane: Some("subagent".into()),
            label: task.label,
            run_timeout_seconds: task.timeout.map(|limit| limit.as_secs_f64()),
            ..self.routing(task.idempotency_key)?
        };
        let named = self.session_named(&task.agent)?;
        // From the key, so that a retry names the same session.
        let seed =
            sha256(format!("{:?} {}", routing.from_session, routing.idempotency_key).as_bytes());
        let fresh = || {
            self.session_named(&format!(
                "agent:{}:subagent:{}",
                named.agent(),
                uuid(std::array::from_fn(|at| seed.0[at]))
            ))
        };
        let child = if named.is_subagent() { named.clone() } else { fresh()? };
        self.submit(&Draft::new(child, task.text), routing, Duration::ZERO, None)
    }

    /// For the operator: agents' answers to announces, each as a verdict in JSON, until the
    /// connection ends.
    pub fn announcements(&self) -> Result<impl Iterator<Item = String> + use<>, Error> {
        let (connection, events) = self.connect(self.session.is_none(), false)?;
        let trust = self.trust.clone();
        Ok(events.into_iter().filter_map(move |(event, payload)| {
            let _kept_open = &connection;
            let signed = serde_json::from_str::<Signed>(payload.get()).ok();
            let request = signed.filter(|_| event == "announcement")?.request?;
            let verdict =
                trust.check(|own| own.announcement(request, |once| trust.take(vec![once])));
            let refused = |reasons: &Vec<_>| {
                tracing::warn!("an announcement was refused: {}", Reasons(reasons))
            };
            serde_json::to_string(&verdict.inspect_err(refused).ok()?).ok()
        }))
    }

    /// Connects now and not at the first call, to find out whether the gateway lets this client in.
    pub fn connect_now(&self) -> Result<(), Error> {
        self.catch_up();
        self.connection().map(drop)
    }

    /// In a joined home, connects, and takes in the gateway's keys and rules. Each send does so first.
    pub fn catch_up(&self) {
        let Some(home) = self.trust.follower.as_ref().filter(|_| self.trust.follows) else {
            return;
        };
        let is_connected = lock(&self.connection).as_ref().is_some_and(|it| it.is_open());
        if !is_connected || home.is_due() {
            // If this fails, so will the send, which knows when to try again.
            let has_synced = self.trust.sync(&*self.transport).is_some();
            if has_synced {
                let _ = self.connection();
            }
        }
        self.trust.keep_access();
    }

    fn session_named(&self, name: &str) -> Result<SessionKey, Error> {
        let sessions = &self.trust.credentials.settings().sessions;
        Ok(sessions.typed_in(name, self.trust.credentials.keys().org())?)
    }

    fn connect(
        &self,
        receive: bool,
        steer: bool,
    ) -> Result<(Arc<ClientConnection>, Events), Error> {
        let agent_id = self.session.as_ref().map(|session| session.agent().clone());
        let role = Role { agent_id, receive, steer };
        let open = || ClientConnection::open(&*self.transport, &role, &self.trust);
        match open() {
            Err(error @ Error::Unreachable(_)) => Err(error),
            // A joined home may have missed that its new key was approved.
            Err(_) if self.trust.sync(&*self.transport).is_some() => open(),
            opened => opened,
        }
    }

    fn connection(&self) -> Result<Arc<ClientConnection>, Error> {
        let mut kept = lock(&self.connection);
        match kept.as_ref().filter(|connection| connection.is_open()) {
            Some(connection) => Ok(connection.clone()),
            None => Ok(kept.insert(self.connect(false, false)?.0).clone()),
        }
    }

    fn routing(&self, key: Option<String>) -> Result<Routing, Error> {
        let idempotency_key = key.map_or_else(|| random().map(uuid), Ok)?;
        let from_session = self.session.as_ref().map(SessionKey::to_string);
        Ok(Routing {
            idempotency_key,
            from_session,
            chain: self.chain.clone(),
            ..Routing::default()
        })
    }

    /// Sends until there is an answer. The idempotency key makes each further attempt harmless.
    /// With a `worker`, the message is the task of a handoff to that agent.
    fn submit(
        &self,
        draft: &Draft,
        mut routing: Routing,
        wait: Duration,
        worker: Option<&AgentId>,
    ) -> Result<Answer, Error> {
        let (began, run_id, mut lost) =
            (Instant::now(), routing.idempotency_key.clone(), None::<Instant>);
        let answer = |status, reasons| Ok(Answer::new(status, &run_id, reasons));
        let (mut backoff, mut opened) = (Backoff::default(), None::<Record>);
        loop {
            let request = match self.sign(draft.clone(), &routing, worker.is_some()) {
                Err(Error::Unsendable(Unsendable::Rejected(reasons))) if lost.is_none() => {
                    self.report_refusal(draft, &reasons);
                    return answer(Status::Rejected, Cause::all(&reasons));
                }
                signed => signed?,
            };
            let link = request.envelope().ok().and_then(|it| it.binding()?.opening());
            if let (Some(worker), Some(link), None) = (worker, link, &opened) {
                let signed =
                    opened.insert(self.request_for(link, worker.clone(), request.text_hash())?);
                routing.handoff_request = Some(signed.token());
            }
            let left = if lost.is_none() {
                wait
            } else {
                wait.saturating_sub(began.elapsed()).max(wait.min(MIN_WAIT))
            };
            routing.timeout_seconds = Some(left.as_secs_f64());
            let cause = match self.connection() {
                Ok(connection) => {
                    match self.attempt(&connection, &request, &routing, left, opened.as_ref()) {
                        // A gateway without its state cannot say what became of the earlier attempt.
                        Ok(unsure) if lost.is_some() && is_outage(&unsure) => {
                            return answer(Status::Error, unsure.reasons);
                        }
                        Ok(answer) => return Ok(answer),
                        Err(was_accepted) => {
                            connection.close();
                            if was_accepted {
                                lost = None;
                            }
                            "the connection ended".to_owned()
                        }
                    }
                }
                // A gateway drops its connections when it takes over from another.
                Err(Error::Unreachable(error))
                    if error.kind() == std::io::ErrorKind::ConnectionAborted =>
                {
                    error.to_string()
                }
                Err(error) if lost.is_none() => return Err(error),
                Err(error) => error.to_string(),
            };
            if lost.get_or_insert_with(Instant::now).elapsed() > RECONNECT_TIME {
                let unknown = format_args!(
                    "{cause}; the message may have arrived, so send again with the same idempotency key"
                );
                return answer(Status::Error, vec![Cause::new("disconnected", unknown)]);
            }
            thread::sleep(backoff.pause());
        }
    }

    /// Has the gateway log that `draft` was not sent. The refusal stands even if it cannot.
    fn report_refusal(&self, draft: &Draft, reasons: &[Reason]) {
        let to = draft.recipient(&self.trust.credentials.settings());
        let unsent = Withheld { to, codes: reasons.iter().map(|it| it.code().into()).collect() };
        let report = |connection: Arc<ClientConnection>| {
            connection.call(|id| encode::request(id, "refusal", &unsent)).next(RECONNECT_TIME).ok()
        };
        let connection = self.connection().ok();
        if connection.as_ref().is_some_and(|it| it.partner.is_some()) {
            // It is no business of a partner's.
            return;
        }
        if !matches!(connection.and_then(report), Some(Ok(_))) {
            tracing::warn!("the gateway could not be told of a refusal, so its log lacks it");
        }
    }

    /// The nonce names the idempotency key, so the recipient knows a retry for what it is.
    fn sign(&self, draft: Draft, routing: &Routing, is_handoff: bool) -> Result<Request, Error> {
        let (credentials, settings) = (&*self.trust.credentials, self.trust.credentials.settings());
        let reviewed = match &self.session {
            // The gateway that would see to this may be the partner's.
            Some(from)
                if draft.is_for_partner(&settings)
                    && settings.flows.confines(from, &settings.sessions) =>
            {
                return Err(Unsendable::Rejected(vec![Reason::Flow(Refusal::Sandboxed)]).into());
            }
            Some(from) => credentials.review(from.clone(), draft)?,
            None => draft.into_operators(&settings),
        };
        let (link, label) =
            (reviewed.link(&routing.idempotency_key), routing.label.as_deref().map(compose::label));
        let binding = match routing.lane {
            Some(_) if self.session.is_some() => Binding::Task(link, Link::label(label.as_deref())),
            _ if is_handoff => Binding::Handoff(link),
            _ if routing.once && self.session.is_some() => Binding::Question(link),
            _ => Binding::Message(link),
        };
        credentials.seal(reviewed, Some(binding))
    }

    /// `Err` if the connection was lost, saying whether the message had been accepted by then.
    fn attempt(
        &self,
        connection: &ClientConnection,
        request: &Request,
        routing: &Routing,
        wait: Duration,
        handoff: Option<&Record>,
    ) -> Result<Answer, bool> {
        let run_id = &routing.idempotency_key;
        let limit = self.trust.credentials.settings().max_frame_bytes();
        if request.to_json().len() + 8192 > limit {
            return Ok(Answer::new(
                Status::Rejected,
                run_id,
                Cause::all(&[Reason::RequestTooLarge(limit)]),
            ));
        }
        let mut routing = routing.clone();
        if let Some(partner) = &connection.partner {
            let to = request.session(&self.trust.credentials.settings().sessions);
            if to.agent().org() != Some(partner.as_str()) {
                let cause = format_args!(
                    "this gateway is of \"{partner}\", and takes only messages to NAME@{partner}: nothing was sent"
                );
                return Ok(Answer::new(
                    Status::Rejected,
                    run_id,
                    vec![Cause::new("recipient-mismatch", cause)],
                ));
            }
            // The envelope has the session in full.
            routing.from_session = None;
        }
        let routing = &routing;
        let (call, mut was_accepted) =
            (connection.call(|id| encode::send(id, request, routing)), false);
        loop {
            let (answer, signed): (Answer, _) =
                match call.next(wait + SILENCE).map_err(|_| was_accepted)? {
                    Ok(payload) => with_signed(payload.get()).map_err(|_| was_accepted)?,
                    Err(failure) => (failure.details, Signed::default()),
                };
            // A message that the gateway rejects opens no handoff.
            let handoff = handoff.filter(|_| was_accepted || answer.status != Status::Rejected);
            was_accepted = answer.status == Status::Accepted;
            handoff.iter().filter(|_| was_accepted).for_each(|request| self.note_accepted(request));
            if !was_accepted || wait.is_zero() {
                // The reply may have taken longer than a joined home trusts its keys.
                if self.trust.follower.as_ref().is_some_and(|home| home.check_expiry().is_err()) {
                    self.trust.sync(&*self.transport);
                }
                connection.meet(&self.trust, signed.request.as_ref());
                let reply = handoff.and(signed.request.as_ref()).map(Request::text_hash);
                let asked = Asked { from: self.session.as_ref(), request };
                let record = |once| self.trust.take(vec![once]);
                let mut answer = self.trust.check(|own| own.answer(&asked, answer, signed, record));
                answer.run_id.clone_from(run_id);
                handoff.iter().for_each(|request| self.conclude(request.id(), &mut answer, reply));
                return Ok(answer);
            }
        }
    }
}

fn is_outage(answer: &Answer) -> bool {
    answer.status == Status::Rejected
        && answer.reasons.iter().any(|cause| cause.code == "unavailable")
}

fn uuid(bytes: [u8; 16]) -> String {
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}
