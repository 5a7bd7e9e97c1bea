//! Which requests are in flight, and what becomes of each line that needs no log. Nothing here
//! waits for the log, so pings and progress pass while it is slow.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Condvar, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use handseal::{
    Home,
    handoff::{HandoffId, ToolName},
};
use handseal_core::{lock, text::clip};
use serde_json::value::RawValue;

use crate::{
    json::{Members, raw, resembles},
    message::{
        INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, Id, Invalid, METHOD_NOT_FOUND, Message,
        Output, Parsed, whole,
    },
    meta,
    response::Response,
    role::{Open, Role},
    task::{self, Via},
};

pub(crate) const CALL: &str = "tools/call";
pub(crate) const CANCELLED: &str = "notifications/cancelled";
const LIST: &str = "tools/list";
/// Requests that the server has not answered, cancelled ones included, and tasks. Each takes about
/// a kilobyte.
const MAX_PENDING: usize = 65_536;
/// A task's id is held for the session. Some servers put signed state in it.
const MAX_TASK_ID_BYTES: usize = 4096;
/// A proxy answers at once, but SSH may have yet to connect.
const PROBE_TIME: Duration = Duration::from_secs(20);

pub(crate) struct Router {
    pub(crate) home: Home,
    pub(crate) role: Role,
    state: Mutex<State>,
    probed: Condvar,
}

#[derive(Default)]
pub(crate) struct State {
    /// By [`Id::key`].
    pub(crate) pending: BTreeMap<String, Pending>,
    /// By the server's id for each. One that has ended stays, as its outcome can be fetched again.
    pub(crate) tasks: BTreeMap<String, Arc<Logged>>,
    pub(crate) far_end: FarEnd,
    is_closed: bool,
}

/// What the agent's end knows of the command that it has started.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum FarEnd {
    #[default]
    Unknown,
    Asked,
    Proxy,
    Other,
}

/// A request of the client's. Its id stays taken until it is answered, or one request's response
/// could be signed as another's.
pub(crate) enum Pending {
    /// A call that the server has not seen.
    Unlogged,
    Call(InFlight),
    /// One for which no result can be signed any more.
    Cancelled,
    /// The proxy's own.
    Probe,
    List,
    Other,
}

/// A request whose response may end a call.
#[derive(Clone)]
pub(crate) struct InFlight {
    pub(crate) id: Id,
    pub(crate) via: Via,
    pub(crate) call: Arc<Logged>,
}

/// A call that has a handoff.
pub(crate) struct Logged {
    pub(crate) tool: ToolName,
    pub(crate) open: Open,
    has_ended: AtomicBool,
}

/// What becomes of a line.
pub(crate) enum Routed<T> {
    Now(Output),
    Log(T),
}

impl Router {
    pub(crate) fn new(home: Home, role: Role) -> Self {
        Self { home, role, state: Mutex::default(), probed: Condvar::new() }
    }

    /// Never held while a step is logged.
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(crate) fn close(&self) {
        self.state().is_closed = true;
        self.probed.notify_all();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.state().is_closed
    }

    /// The line that asks the far end whether it is a proxy, if that has yet to be asked.
    pub(crate) fn probe(&self) -> Option<Vec<u8>> {
        let Role::Agent { .. } = self.role else { return None };
        let mut state = self.state();
        if state.far_end != FarEnd::Unknown {
            return None;
        }
        let mut ids = (0..).filter_map(|n: u32| Id::of(&raw(&format!("handseal-{n}"))));
        let id = ids.find(|id| !state.pending.contains_key(&id.key))?;
        state.far_end = FarEnd::Asked;
        state.pending.insert(id.key.clone(), Pending::Probe);
        Some(meta::probe(&id))
    }

    pub(crate) fn await_probe(&self) {
        let is_due = |state: &mut State| state.far_end == FarEnd::Asked && !state.is_closed;
        drop(self.probed.wait_timeout_while(self.state(), PROBE_TIME, is_due));
    }

    /// Takes each of the client's lines once, in their order.
    pub(crate) fn client_sent(&self, parsed: &Parsed<'_>, line: &[u8]) -> Routed<()> {
        let mut state = self.state();
        if state.is_closed || line.trim_ascii().is_empty() {
            return Routed::Now(Output::default());
        }
        let routed = parsed.as_ref().map_err(Invalid::clone);
        routed.and_then(|it| self.client_message(&mut state, it, line)).unwrap_or_else(|invalid| {
            // With the id of a request in flight, the error would pass for the response to that.
            let id = invalid.id.filter(|id| !state.could_answer(id));
            drop(state);
            Routed::Now(not_passed_on(Invalid { id, ..invalid }))
        })
    }

