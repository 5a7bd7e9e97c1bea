//! A client of a gateway. One function of JavaScript's hears of all that happens.

use handseal_bindings::{
    Remote,
    client::{self, Bridge, Call, Notice},
};
use napi::{
    Env, Status,
    bindgen_prelude::FnArgs,
    threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode},
};
use napi_derive::napi;
use serde_json::from_str;

use crate::{
    home::Home,
    promise::{Promise, failure, promise, spawn, wrong_type},
};

/// A notice's kind, number, JSON and scope, and its error's message as `failure` words it.
type Members = FnArgs<(&'static str, u32, Option<String>, Option<Scope>, Option<String>)>;

/// It keeps the process alive until the client is closed, as a socket does.
type Listener = ThreadsafeFunction<Members, (), Members, Status, false>;

#[napi]
pub struct Scope(client::Scope);

#[napi]
pub struct Client(Bridge);

/// `given` has the agent's session and its gateway.
#[napi]
pub fn open_client<'env>(
    env: &'env Env,
    home: &Home,
    given: String,
    listener: Listener,
) -> napi::Result<Promise<'env>> {
    let (session, gateway): (String, Remote) = from_str(&given).map_err(wrong_type)?;
    let notify = move |notice| {
        listener.call(members(notice), ThreadsafeFunctionCallMode::NonBlocking);
    };
    let slot = home.0.clone();
    promise(env, move || Ok(Client(Bridge::new(&slot, &session, &gateway, notify)?)))
}

#[napi]
impl Client {
    #[napi]
    pub fn start(&self, id: u32, call: String, scope: Option<&Scope>) -> napi::Result<()> {
        let call = Call::read(&call).map_err(|it| napi::Error::new(Status::InvalidArg, it))?;
        self.0.start(id, call, scope.map(|run| &run.0)).map_err(|error| failure(&error))
    }

    #[napi]
    pub fn finish(&self, run: u32, reply: Option<String>, failure: Option<String>) {
        self.0.finish(run, failure.map_or(Ok(reply), Err));
    }

    #[napi]
    pub fn close(&self) {
        let bridge = self.0.clone();
        spawn(move || bridge.close());
    }
}

/// For a worker thread that ends with its client open. The agent would be given runs that nobody does.
impl Drop for Client {
    fn drop(&mut self) {
        self.close();
    }
}

fn members(notice: Notice) -> Members {
    let words = |error| failure(&error).reason;
    FnArgs::from(match notice {
        Notice::Done(id, Ok(json)) => ("done", id, Some(json), None, None),
        Notice::Done(id, Err(error)) => ("done", id, None, None, Some(words(error))),
        Notice::Run(id, json, run) => ("run", id, Some(json), Some(Scope(run)), None),
        Notice::Cancelled(id) => ("cancelled", id, None, None, None),
        Notice::Closed(error) => ("closed", 0, None, None, error.map(words)),
    })
}
