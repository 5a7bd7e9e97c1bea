//! What becomes of each line that begins or ends a call, and so needs the log.

use std::{path::PathBuf, sync::Arc};

use handseal::{
    Error, Home,
    handoff::{HandoffId, Kind, Payload, Status},
};

use crate::{
    call::Call,
    closing::Closing,
    message::{INVALID_PARAMS, Id, Invalid, Message, Output, Parsed, whole},
    meta,
    refusal::Refusal,
    response::Response,
    role::{self, Open, Role},
    router::{self, CALL, CANCELLED, FarEnd, InFlight, Logged, Pending, Routed, Router},
    task::Via,
};

const REQUEST_CANCELLED: i32 = -32800;

/// Stands between one client and one server. Its calls block until the log has answered.
pub struct Proxy {
    pub(crate) router: Arc<Router>,
    parent: Option<HandoffId>,
    folder: Option<PathBuf>,
    closing: Closing,
}

/// Why the calls in flight will get no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The server's output has ended.
    ServerEnded,
    /// The proxy is to stop.
    Stopped,
}

impl Proxy {
    /// A proxy that goes by the access rules of `home`.
    pub fn new(home: Home, role: Role) -> Self {
        role.warn_of_peers(&home);
        let router = Arc::new(Router::new(home, role));
        Self { router, parent: None, folder: None, closing: Closing::default() }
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

    /// The line that asks the far end whether it is a proxy. [`Role::Agent`] gives it once, and
    /// refuses each call until [`server_sent`](Self::server_sent) has had the answer.
    pub fn probe(&mut self) -> Option<Vec<u8>> {
        self.router.probe()
    }

    /// Takes a line from the client. A call is in the log by the time that this passes it on.
    pub fn client_sent(&mut self, line: &[u8]) -> Output {
        let parsed = Message::parse(line);
        match self.router.client_sent(&parsed, line) {
            Routed::Now(output) => output,
            Routed::Log(()) => self.log_client(&parsed, line),
        }
    }

    /// Takes a line from the server. A result is in the log by the time that this passes it on.
    pub fn server_sent(&mut self, line: &[u8]) -> Output {
        self.log_server(&Message::parse(line), line)
    }

    /// Ends the handoff of each call in flight. Only another proxy is told: a client learns it
    /// from the end of its input, as it would with no proxy.
    pub fn close(mut self, ending: Ending) -> Output {
        let (error, mut all) = (Response::closed(), Output::default());
        let state = self.router.state();
        let awaited = state.in_flight().filter(|it| it.via != Via::TaskStatus);
        let awaited = awaited.map(|it| (it.call.clone(), Some(it.id.clone())));
        let calls =
            Vec::from_iter(awaited.chain(state.tasks.values().map(|it| (it.clone(), None))));
        drop(state);
        for (call, id) in calls.into_iter().filter(|(call, _)| !call.has_ended()) {
            let (response, to_server) = match ending {
                Ending::ServerEnded => self.abandon(&call, error.clone(), "the server ended"),
                Ending::Stopped => self.withdraw(&call, error.clone(), "the proxy was stopped"),
            };
            all.to_client.extend(id.map(|id| response.line(Some(&id))).unwrap_or_default());
            all.to_server.extend(to_server);
        }
        all.to_server.extend(self.closing.close());
        all
    }

    /// Once the client has no more to send, cancels the tasks that it is not waiting for. Returns
    /// what the far end is told, and whether that will have more steps to be told of.
    pub(crate) fn wind_down(&mut self) -> (Vec<u8>, bool) {
        let state = self.router.state();
        let awaited = Vec::from_iter(state.in_flight().map(|it| it.call.open.id()));
        let is_left = |call: &&Arc<Logged>| !call.has_ended() && !awaited.contains(&call.open.id());
        let left = Vec::from_iter(state.tasks.values().filter(is_left).cloned());
        let has_more = !awaited.is_empty() && matches!(self.router.role, Role::Agent { .. });
        drop(state);
        let mut told = self.closing.catch_up();
        for call in left {
            told.extend(self.cancel(&call, "the client did not fetch the task's outcome"));
        }
        (told, has_more)
    }

    /// Takes a line of the client's that the router has left for the log.
    pub(crate) fn log_client(&mut self, parsed: &Parsed<'_>, line: &[u8]) -> Output {
        let Ok(message) = parsed else { return Output::default() };
        let mut output = Output::default();
        match (message.method.as_deref(), &message.id) {
            (Some(CALL), Some(id)) => {
                output = self.call(message, line, id).unwrap_or_else(|refused| {
                    self.router.state().pending.remove(&id.key);
                    refused
                });
            }
            (Some(CANCELLED), _) => {
                output.to_server = [self.client_cancelled(message), whole(line)].concat();
            }
            _ => self.record_last(message),
        }
        output.to_server.extend(self.closing.catch_up());
        output
    }

    /// Takes any line of the server's. Its call may have been cancelled while it waited for its turn.
    pub(crate) fn log_server(&mut self, parsed: &Parsed<'_>, line: &[u8]) -> Output {
        let request = match self.router.server_sent(parsed, line) {
            Routed::Now(output) => return output,
            Routed::Log(request) => request,
        };
        let response = (parsed.as_ref().map_err(|invalid| &*invalid.cause))
            .and_then(|message| Response::among(&message.members)?.ok_or("it has no result"));
        let mut output =
            response.and_then(|it| self.respond(&request, &it, line)).unwrap_or_else(|cause| {
                let error = router::invalid_response(line, cause);
                let (response, to_server) =
                    self.abandon(&request.call, error, "the server's response was invalid");
                Output { to_client: response.line(Some(&request.id)), to_server }
            });
        self.router.state().pending.remove(&request.id.key);
        output.to_server.extend(self.closing.catch_up());
        output
    }

    /// Fails with what is sent for a call that goes no further.
    fn call(&mut self, message: &Message<'_>, line: &[u8], id: &Id) -> Result<Output, Output> {
        let call = Call::parse(message.params()).map_err(|cause| {
            router::not_passed_on(Invalid { id: Some(id.clone()), code: INVALID_PARAMS, cause })
        })?;
        let Router { home, role, .. } = &*self.router;
        let opened =
            self.check_far_end().and_then(|()| role.open(home, &call, self.parent.as_ref()));
        let (open, request) = opened
            .map_err(|refusal| Output::to_client(refusal.of_call(&call.tool).line(Some(id))))?;
        self.closing.log_answered();
        let logged = Logged::new(call.tool, open);
        // Only now, so that a refused call takes no room.
        if let Err(refusal) = self.store(&call.task) {
            let refused = refusal.of_call(&logged.tool);
            let (response, to_server) =
                self.withdraw(&logged, refused, "its arguments could not be stored");
            return Err(Output { to_client: response.line(Some(id)), to_server });
        }
        let via = Via::Call { asks_for_task: call.params.get("task").is_some() };
        let to_server = match logged.open {
            Open::Both(..) => whole(line),
            _ => message.with("params", &meta::with_steps(call.params, request.as_slice())),
        };
        let in_flight = InFlight { id: id.clone(), via, call: logged.into() };
        self.router.state().pending.insert(id.key.clone(), Pending::Call(in_flight));
        Ok(Output { to_server, ..Output::default() })
    }

    /// A plain server would run the call, and its unsigned result would then be held back.
    fn check_far_end(&self) -> Result<(), Refusal> {
        let Role::Agent { server, .. } = &self.router.role else { return Ok(()) };
        let found = match self.router.state().far_end {
            FarEnd::Proxy => return Ok(()),
            FarEnd::Other => "the command is not one",
            FarEnd::Unknown | FarEnd::Asked => "the command has not answered as one",
        };
        let name = server.as_str().split('@').next().unwrap_or_default();
        let reason = format!(
            "this proxy does not sign for \"{server}\", so a second proxy must, but {found}. Put `handseal mcp --server {name} --` before the server's command, in a home that has its key, or run this proxy in a home with both keys and without --remote"
        );
        Err(Refusal::new("no-proxy", reason))
    }

    /// Returns what the server's end is told before the client's notification.
    fn client_cancelled(&mut self, notification: &Message<'_>) -> Vec<u8> {
        let mut state = self.router.state();
        let pending = notification.cancelled().and_then(|id| state.pending.get_mut(&id.key));
        let Some(pending) = pending else { return Vec::new() };
        let Pending::Call(InFlight { call, via: Via::Call { .. }, .. }) = pending else {
            return Vec::new();
        };
        let call = call.clone();
        *pending = Pending::Cancelled;
        drop(state);
        // The client's own reason could be any text, so it stays out of the log.
        let error = Response::error(REQUEST_CANCELLED, "Request cancelled");
        self.withdraw(&call, error, "the client cancelled the call").1
    }

    /// Logs the accept or the cancel that the agent's end has sent.
    fn record_last(&mut self, notification: &Message<'_>) {
        let Router { home, role: Role::Server(server), .. } = &*self.router else { return };
        let step = match role::last_step(home, server, &notification.params()) {
            Ok(step) => step,
            Err(Refusal { cause, .. }) => {
                return tracing::warn!("a step from the agent's end was not logged: {cause}");
            }
        };
        let (id, server, router) = (step.id().clone(), server.clone(), self.router.clone());
        self.closing.take(&id, move || {
            if role::record(&server, &step)? && step.body().step.kind() == Kind::Cancel {
                router.state().forget(step.id());
            }
            Ok(None)
        });
    }

    /// Fails with the reason why the response is invalid.
    fn respond(
        &mut self,
        InFlight { id, via, call }: &InFlight,
        response: &Response,
        line: &[u8],
    ) -> Result<Output, &'static str> {
        let mut to_server = Vec::new();
        if let Some(task) = via.handle(response) {
            self.router.state().add_task(task, call)?;
        } else if *via == Via::TaskStatus && response.inside()?.is_none() {
            to_server = self.cancel(call, "the task was cancelled");
        } else {
            let (changed, to_server) = self.finish(call, *via, response);
            let to_client = changed.map_or_else(|| whole(line), |it| it.line(Some(id)));
            return Ok(Output { to_client, to_server });
        }
        Ok(Output { to_client: whole(line), to_server })
    }

