//! The A2A rules, for `../lib/a2a`.

use std::sync::{Arc, Mutex, mpsc};

use handseal::{Code, flow};
use handseal_a2a::{self as a2a, ClientOptions, Error, Hashed, Host, Mode, Next, Start, Wire};
use handseal_bindings::a2a::{Keep, host, mode};
use handseal_core::lock;
use napi::{
    Env, Status,
    bindgen_prelude::{Buffer, FnArgs, ToNapiValue},
    threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode},
};
use napi_derive::napi;

use crate::{
    home::Home,
    promise::{Promise, at_once, promise},
};

type ToKeep = FnArgs<(String, &'static str, Buffer, Kept)>;

/// It is weak: it keeps the process alive only through a call that waits for it.
type KeepFunction = ThreadsafeFunction<ToKeep, (), ToKeep, Status, false, true>;

/// The way back to the thread that waits for `keep`.
#[napi]
pub struct Kept(mpsc::Sender<Option<String>>);

#[napi]
impl Kept {
    #[napi]
    pub fn settle(&self, failure: Option<String>) {
        let _ = self.0.send(failure);
    }
}

/// The name of a body's type, and its JSON.
#[napi(object)]
pub struct Body {
    pub kind: String,
    pub json: String,
}

/// A home, the function that keeps what is hashed, and the mode.
#[napi(js_name = "A2aSetup")]
pub struct A2aSetup(Arc<dyn Host>, Mode);

#[napi]
impl A2aSetup {
    #[napi(constructor)]
    pub fn new(home: &Home, named_mode: String, keep: Option<KeepFunction>) -> napi::Result<Self> {
        let mode =
            mode(&named_mode).map_err(|cause| napi::Error::new(Status::InvalidArg, cause))?;
        Ok(Self(host(&home.0, keep.map(waiting_for)), mode))
    }

    #[napi]
    pub fn client<'env>(
        &self,
        env: &'env Env,
        agent: String,
        to: String,
        boundary: bool,
        deadline: Option<String>,
    ) -> napi::Result<Promise<'env>> {
        let (host, options) = (self.0.clone(), ClientOptions { boundary, deadline, mode: self.1 });
        run(env, move || a2a::Client::new(host, &agent, &to, options).map(A2aClient))
    }

    #[napi]
    pub fn server<'env>(
        &self,
        env: &'env Env,
        agent: Option<String>,
        card: String,
    ) -> napi::Result<Promise<'env>> {
        let (host, mode) = (self.0.clone(), self.1);
        run(env, move || {
            let server = match agent {
                Some(agent) => a2a::Server::new(host, &agent, mode),
                None => a2a::Server::for_card(host, &card, mode),
            };
            Ok(A2aServer(server?.into()))
        })
    }
}

#[napi]
pub struct A2aClient(a2a::Client);

#[napi]
impl A2aClient {
    #[napi]
    pub fn call(&self, in_milliseconds: bool) -> A2aClientCall {
        let call = if in_milliseconds { self.0.call().in_milliseconds() } else { self.0.call() };
        A2aClientCall(Arc::new(call.into()))
    }

    #[napi]
    pub fn notification<'env>(&self, env: &'env Env, event: Body) -> napi::Result<Promise<'env>> {
        let client = self.0.clone();
        run(env, move || client.notification(event.into()).map(Body::from))
    }
}

#[napi]
pub struct A2aClientCall(Arc<Mutex<a2a::ClientCall>>);

#[napi]
impl A2aClientCall {
    /// The body and the header to send.
    #[napi]
    pub fn sign<'env>(
        &self,
        env: &'env Env,
        request: Body,
        versions: Vec<String>,
    ) -> napi::Result<Promise<'env>> {
        let sent = |sent: a2a::Sent| (Body::from(sent.body), sent.header);
        locked(env, &self.0, move |call| Ok(call.sign(&request.into(), &versions)?.map(sent)))
    }

    #[napi]
    pub fn receive<'env>(
        &self,
        env: &'env Env,
        reply: Body,
        streams: bool,
    ) -> napi::Result<Promise<'env>> {
        locked(env, &self.0, move |call| call.receive(reply.into(), streams).map(Body::from))
    }

    #[napi]
    pub fn receive_at_once(&self, event: Body) -> napi::Result<Option<Body>> {
        at_once(|| Ok(lock(&self.0).receive_at_once(&event.into()).map_err(typed)?.map(Body::from)))
    }
}

#[napi]
pub struct A2aServer(Arc<a2a::Server>);

/// A call, with what never changes in it. That is outside its lock, for which the event loop must not wait.
#[napi(object, object_from_js = false)]
pub struct Admitted {
    pub native: A2aServerCall,
    pub name: String,
    pub note: String,
    pub task_id: String,
    pub opens: bool,
}

#[napi]
impl A2aServer {
    /// The call, and the body to handle.
    #[napi]
    pub fn admit<'env>(
        &self,
        env: &'env Env,
        request: Body,
        header: Option<String>,
        versions: Vec<String>,
    ) -> napi::Result<Promise<'env>> {
        let server = self.0.clone();
        run(env, move || {
            let (call, handled) = server.admit(request.into(), header.as_deref(), &versions)?;
            let call = call.map(|call| Admitted {
                name: call.caller().into(),
                note: call.note().into(),
                task_id: call.task_id().into(),
                opens: call.opens(),
                native: A2aServerCall(Arc::new(call.into())),
            });
            Ok((call, Body::from(handled)))
        })
    }

    #[napi]
    pub fn finish<'env>(&self, env: &'env Env, task: String) -> napi::Result<Promise<'env>> {
        let server = self.0.clone();
        run(env, move || {
            server.finish(&task);
            Ok(())
        })
    }

    #[napi]
    pub fn notification<'env>(
        &self,
        env: &'env Env,
        task: String,
        event: Body,
    ) -> napi::Result<Promise<'env>> {
        let server = self.0.clone();
        run(env, move || Ok(Body::from(server.notification(&task, event.into()))))
    }
}

