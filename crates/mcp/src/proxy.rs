//! What becomes of each line, from the client and from the server.

use std::{collections::BTreeMap, path::PathBuf};

use handseal::{
    Error, Home,
    handoff::{HandoffId, Payload, Status, ToolName},
};
use handseal_core::text::clip;
use serde_json::value::RawValue;

use crate::{
    call::Call,
    json::{Members, raw, resembles},
    message::{INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, Id, Invalid, Message},
    meta,
    refusal::Refusal,
    response::Response,
    role::{self, Open, Role},
};

const CALL: &str = "tools/call";
const LIST: &str = "tools/list";
const CANCELLED: &str = "notifications/cancelled";
const REQUEST_CANCELLED: i32 = -32800;
/// Requests that the server has not answered, cancelled ones included. Each takes about a kilobyte.
const MAX_PENDING: usize = 65_536;

/// Stands between one client and one server. Its calls block until the log has answered.
pub struct Proxy {
    home: Home,
    role: Role,
    parent: Option<HandoffId>,
    folder: Option<PathBuf>,
    /// By [`Id::key`].
    pending: BTreeMap<String, Pending>,
}

/// The lines to send, each with its line feed. Either may be empty.
#[derive(Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Output {
    /// For the client.
    pub to_client: Vec<u8>,
    /// For the server.
    pub to_server: Vec<u8>,
}

/// Why the calls in flight will get no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The server's output has ended.
    ServerEnded,
    /// The proxy is to stop.
    Stopped,
}

/// A request of the client's. Its id stays taken until it is answered, or one request's response
/// could be signed as another's.
enum Pending {
    Call(Box<InFlight>),
    /// A call whose handoff has ended, so that no result can be signed.
    Cancelled,
    List,
    Other,
}

struct InFlight {
    id: Id,
    tool: ToolName,
    open: Open,
}

impl Proxy {
    /// A proxy that goes by the access rules of `home`.
    pub fn new(home: Home, role: Role) -> Self {
        Self { home, role, parent: None, folder: None, pending: BTreeMap::new() }
    }

    /// Makes each call a part of this handoff, which the agent has acknowledged.
    pub fn parent(self, parent: Option<HandoffId>) -> Self {
        Self { parent, ..self }
    }

    /// Stores the bytes that are hashed for each call and each result in `folder`, as `<hash>.json`.
    pub fn keep(self, folder: PathBuf) -> Result<Self, Error> {
        handseal_fs::create_own_folder(&folder)?;
        Ok(Self { folder: Some(folder), ..self })
    }

    /// Takes a line from the client. A call is in the log by the time that this passes it on.
    pub fn client_sent(&mut self, line: &[u8]) -> Output {
        if line.trim_ascii().is_empty() {
            return Output::default();
        }
        let judged = Message::parse(line).and_then(|message| self.client_message(&message, line));
        judged.unwrap_or_else(|Invalid { id, code, cause }| {
            tracing::warn!("a line from the client was not passed on: {cause}");
            Output::to_client(
                Response::error(code, &format!("handseal: {cause}")).line(id.as_ref()),
            )
        })
    }

    /// Takes a line from the server. A result is in the log by the time that this passes it on.
    pub fn server_sent(&mut self, line: &[u8]) -> Output {
        let cause = match Message::parse(line) {
            Ok(message) => match self.server_message(&message, line) {
                Ok(output) => return output,
                Err(cause) => cause.into(),
            },
            // Such as a banner. No client can take it for a result.
            Err(_) if !line.contains(&b'{') => return Output::to_client(whole(line)),
            Err(invalid) => invalid.cause,
        };
        let start = clip(&String::from_utf8_lossy(line.trim_ascii()), 200);
        tracing::warn!("a line from the server was not passed on, as {cause}: {start}");
        let error = Response::error(
            INTERNAL_ERROR,
            &format!("handseal: the server's response is invalid: {cause}"),
        );
        match Id::of_response(line).and_then(|id| Some((self.pending.remove(&id.key)?, id))) {
            Some((Pending::Call(call), _)) => {
                self.abandon(&call, &error, "the server's response was invalid")
            }
            Some((_, id)) => Output::to_client(error.line(Some(&id))),
            None => Output::default(),
        }
    }

    /// Ends the handoff of each call in flight. Only another proxy is told: a client learns it
    /// from the end of its input, as it would with no proxy.
    pub fn close(self, ending: Ending) -> Output {
        let (error, mut all) = (Response::closed(), Output::default());
        for pending in self.pending.values() {
            let Pending::Call(call) = pending else { continue };
            let output = match ending {
                Ending::ServerEnded => self.abandon(call, &error, "the server ended"),
                Ending::Stopped => self.withdraw(call, &error, "the proxy was stopped"),
            };
            all.to_client.extend(output.to_client);
            all.to_server.extend(output.to_server);
        }
        all
    }

