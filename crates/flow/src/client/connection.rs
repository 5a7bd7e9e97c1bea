//! A client's connection, once its key is proved.

use std::{
    collections::HashMap,
    io::{self, ErrorKind},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use handseal_core::{OrgName, lock, text};
use handseal_gateway::flow::protocol::{
    frame::{Cause, Failure, FromGateway},
    handshake::{Challenge, Hello, Memory, Role},
};
use handseal_gateway::{Mode, Request};
use handseal_identity::{Partner, PartnerUpdate, Signature, Signer};
use serde_json::value::RawValue;

use super::trust::Trust;
use crate::{Error, Sink, Transport};

const HANDSHAKE_TIME: Duration = Duration::from_secs(15);

pub(super) type Response = Result<Box<RawValue>, Failure>;
/// Events by name. The channel ends when the connection does.
pub(super) type Events = mpsc::Receiver<(String, Box<RawValue>)>;
/// `None` once the connection has ended.
type Waiting = Arc<Mutex<Option<HashMap<String, mpsc::Sender<Response>>>>>;

pub(super) struct ClientConnection {
    out: Mutex<Option<Arc<dyn Sink>>>,
    waiting: Waiting,
    requests: AtomicU64,
    /// The gateway's organisation, if it says that it is another than the client's.
    pub(super) partner: Option<OrgName>,
    /// What it answered to `connect`, and the client's signature in that.
    greeting: Option<(Hello, Signature)>,
    /// Updates on partners that are yet to be looked at. Apart, so that no socket waits for a disk.
    updates: Arc<Mutex<Vec<PartnerUpdate>>>,
}

impl ClientConnection {
    pub(super) fn open(
        transport: &dyn Transport,
        role: &Role,
        trust: &Arc<Trust>,
    ) -> Result<(Arc<Self>, Events), Error> {
        let record = role.receive.then(|| trust.record()).transpose()?.map(|record| record.id());
        let keys = Some(trust.keys().fingerprint().to_string());
        let access = trust.follows.then(String::new);
        let memory = Memory { keys, record, access, ..Memory::default() };
        Self::prove(transport, role, &memory, &*trust.credentials.signer()?, Some(trust))
    }

    /// Connects with `key`. The keys and rules that the gateway passes on go to `trust`.
    pub(super) fn prove(
        transport: &dyn Transport,
        role: &Role,
        memory: &Memory,
        key: &dyn Signer,
        trust: Option<&Arc<Trust>>,
    ) -> Result<(Arc<Self>, Events), Error> {
        let (waiting, (sender, events)) =
            (Arc::new(Mutex::new(Some(HashMap::new()))), mpsc::channel());
        let updates = Arc::<Mutex<_>>::default();
        let out = transport
            .open(Box::new(Inbox {
                waiting: waiting.clone(),
                events: sender,
                updates: updates.clone(),
                trust: trust.cloned(),
            }))
            .map_err(Error::Unreachable)?;
        let out = Mutex::new(Some(out.into()));
        let mut connection =
            Self { out, waiting, requests: 0.into(), partner: None, greeting: None, updates };

        let unfinished = |ending| {
            let kind = if ending == mpsc::RecvTimeoutError::Timeout {
                ErrorKind::TimedOut
            } else {
                ErrorKind::ConnectionAborted
            };
            Error::Unreachable(io::Error::new(kind, "it did not finish the handshake"))
        };
        let (_, challenge) = events.recv_timeout(HANDSHAKE_TIME).map_err(unfinished)?;
        let challenge: Challenge = serde_json::from_str(challenge.get())
            .map_err(|error| Error::Unreachable(error.into()))?;
        let (mut role, mut memory) = (role.clone(), memory.clone());
        if let (Some(trust), Some(theirs), Some(agent)) =
            (trust, &challenge.org, &mut role.agent_id)
            && let Some(own) = trust.credentials.org().filter(|own| own != theirs)
        {
            if trust.credentials.settings().mode == Mode::Off {
                return Err(Error::Denied(format!(
                    "it is of \"{theirs}\", and in mode off this client would check nothing"
                )));
            }
            (*agent, connection.partner) = (agent.in_full(&own), Some(theirs.clone()));
            memory = Memory { record: memory.record, ..Memory::default() };
        }
        let (answer, signed) = challenge.answer(&role, &memory, transport.host(), key)?;
        let call = connection.call_as("connect".into(), |_| answer);
        let hello = call.next(HANDSHAKE_TIME).map_err(unfinished)?.map_err(|failure| {
            let cause = Cause::new("", text::clip(&failure.message, 600)).message;
            let has = |code| failure.details.reasons.iter().any(|it| it.code == code);
            if has("partner-expired") {
                Error::Expired(cause)
            } else if has("unknown-sender") && memory.sync.is_some() {
                Error::NotRegistered(cause)
            } else {
                Error::Denied(cause)
            }
        })?;
        drop(call);
        connection.greeting = serde_json::from_str(hello.get()).ok().map(|hello| (hello, signed));
        Ok((Arc::new(connection), events))
    }

    /// Whether the gateway is of the client's own organisation. A partner's could give any name, or none.
    pub(super) fn is_own(&self, trust: &Trust) -> bool {
        let keys = trust.keys();
        let is_proved = |(hello, signed): &(Hello, _)| hello.is_from(&keys.log_keys, *signed);
        self.partner.is_none()
            && (keys.org().is_none()
                || trust.follows
                || trust.is_local
                || self.greeting.as_ref().is_some_and(is_proved))
    }

    /// Takes in the updates on partners. Only our own gateway's count: another could fill the log.
    pub(super) fn keep_partners(&self, trust: &Trust) {
        // This takes in the keys too, which an update that a new owner signed has to follow.
        let is_own = self.is_own(trust);
        trust.keep_partners(|| {
            let updates = std::mem::take(&mut *lock(&self.updates));
            if is_own { updates } else { Vec::new() }
        });
    }

    /// Comes before the check of a partner's request. If its key is new, this gives polling time to find it.
    pub(super) fn meet(&self, trust: &Trust, request: Option<&Request>) {
        let Some(request) = request.filter(|it| it.is_between_orgs()) else { return };
        let began = Instant::now();
        self.keep_partners(trust);
        while trust.awaits_key(request) && began.elapsed() < Partner::NEW_KEY_WAIT {
            thread::sleep(Duration::from_millis(100));
            self.keep_partners(trust);
        }
    }

    /// Sends the frame that `frame` makes for a new request id.
    pub(super) fn call(&self, frame: impl FnOnce(&str) -> String) -> Call<'_> {
        self.call_as(self.requests.fetch_add(1, Ordering::Relaxed).to_string(), frame)
    }

    fn call_as(&self, id: String, frame: impl FnOnce(&str) -> String) -> Call<'_> {
        let (sender, responses) = mpsc::channel();
        if let Some(waiting) = &mut *lock(&self.waiting) {
            waiting.insert(id.clone(), sender);
        }
        self.send(frame(&id));
        Call { connection: self, id, responses }
    }

    /// Sends a frame whose response is of no interest.
    pub(super) fn send(&self, frame: String) {
        let out = lock(&self.out).clone();
        if let Some(out) = out {
            out.send(frame);
        }
    }

    pub(super) fn is_open(&self) -> bool {
        lock(&self.waiting).is_some()
    }

    pub(super) fn close(&self) {
        lock(&self.out).take();
        lock(&self.waiting).take();
    }
}