#[napi]
pub struct A2aServerCall(Arc<Mutex<a2a::ServerCall>>);

#[napi]
impl A2aServerCall {
    #[napi]
    pub fn owns_context<'env>(&self, env: &'env Env, id: String) -> napi::Result<Promise<'env>> {
        locked(env, &self.0, move |call| call.owns_context(&id))
    }

    #[napi]
    pub fn start<'env>(
        &self,
        env: &'env Env,
        context: String,
        names_context: bool,
        neighbour: Option<String>,
        stored: Option<String>,
        related: Vec<String>,
    ) -> napi::Result<Promise<'env>> {
        let start = Start { context, names_context, neighbour, stored, related };
        locked(env, &self.0, move |call| call.start(&start))
    }

    #[napi]
    pub fn visible<'env>(&self, env: &'env Env, tasks: Vec<String>) -> napi::Result<Promise<'env>> {
        locked(env, &self.0, move |call| call.visible(&tasks))
    }

    #[napi]
    pub fn reply<'env>(&self, env: &'env Env, reply: Body) -> napi::Result<Promise<'env>> {
        locked(env, &self.0, |call| call.reply(reply.into(), None).map(Body::from))
    }

    /// The events to send, and whether one is held. With no event, the stream is quiet or has `ended`.
    #[napi]
    pub fn stream<'env>(
        &self,
        env: &'env Env,
        event: Option<Body>,
        stored: Option<String>,
        ended: bool,
    ) -> napi::Result<Promise<'env>> {
        let otherwise = if ended { Next::End } else { Next::Quiet };
        let next = event.map_or(otherwise, |event| Next::Event(event.into(), stored));
        locked(env, &self.0, |call| {
            Ok((Vec::from_iter(call.stream(next)?.into_iter().map(Body::from)), call.holds()))
        })
    }

    #[napi]
    pub fn stream_at_once(&self, event: Body) -> napi::Result<Option<(Vec<Body>, bool)>> {
        at_once(|| {
            let mut call = lock(&self.0);
            let ready = call.stream_at_once(&event.into()).map_err(typed)?;
            Ok(ready.map(|ready| (ready.into_iter().map(Body::from).collect(), call.holds())))
        })
    }

    #[napi]
    pub fn release<'env>(&self, env: &'env Env) -> napi::Result<Promise<'env>> {
        locked(env, &self.0, |call| {
            call.release();
            Ok(())
        })
    }

    #[napi]
    pub fn fail<'env>(&self, env: &'env Env, failure: String) -> napi::Result<Promise<'env>> {
        locked(env, &self.0, move |call| {
            call.fail(&failure);
            Ok(())
        })
    }
}

#[napi(js_name = "a2aIsFinal")]
pub fn a2a_is_final(state: String) -> bool {
    a2a::is_final(&state)
}

#[napi(js_name = "a2aPaginate")]
pub fn a2a_paginate(
    env: &Env,
    tasks: Vec<(String, String)>,
    token: String,
    size: u32,
) -> napi::Result<Promise<'_>> {
    run(env, move || {
        let page = a2a::paginate(&tasks, &token, size as usize)?;
        Ok((Vec::from_iter(page.chosen.into_iter().map(|at| at as u32)), page.token))
    })
}

/// The extension's URI, the header, the look-ahead in milliseconds, and the note for an unguarded call.
#[napi(js_name = "a2aConstants")]
pub fn a2a_constants() -> (&'static str, &'static str, f64, String) {
    (a2a::EXTENSION, a2a::HEADER, a2a::LOOKAHEAD.as_secs_f64() * 1000.0, a2a::unverified_note())
}

fn waiting_for(keep: KeepFunction) -> Keep {
    Box::new(move |Hashed { interaction_id, kind, content }| {
        let (kept, answered) = mpsc::channel();
        let asked = (interaction_id.into(), kind, content.to_vec().into(), Kept(kept));
        keep.call(asked.into(), ThreadsafeFunctionCallMode::NonBlocking);
        let failure = answered.recv().unwrap_or_else(|_| Some("it will never answer".into()));
        failure.map_or(Ok(()), |cause| Err(format!("keep failed: {cause}").into()))
    })
}

fn run<T: ToNapiValue + Send + 'static>(
    env: &Env,
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> napi::Result<Promise<'_>> {
    promise(env, || work().map_err(typed))
}

fn typed(error: Error) -> anyhow::Error {
    match error {
        Error::Handseal(cause) => cause.into(),
        Error::Keep(cause) => flow::Error::Host(Code::Unavailable, cause).into(),
    }
}

fn locked<'env, Call: Send + 'static, T: ToNapiValue + Send + 'static>(
    env: &'env Env,
    call: &Arc<Mutex<Call>>,
    work: impl FnOnce(&mut Call) -> Result<T, Error> + Send + 'static,
) -> napi::Result<Promise<'env>> {
    let call = call.clone();
    run(env, move || work(&mut lock(&call)))
}

impl From<Body> for Wire {
    fn from(Body { kind, json }: Body) -> Self {
        Self { kind, json }
    }
}

impl From<Wire> for Body {
    fn from(Wire { kind, json }: Wire) -> Self {
        Self { kind, json }
    }
}