    /// Takes a line of the server's. One that needs the log changes nothing, and can be given again.
    pub(crate) fn server_sent(&self, parsed: &Parsed<'_>, line: &[u8]) -> Routed<InFlight> {
        if self.is_closed() {
            return Routed::Now(Output::default());
        }
        let cause = match parsed {
            Ok(message) => match self.server_message(message, line) {
                Ok(routed) => return routed,
                Err(cause) => cause,
            },
            // Such as a banner. No client can take it for a result.
            Err(_) if !line.contains(&b'{') => return Routed::Now(Output::to_client(whole(line))),
            Err(invalid) => &invalid.cause,
        };
        let mut state = self.state();
        let answered = Id::of_response(line).and_then(|id| Some((state.pending.get(&id.key)?, id)));
        let id = match answered {
            Some((Pending::Call(it), _)) if it.via != Via::TaskStatus => {
                return Routed::Log(it.clone());
            }
            None | Some((Pending::Unlogged | Pending::Probe, _)) => None,
            Some((_, id)) => state.pending.remove(&id.key).and(Some(id)),
        };
        drop(state);
        let error = invalid_response(line, cause);
        Routed::Now(id.map(|id| Output::to_client(error.line(Some(&id)))).unwrap_or_default())
    }

    fn client_message(
        &self,
        state: &mut State,
        message: &Message<'_>,
        line: &[u8],
    ) -> Result<Routed<()>, Invalid> {
        let invalid =
            |code, cause: &str| Invalid { id: message.id.clone(), code, cause: cause.into() };
        let passed = || Ok(Routed::Now(Output { to_server: whole(line), ..Output::default() }));
        let Some(method) = message.method.as_deref() else { return passed() };
        let mut judged = [CALL].into_iter().chain(task::METHODS.map(|(name, _)| name));
        if let Some(meant) = judged.find(|name| resembles(method, name)) {
            let cause = format!("the method could be mistaken for {meant}");
            return Err(invalid(INVALID_REQUEST, &cause));
        }
        let Some(id) = &message.id else {
            return match method {
                CALL => Err(invalid(INVALID_REQUEST, "a call needs an id")),
                CANCELLED if state.cancel_needs_log(message) => Ok(Routed::Log(())),
                meta::STEPS if matches!(self.role, Role::Server(_)) => Ok(Routed::Log(())),
                _ => passed(),
            };
        };
        if state.pending.contains_key(&id.key) {
            let cause = format!("the id {} is that of a request in flight", id.key);
            return Err(invalid(INVALID_REQUEST, &cause));
        } else if state.is_full(method == CALL) {
            let cause = format!("{MAX_PENDING} requests are unanswered: restart the server");
            return Err(invalid(INTERNAL_ERROR, &cause));
        }
        let pending = match method {
            CALL => {
                state.pending.insert(id.key.clone(), Pending::Unlogged);
                return Ok(Routed::Log(()));
            }
            meta::PROBE if matches!(self.role, Role::Server(_)) => {
                let answer = Response::Result(meta::probe_answer());
                return Ok(Routed::Now(Output::to_client(answer.line(Some(id)))));
            }
            meta::PROBE => {
                let cause = "another proxy calls this one, which must therefore have no --agent";
                return Err(invalid(METHOD_NOT_FOUND, cause));
            }
            LIST => Pending::List,
            _ if let Some((_, via)) = task::METHODS.iter().find(|(name, _)| *name == method) => {
                let call = state.task(message).map_err(|cause| invalid(INVALID_PARAMS, &cause))?;
                Pending::Call(InFlight { id: id.clone(), via: *via, call })
            }
            _ => Pending::Other,
        };
        state.pending.insert(id.key.clone(), pending);
        passed()
    }

    fn server_message(
        &self,
        message: &Message<'_>,
        line: &[u8],
    ) -> Result<Routed<InFlight>, &'static str> {
        let unchanged = || Output::to_client(whole(line));
        if let Some(method) = &message.method {
            if method.starts_with("notifications/tasks")
                && !matches!(Response::among(&message.params()), Ok(None))
            {
                return Err("a task's outcome is signed only when the client asks for it");
            }
            return Ok(Routed::Now(unchanged()));
        }
        // A client may match ids more loosely than this, and would take it for a call's result.
        let (stray, has_result) =
            ("it answers no request in flight", message.get("result").is_some());
        let Some(id) = &message.id else {
            return if has_result { Err(stray) } else { Ok(Routed::Now(unchanged())) };
        };
        let mut state = self.state();
        match state.pending.get(&id.key) {
            None | Some(Pending::Unlogged) => return Err(stray),
            Some(Pending::Call(it)) if it.needs_log(message) => return Ok(Routed::Log(it.clone())),
            Some(Pending::Probe) => {
                let is_proxy = meta::is_probe_answer(message);
                state.far_end = if is_proxy { FarEnd::Proxy } else { FarEnd::Other };
                self.probed.notify_all();
            }
            Some(_) => {}
        }
        let answered = state.pending.remove(&id.key);
        drop(state);
        Ok(Routed::Now(match answered {
            Some(Pending::Probe) => Output::default(),
            Some(Pending::Cancelled) if has_result => Output::default(),
            Some(Pending::List) if let Some(result) = self.admitted_tools(message) => {
                Output::to_client(message.with("result", &result))
            }
            _ => unchanged(),
        }))
    }

    /// A listing's result without the tools that no rule admits. `None` if it has no such tool.
    fn admitted_tools(&self, message: &Message<'_>) -> Option<Box<RawValue>> {
        let result: Members<'_> = message.members.read("result")?;
        let mut tools: Vec<&RawValue> = result.read("tools")?;
        let (listed, name) = (tools.len(), |tool| Members::of(tool)?.read::<ToolName>("name"));
        let first = tools.iter().copied().find_map(name);
        tools.retain(|tool| name(tool).is_some_and(|name| self.role.admits(&self.home, &name)));
        if let Some(tool) = first.filter(|_| tools.is_empty()) {
            let rule = self.role.rule(tool.as_str());
            tracing::warn!("no rule admits a tool that the server listed. For the first, {rule}");
        }
        (tools.len() < listed).then(|| raw(&result.with("tools", &raw(&tools))))
    }
}