    fn client_message(&mut self, message: &Message<'_>, line: &[u8]) -> Result<Output, Invalid> {
        let invalid =
            |code, cause: &str| Invalid { id: message.id.clone(), code, cause: cause.into() };
        let mut output = Output::default();
        match (message.method.as_deref(), &message.id) {
            (Some(method), _) if resembles(method, CALL) => {
                return Err(invalid(
                    INVALID_REQUEST,
                    "the method could be mistaken for tools/call",
                ));
            }
            (Some(CALL), None) => return Err(invalid(INVALID_REQUEST, "a call needs an id")),
            (Some(_), Some(id)) if self.pending.contains_key(&id.key) => {
                // With the id, this would pass for the response to the first.
                let cause = format!("the id {} is that of a request in flight", id.key);
                return Err(Invalid { id: None, code: INVALID_REQUEST, cause });
            }
            (Some(_), Some(_)) if self.pending.len() >= MAX_PENDING => {
                let cause = format!("{MAX_PENDING} requests are unanswered: restart the server");
                return Err(invalid(INTERNAL_ERROR, &cause));
            }
            (Some(CALL), Some(id)) => {
                let call = Call::parse(message.params())
                    .map_err(|cause| invalid(INVALID_PARAMS, &cause))?;
                return Ok(self.call(message, line, id, call));
            }
            (Some(method), Some(id)) => {
                let pending = if method == LIST { Pending::List } else { Pending::Other };
                self.pending.insert(id.key.clone(), pending);
            }
            (Some(CANCELLED), None) => output.to_server = self.cancel(&message.params()),
            (Some(meta::STEPS), None) if let Role::Server(server) = &self.role => {
                match role::record_last(&self.home, server, &message.params()) {
                    Ok(cancelled) => cancelled.iter().for_each(|id| self.forget(id)),
                    Err(Refusal { cause, .. }) => {
                        tracing::warn!("a step from the agent's end was not logged: {cause}")
                    }
                }
                return Ok(output);
            }
            _ => {}
        }
        output.to_server.extend(whole(line));
        Ok(output)
    }

    fn call(&mut self, message: &Message<'_>, line: &[u8], id: &Id, call: Call<'_>) -> Output {
        let (open, request) = match self.role.open(&self.home, &call, self.parent.as_ref()) {
            Ok(opened) => opened,
            Err(refusal) => return Output::to_client(refusal.of_call(&call.tool).line(Some(id))),
        };
        let in_flight = InFlight { id: id.clone(), tool: call.tool, open };
        // Only now, so that a refused call takes no room.
        if let Err(refusal) = self.store(&call.task) {
            return self.withdraw(
                &in_flight,
                &refusal.of_call(&in_flight.tool),
                "its arguments could not be stored",
            );
        }
        let to_server = match in_flight.open {
            Open::Both(..) => whole(line),
            _ => message.with("params", &meta::with_steps(call.params, request.as_slice())),
        };
        self.pending.insert(id.key.clone(), Pending::Call(in_flight.into()));
        Output { to_server, ..Output::default() }
    }

    /// Returns what the server's end is told before the client's notification.
    fn cancel(&mut self, params: &Members<'_>) -> Vec<u8> {
        let Some(id) = params.get("requestId").and_then(Id::of) else { return Vec::new() };
        let Some(Pending::Call(call)) = self.pending.get(&id.key) else { return Vec::new() };
        // The client's own reason could be any text, so it stays out of the log.
        let error = Response::error(REQUEST_CANCELLED, "Request cancelled");
        let output = self.withdraw(call, &error, "the client cancelled the call");
        self.pending.insert(id.key, Pending::Cancelled);
        output.to_server
    }

    /// Gives up the call whose handoff the agent's end has cancelled.
    fn forget(&mut self, handoff: &HandoffId) {
        for pending in self.pending.values_mut() {
            if let Pending::Call(call) = pending
                && let Open::Server(work) = &call.open
                && work.ack().id() == handoff
            {
                *pending = Pending::Cancelled;
            }
        }
    }

