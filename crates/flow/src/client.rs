//! The sending side of an agent or of the operator.

mod connection;
pub(crate) mod worker;

use std::{
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use connection::{ClientConnection, Events};
use handseal_core::{SessionKey, lock};
use handseal_gateway::{
    Attachment, Draft, Reason, Request, Unsendable,
    flow::protocol::{
        encode,
        frame::{Answer, Cause, Routing, Status},
        handshake::Role,
    },
};
use handseal_identity::{random, sha256};

use crate::{AgentCredentials, Backoff, Credentials, Error, Transport};

/// How long a send keeps trying to reach a gateway that it has lost.
const RECONNECT_TIME: Duration = Duration::from_secs(5);
/// The least that a repeated send waits for its reply.
const MIN_WAIT: Duration = Duration::from_millis(100);
/// How long past its own time-out a gateway may stay silent.
const SILENCE: Duration = Duration::from_secs(30);
const MAX_WAIT: Duration = Duration::from_secs(86_400);

/// An agent's, or the operator's, way to a gateway. It signs here, so keys stay here.
///
/// It connects on first use and again when it must. Clones share one connection, and calls block.
#[derive(Clone)]
pub struct Client {
    credentials: Arc<dyn Credentials>,
    /// `None` is the operator.
    session: Option<SessionKey>,
    transport: Arc<dyn Transport>,
    connection: Arc<Mutex<Option<Arc<ClientConnection>>>>,
    chain: Option<String>,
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
        Self { session: Some(agent.session().clone()), ..Self::operator(agent, transport) }
    }

    /// A client that proves an owner's key, such as a home's. Its messages are neither signed nor wrapped.
    pub fn operator(
        owner: impl Credentials + 'static,
        transport: impl Transport + 'static,
    ) -> Self {
        Self {
            credentials: Arc::new(owner),
            session: None,
            transport: Arc::new(transport),
            connection: Arc::default(),
            chain: None,
        }
    }

    /// Makes each message continue the [`chain`](crate::Assignment::chain) of a run. A [`Run`](crate::Run)'s
    /// own client does so already.
    pub fn in_chain(self, chain: impl Into<String>) -> Self {
        Self { chain: Some(chain.into()), ..self }
    }

    /// Sends a message and waits for the first reply.
    ///
    /// A refusal, here or at the gateway, is an [`Answer`]. An error means that nothing was sent.
    pub fn send(&self, to: &str, text: impl Into<String>) -> Result<Answer, Error> {
        self.send_with(Message::new(to, text))
    }

    /// [`send`](Self::send) with options.
    pub fn send_with(&self, message: Message) -> Result<Answer, Error> {
        let to = self.session_named(&message.to)?;
        let (draft, wait) = match message.sibling {
            Some(attachments) => {
                (Draft::sibling(to.agent().clone(), &message.text, attachments), Duration::ZERO)
            }
            None => (
                Draft::with_context(to, message.text, message.context),
                message.timeout.min(MAX_WAIT),
            ),
        };
        self.submit(&draft, self.routing(message.idempotency_key)?, wait)
    }

    /// Starts a sub-agent. Its result is announced to this client's session.
    pub fn spawn(&self, task: Task) -> Result<Answer, Error> {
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
        self.submit(&Draft::new(child, task.text), routing, Duration::ZERO)
    }

    /// For the operator: agents' answers to announces, each as a verdict in JSON, until the
    /// connection ends.
    pub fn announcements(&self) -> Result<impl Iterator<Item = String> + use<>, Error> {
        let (connection, events) = self.connect(self.session.is_none(), false)?;
        Ok(events.into_iter().map(move |(_, verdict)| {
            let _kept_open = &connection;
            verdict.get().to_owned()
        }))
    }

    fn session_named(&self, name: &str) -> Result<SessionKey, Error> {
        Ok(self.credentials.settings().sessions.typed(name)?)
    }

    /// Whether `session` is one of this client's own agent.
    fn owns(&self, session: &SessionKey) -> bool {
        self.session.as_ref().is_some_and(|own| own.agent() == session.agent())
    }

    fn connect(
        &self,
        receive: bool,
        steer: bool,
    ) -> Result<(Arc<ClientConnection>, Events), Error> {
        let agent_id = self.session.as_ref().map(|session| session.agent().clone());
        ClientConnection::open(
            &*self.transport,
            &Role { agent_id, receive, steer },
            &*self.credentials.signer()?,
        )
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
    fn submit(&self, draft: &Draft, mut routing: Routing, wait: Duration) -> Result<Answer, Error> {
        let (began, run_id, mut lost) =
            (Instant::now(), routing.idempotency_key.clone(), None::<Instant>);
        let answer = |status, reasons| Ok(Answer::new(status, &run_id, reasons));
        let mut backoff = Backoff::default();
        loop {
            let request = match self.sign(draft.clone()) {
                Err(Error::Unsendable(Unsendable::Rejected(reasons))) if lost.is_none() => {
                    return answer(Status::Rejected, Cause::all(&reasons));
                }
                signed => signed?,
            };
            let left = if lost.is_none() {
                wait
            } else {
                wait.saturating_sub(began.elapsed()).max(wait.min(MIN_WAIT))
            };
            routing.timeout_seconds = Some(left.as_secs_f64());
            let cause = match self.connection() {
                Ok(connection) => match self.attempt(&connection, &request, &routing, left) {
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
                },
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

    fn sign(&self, draft: Draft) -> Result<Request, Error> {
        match &self.session {
            Some(from) => self.credentials.sign(from.clone(), draft),
            None => Ok(draft.unsigned()),
        }
    }

    /// `Err` if the connection was lost, saying whether the message had been accepted by then.
    fn attempt(
        &self,
        connection: &ClientConnection,
        request: &Request,
        routing: &Routing,
        wait: Duration,
    ) -> Result<Answer, bool> {
        let run_id = &routing.idempotency_key;
        let limit = self.credentials.settings().max_frame_bytes();
        if request.to_json().len() + 4096 > limit {
            return Ok(Answer::new(
                Status::Rejected,
                run_id,
                Cause::all(&[Reason::RequestTooLarge(limit)]),
            ));
        }
        let (call, mut was_accepted) =
            (connection.call(|id| encode::send(id, request, routing)), false);
        loop {
            let mut answer = match call.next(wait + SILENCE).map_err(|_| was_accepted)? {
                Ok(payload) => serde_json::from_str(payload.get()).map_err(|_| was_accepted)?,
                Err(failure) => failure.details,
            };
            was_accepted = answer.status == Status::Accepted;
            if !was_accepted || wait.is_zero() {
                answer.run_id.clone_from(run_id);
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