impl State {
    pub(crate) fn in_flight(&self) -> impl Iterator<Item = &InFlight> {
        self.pending
            .values()
            .filter_map(|it| if let Pending::Call(it) = it { Some(it) } else { None })
    }

    pub(crate) fn add_task(&mut self, id: String, call: &Arc<Logged>) -> Result<(), &'static str> {
        if id.len() > MAX_TASK_ID_BYTES {
            return Err("its task's id is too long");
        } else if self.tasks.get(&id).is_some_and(|other| !other.has_ended()) {
            return Err("its task's id is that of another call");
        }
        self.tasks.insert(id, call.clone());
        Ok(())
    }

    /// Gives up the call whose handoff the agent's end has cancelled.
    pub(crate) fn forget(&mut self, handoff: &HandoffId) {
        self.tasks.values().filter(|call| call.open.id() == handoff).for_each(|call| call.end());
        for pending in self.pending.values_mut() {
            if let Pending::Call(InFlight { call, via: Via::Call { .. }, .. }) = pending
                && call.open.id() == handoff
            {
                *pending = Pending::Cancelled;
            }
        }
    }

    /// Some clients take `"1"` for `1`.
    fn could_answer(&self, id: &Id) -> bool {
        let bare = id.key.trim_matches('"');
        [&id.key, bare, &format!("\"{bare}\"")].iter().any(|key| self.pending.contains_key(*key))
    }

    /// Only a call can add a task, so the others can still be fetched and cancelled.
    fn is_full(&mut self, is_call: bool) -> bool {
        if is_call && self.tasks.len() >= MAX_PENDING {
            self.tasks.retain(|_, call| !call.has_ended());
        }
        self.pending.len() >= MAX_PENDING || is_call && self.tasks.len() >= MAX_PENDING
    }

    /// A client that only stops waiting for a task leaves its handoff open.
    fn cancel_needs_log(&mut self, cancel: &Message<'_>) -> bool {
        match cancel.cancelled().and_then(|id| self.pending.get_mut(&id.key)) {
            Some(Pending::Unlogged | Pending::Call(InFlight { via: Via::Call { .. }, .. })) => true,
            Some(fetch @ Pending::Call(_)) => {
                *fetch = Pending::Cancelled;
                false
            }
            _ => false,
        }
    }

    fn task(&self, request: &Message<'_>) -> Result<Arc<Logged>, String> {
        let params = request.params();
        params.check_names(&["taskId"])?;
        let call = params.read::<String>("taskId").and_then(|id| self.tasks.get(&id).cloned());
        call.ok_or_else(|| {
            "no call of this session began that task, so its outcome cannot be signed: call the tool again".into()
        })
    }
}

impl InFlight {
    fn needs_log(&self, response: &Message<'_>) -> bool {
        match self.via {
            Via::Call { .. } => true,
            Via::TaskResult => !self.call.has_ended() || response.get("result").is_some(),
            Via::TaskStatus => matches!(
                Response::among(&response.members),
                Ok(Some(status)) if !matches!(status.inside(), Ok(None)) || task::is_cancelled(&status)
            ),
        }
    }
}

impl Logged {
    pub(crate) fn new(tool: ToolName, open: Open) -> Self {
        Self { tool, open, has_ended: AtomicBool::new(false) }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed)
    }

    pub(crate) fn end(&self) {
        self.has_ended.store(true, Ordering::Relaxed);
    }
}

/// The error for a line of the client's.
pub(crate) fn not_passed_on(Invalid { id, code, cause }: Invalid) -> Output {
    tracing::warn!("a line from the client was not passed on: {cause}");
    Output::to_client(Response::error(code, &format!("handseal: {cause}")).line(id.as_ref()))
}

/// The error that stands in for a line of the server's.
pub(crate) fn invalid_response(line: &[u8], cause: &str) -> Response {
    let start = clip(&String::from_utf8_lossy(line.trim_ascii()), 200);
    tracing::warn!("a line from the server was not passed on, as {cause}: {start}");
    Response::error(INTERNAL_ERROR, &format!("handseal: the server's response is invalid: {cause}"))
}