    fn server_message(
        &mut self,
        message: &Message<'_>,
        line: &[u8],
    ) -> Result<Output, &'static str> {
        let unchanged = || Ok(Output::to_client(whole(line)));
        if message.method.is_some() {
            return unchanged();
        }
        // A client may match ids more loosely than this, and would take it for a call's result.
        let stray = "it answers no request in flight";
        let Some(id) = &message.id else {
            return if message.get("result").is_some() { Err(stray) } else { unchanged() };
        };
        let output = match self.pending.get(&id.key).ok_or(stray)? {
            Pending::Call(call) => {
                let response = Response::of(message).ok_or("its result is not an object")?;
                self.finish(call, &response, Some(line))
            }
            Pending::Cancelled if message.get("result").is_some() => Output::default(),
            Pending::List if let Some(result) = self.admitted_tools(message) => {
                Output::to_client(message.with("result", &result))
            }
            Pending::Cancelled | Pending::List | Pending::Other => unchanged()?,
        };
        self.pending.remove(&id.key);
        Ok(output)
    }

    /// A listing's result without the tools that no rule admits. `None` if it has no such tool.
    fn admitted_tools(&self, message: &Message<'_>) -> Option<Box<RawValue>> {
        let result: Members<'_> = message.members.read("result")?;
        let mut tools: Vec<&RawValue> = result.read("tools")?;
        let (listed, name) = (tools.len(), |tool| Members::of(tool)?.read::<ToolName>("name"));
        tools.retain(|tool| name(tool).is_some_and(|name| self.role.admits(&self.home, &name)));
        (tools.len() < listed).then(|| raw(&result.with("tools", &raw(&tools))))
    }

    /// Logs `response` as the call's result, and passes it on. `line` is how the server wrote it.
    fn finish(&self, call: &InFlight, response: &Response, line: Option<&[u8]>) -> Output {
        self.log_result(call, response, line).unwrap_or_else(|refusal| {
            let response = match (&call.open, meta::refusal(&response.members())) {
                (Open::Agent(..), Some(code)) => {
                    Refusal::new(&code, "the server's end did not admit it").of_call(&call.tool)
                }
                _ => refusal.of_result(&call.tool),
            };
            call.cancel(&response, "it has no signed result")
        })
    }

    fn log_result(
        &self,
        call: &InFlight,
        response: &Response,
        line: Option<&[u8]>,
    ) -> Result<Output, Refusal> {
        let id = Some(&call.id);
        match &call.open {
            Open::Both(agent, work) => {
                let (output, status) = self.stored_output(response);
                work.result_and_accept(output, status, agent)?;
                Ok(Output::to_client(line.map_or_else(|| response.line(id), whole)))
            }
            Open::Server(work) => {
                let (output, status) = self.stored_output(response);
                let steps = [work.ack().clone(), role::result(work, output, status)?];
                Ok(Output::to_client(response.wrapped(&steps).line(id)))
            }
            Open::Agent(agent, handoff) => {
                let unsigned = || {
                    Refusal::new(
                        "unsigned",
                        "the response is not signed, as `handseal mcp --server` would sign it at the server's end",
                    )
                };
                let steps = meta::steps(&response.members()).ok_or_else(unsigned)??;
                let response = response.unwrapped();
                let accept = role::accept(
                    &self.home,
                    agent,
                    handoff,
                    &steps,
                    self.stored_output(&response),
                )?;
                Ok(Output { to_client: response.line(id), to_server: meta::notification(&accept) })
            }
        }
    }

    /// Ends a call that the server has failed, with `error` as the result if its key is here.
    fn abandon(&self, call: &InFlight, error: &Response, reason: &str) -> Output {
        match call.open {
            Open::Agent(..) => call.cancel(error, reason),
            _ => self.finish(call, error, None),
        }
    }

    /// Ends a call that is no longer wanted, with a cancel if the agent's key is here.
    fn withdraw(&self, call: &InFlight, response: &Response, reason: &str) -> Output {
        match call.open {
            Open::Server(_) => self.finish(call, response, None),
            _ => call.cancel(response, reason),
        }
    }

    fn stored_output(&self, response: &Response) -> (Payload, Status) {
        let (output, status) = response.output();
        // The tool has run, so a full disk is no reason to lose its result, or to leave the handoff open.
        if let Err(Refusal { cause, .. }) = self.store(&output) {
            tracing::warn!("a result was not stored: {cause}");
        }
        (Payload::from(output), status)
    }

    fn store(&self, payload: &str) -> Result<(), Refusal> {
        if let Some(folder) = &self.folder {
            let file = folder.join(format!("{}.json", Payload::from(payload).0));
            handseal_fs::create(&file, payload.as_bytes())?;
        }
        Ok(())
    }
}

impl InFlight {
    fn cancel(&self, response: &Response, reason: &str) -> Output {
        let to_server =
            self.open.cancel(reason).as_ref().map(meta::notification).unwrap_or_default();
        Output { to_client: response.line(Some(&self.id)), to_server }
    }
}

impl Output {
    fn to_client(line: Vec<u8>) -> Self {
        Self { to_client: line, ..Self::default() }
    }
}

/// The line with its line feed, which the last of a stream may lack.
fn whole(line: &[u8]) -> Vec<u8> {
    [line.strip_suffix(b"\n").unwrap_or(line), b"\n"].concat()
}