/// A request that may get more than one response.
pub(super) struct Call<'a> {
    connection: &'a ClientConnection,
    id: String,
    responses: mpsc::Receiver<Response>,
}

impl Call<'_> {
    pub(super) fn next(&self, patience: Duration) -> Result<Response, mpsc::RecvTimeoutError> {
        self.responses.recv_timeout(patience)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if let Some(waiting) = &mut *lock(&self.connection.waiting) {
            waiting.remove(&self.id);
        }
    }
}

struct Inbox {
    waiting: Waiting,
    events: mpsc::Sender<(String, Box<RawValue>)>,
    trust: Option<Arc<Trust>>,
    updates: Arc<Mutex<Vec<PartnerUpdate>>>,
}

impl Inbox {
    fn offer_partner(&self, json: &str) {
        let Ok(update) = serde_json::from_str::<PartnerUpdate>(json) else { return };
        let waiting = &mut *lock(&self.updates);
        waiting.retain(|earlier| earlier.statement.partner() != update.statement.partner());
        waiting.push(update);
    }
}

impl Sink for Inbox {
    fn send(&self, frame: String) {
        let Ok(FromGateway { id, event, payload, error }) = serde_json::from_str(&frame) else {
            return;
        };
        let payload = payload.map(ToOwned::to_owned).unwrap_or_default();
        if let Some(event) = event {
            // Here, so that the keys count for every frame that follows, whoever waits for that.
            match (&*event, &self.trust) {
                ("keys", Some(trust)) => trust.offer(payload.get().into()),
                ("partner", Some(_)) => self.offer_partner(payload.get()),
                ("access", Some(trust)) if trust.follows => trust.offer_access(payload.get()),
                _ => {}
            }
            let _ = self.events.send((event, payload));
        } else if let Some(caller) =
            lock(&self.waiting).as_ref().zip(id).and_then(|(waiting, id)| waiting.get(&id))
        {
            let _ = caller.send(error.map_or(Ok(payload), Err));
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        lock(&self.waiting).take();
    }
}
