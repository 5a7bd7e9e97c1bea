//! A client for another language's runtime: no call blocks, and all that crosses is JSON text.
//!
//! The runtime numbers its calls, and is told of their ends and of runs as [`Notice`]s.

mod call;
mod closable;
mod lent;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, mpsc},
    thread,
};

use anyhow::Result;
pub use call::Call;
use closable::{Closable, closed};
use handseal::flow::{Client, Error, Reply, Run, Serving};
use handseal_core::lock;
use lent::Lent;
use serde_json::json;

use crate::{Remote, slot::Slot, warnings::COLLECTOR};

/// A connected agent, as the Python and Node packages drive it. Clones are the same client.
#[derive(Clone)]
pub struct Bridge(Arc<Mutex<Option<Open>>>);

/// What a [`Bridge`] tells its runtime.
pub enum Notice {
    /// The call with this number has ended, and this is its JSON.
    Done(u32, Result<String>),
    /// A run is to be done, and then [finished](Bridge::finish) under this number.
    Run(u32, String, Scope),
    /// That run's reply is no longer wanted. It holds its session until it is finished.
    Cancelled(u32),
    /// The client is closed: by [`Bridge::close`] or, with an error, because the gateway keeps
    /// refusing its key. Nothing follows.
    Closed(Option<anyhow::Error>),
}

/// Makes a call one from inside a run.
pub struct Scope(Client);

struct Open {
    client: Client,
    credentials: Lent,
    transport: Closable,
    notify: Box<dyn Fn(Notice) + Send>,
    calls: HashSet<u32>,
    runs: HashMap<u32, mpsc::Sender<Reply>>,
    last_run: u32,
    serving: Vec<Arc<Serving>>,
}

impl Bridge {
    /// Connects nothing yet. `notify` must not block or call back in, and is dropped at the close.
    pub fn new(
        slot: &Arc<Slot>,
        session: &str,
        gateway: &Remote,
        notify: impl Fn(Notice) + Send + 'static,
    ) -> Result<Self> {
        let credentials = Lent::new(slot, session)?;
        let transport = Closable::new(gateway.socket(&slot.home()?)?);
        Ok(Self(Arc::new(Mutex::new(Some(Open {
            client: Client::new(credentials.clone(), transport.clone()),
            credentials,
            transport,
            notify: Box::new(notify),
            calls: HashSet::new(),
            runs: HashMap::new(),
            last_run: 0,
            serving: Vec::new(),
        })))))
    }

    /// Starts a call on a thread of its own, since it may wait for hours. Unless this fails, a
    /// [`Notice::Done`] follows.
    pub fn start(&self, id: u32, call: Call, scope: Option<&Scope>) -> Result<()> {
        let (bridge, open) = (self.clone(), &mut *lock(&self.0));
        let open = open.as_mut().ok_or_else(|| closed("the client is closed: connect again"))?;
        let client = scope.map_or(&open.client, |run| &run.0).clone();
        spawn(move || {
            let done = call.make(&client, || bridge.serve(&client));
            if let Some(open) = &mut *lock(&bridge.0) {
                open.calls.remove(&id);
                let done = done.map(|json| json.to_string()).map_err(Into::into);
                (open.notify)(Notice::Done(id, done));
            }
        })?;
        open.calls.insert(id);
        Ok(())
    }

    /// Ends a run with its reply, none, or the text of its failure.
    pub fn finish(&self, run: u32, reply: Result<Option<String>, String>) {
        if let Some(waiting) = lock(&self.0).as_mut().and_then(|open| open.runs.remove(&run)) {
            let _ = waiting.send(reply.map_err(Into::into));
        }
    }

    /// Disconnects, cancels the runs, and fails the calls that wait.
    pub fn close(&self) {
        self.end(None);
    }

    fn end(&self, cause: Option<anyhow::Error>) {
        let Some(open) = lock(&self.0).take() else { return };
        open.serving.iter().for_each(|serving| serving.stop());
        open.transport.close();
        open.credentials.give_back();
        open.runs.keys().for_each(|run| (open.notify)(Notice::Cancelled(*run)));
        for call in &open.calls {
            let error = closed("the client was closed meanwhile: what it sent may have arrived");
            (open.notify)(Notice::Done(*call, Err(error.into())));
        }
        (open.notify)(Notice::Closed(cause));
    }

    fn serve(&self, client: &Client) -> Result<(), Error> {
        let (responder, watcher) = (self.clone(), self.clone());
        let serving = Arc::new(client.serve(move |run: &Run| responder.respond(run))?);
        match &mut *lock(&self.0) {
            Some(open) => open.serving.push(serving.clone()),
            None => return Ok(()),
        }
        spawn(move || {
            if let Err(error) = serving.wait() {
                tracing::warn!("the client is closed: {error}");
                watcher.end(Some(error.into()));
            }
        })
    }

    fn respond(&self, run: &Run) -> Reply {
        let members = json!({
            "message": run.message,
            "context": run.extra_system_prompt,
            // Without a signature, the name is only the gateway's word.
            "sender": run.sender.as_ref().filter(|_| run.verified),
            "verified": run.verified,
            "session": run.session_key,
            "step": run.step,
            "label": run.label,
            "handoff": run.handoff,
            "attachments": run.attachments,
        });
        let (finish, finished) = mpsc::channel();
        let id = lock(&self.0).as_mut().map(|open| {
            open.last_run = open.last_run.wrapping_add(1);
            open.runs.insert(open.last_run, finish);
            (open.notify)(Notice::Run(
                open.last_run,
                members.to_string(),
                Scope(run.client().clone()),
            ));
            open.last_run
        });
        let bridge = self.clone();
        run.on_cancel(move || {
            if let (Some(open), Some(id)) = (&*lock(&bridge.0), id) {
                (open.notify)(Notice::Cancelled(id));
            }
        });
        finished.recv().unwrap_or_else(|_| Err("the agent's client was closed".into()))
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let work = || tracing::dispatcher::with_default(&COLLECTOR, work);
    thread::Builder::new().name("handseal-call".into()).spawn(work).map(drop).map_err(Error::Thread)
}