    /// Logs the outcome in `response` as the call's result. Returns what the client gets in its
    /// place, if anything, and what the far end is told.
    fn finish(
        &mut self,
        call: &Logged,
        via: Via,
        response: &Response,
    ) -> (Option<Response>, Vec<u8>) {
        let logged = self.log_result(call, via, response);
        call.end();
        logged.unwrap_or_else(|refusal| {
            let withheld = match via {
                Via::TaskStatus => refusal.of_status(&call.tool),
                _ => refusal.of_result(&call.tool),
            };
            let to_server = match &call.open {
                // The log is to show what the tool did, though the client never got it.
                Open::Both(_, work) | Open::Server(work) if refusal.is_outage() => {
                    let (work, (output, status)) =
                        (work.clone(), self.stored_output(via, response));
                    self.closing.take(call.open.id(), move || {
                        role::result(&work, output, status).map(|_| None)
                    })
                }
                _ => self.cancel(call, "it has no signed result"),
            };
            (Some(withheld), to_server)
        })
    }

    fn log_result(
        &mut self,
        call: &Logged,
        via: Via,
        response: &Response,
    ) -> Result<(Option<Response>, Vec<u8>), Refusal> {
        match &call.open {
            Open::Both(agent, work) => {
                let (output, status) = self.stored_output(via, response);
                self.closing.retry(|| Ok(work.result_and_accept(output, status, agent)?))?;
                Ok((None, Vec::new()))
            }
            Open::Server(work) => {
                let (output, status) = self.stored_output(via, response);
                let result = self.closing.retry(|| role::result(work, output, status))?;
                Ok((Some(response.wrapped(&[work.ack().clone(), result])), Vec::new()))
            }
            Open::Agent(agent, handoff) => {
                let result = response.members();
                let steps = meta::steps(&result)
                    .ok_or_else(|| Refusal::unsigned_response(meta::refusal(&result)))??;
                let response = response.unwrapped();
                let (output, home) = (self.stored_output(via, &response), &self.router.home);
                let accept =
                    self.closing.retry(|| role::accept(home, agent, handoff, &steps, output))?;
                Ok((Some(response), meta::notification(&accept)))
            }
        }
    }

    /// Ends a call that the server has failed, with `error` as the result if its key is here.
    fn abandon(
        &mut self,
        call: &Logged,
        error: Response,
        reason: &'static str,
    ) -> (Response, Vec<u8>) {
        match call.open {
            Open::Agent(..) => (error, self.cancel(call, reason)),
            _ => self.fail(call, error),
        }
    }

    /// Ends a call that is no longer wanted, with a cancel if the agent's key is here.
    fn withdraw(
        &mut self,
        call: &Logged,
        error: Response,
        reason: &'static str,
    ) -> (Response, Vec<u8>) {
        match call.open {
            Open::Server(_) => self.fail(call, error),
            _ => (error, self.cancel(call, reason)),
        }
    }

    fn fail(&mut self, call: &Logged, error: Response) -> (Response, Vec<u8>) {
        let (changed, to_server) = self.finish(call, Via::TaskResult, &error);
        (changed.unwrap_or(error), to_server)
    }

    /// Signs a cancel if the agent's key is here. Returns what the far end is told.
    fn cancel(&mut self, call: &Logged, reason: &'static str) -> Vec<u8> {
        let (Open::Both(agent, _) | Open::Agent(agent, _)) = &call.open else { return Vec::new() };
        let (agent, id) = (agent.clone(), call.open.id().clone());
        let has_far_end = matches!(call.open, Open::Agent(..));
        call.end();
        self.closing.take(call.open.id(), move || {
            Ok(Some(agent.cancel(&id, Some(reason))?).filter(|_| has_far_end))
        })
    }

    fn stored_output(&self, via: Via, response: &Response) -> (Payload, Status) {
        let inside = (via == Via::TaskStatus).then(|| response.inside().ok()?).flatten();
        let (output, status) = inside.as_ref().unwrap_or(response).output();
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
