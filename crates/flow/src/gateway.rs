//! A running gateway: its thread, and the way in for connections.

mod cipher;
mod clock_watch;
pub(crate) mod connection;
mod election;
mod event_loop;
mod leader;
mod log_calls;
mod packet;
mod relay;
pub(crate) mod repair;
mod shared;
pub(crate) mod stats;
mod sync;

use std::{
    io,
    sync::{Arc, Mutex, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use event_loop::EventLoop;
use handseal_core::lock;
use shared::{Input, Shared};

use crate::{Error, Host, ServerConnection, Sink, Stats, Transport, Witness};

const IN_PROCESS: &str = "in-process";
/// An event loop that has begun no round for this long is not healthy.
const STALL: Duration = Duration::from_secs(5);
/// After this long it is not waited for. A wait for a stuck lock ends sooner, and senders are told.
const STUCK: Duration = Duration::from_secs(8);

/// A running gateway. Clones share it, and it stops when the last one is dropped.
#[derive(Clone)]
pub struct Gateway(Arc<Running>);

struct Running {
    shared: Arc<Shared>,
    event_loop: Mutex<Option<JoinHandle<()>>>,
}

impl Gateway {
    /// Starts a gateway on the keys, settings and store of a home or a checker, in a thread of its own.
    ///
    /// Fails if the store cannot be written, or if it is a folder that another gateway is using.
    pub fn start(host: &impl Host) -> Result<Self, Error> {
        let (inputs, received) = mpsc::channel();
        let shared = Arc::new(Shared::new(host.checker()?, host.key_files(), inputs)?);
        let event_loop = EventLoop::new(shared.clone())?;
        let event_loop = thread::Builder::new()
            .name("handseal-gateway".into())
            .spawn(move || event_loop.run(&received))
            .map_err(Error::Thread)?;
        Ok(Self(Arc::new(Running { shared, event_loop: Mutex::new(Some(event_loop)) })))
    }

    /// Takes a new connection, and sends it a challenge through `outbox`.
    ///
    /// `is_own_host` says whether a name that a client dialled is this gateway's.
    pub fn accept(
        &self,
        outbox: Box<dyn Sink>,
        is_own_host: impl Fn(&str) -> bool + Send + 'static,
    ) -> Result<ServerConnection, Error> {
        ServerConnection::new(self.0.shared.clone(), outbox, Box::new(is_own_host))
    }

    /// The most bytes in one frame, under the settings now in force.
    pub fn max_frame_bytes(&self) -> usize {
        self.0.shared.checker.settings().max_frame_bytes()
    }

    /// `Err` with the cause while messages cannot be logged or kept, or are not being dealt with.
    pub fn health(&self) -> Result<(), String> {
        let shared = &self.0.shared;
        let outage = lock(&shared.outage).clone();
        outage
            .or_else(|| shared.last_keys().problem)
            .or_else(|| shared.checker.last_failure())
            .or_else(|| {
                let stalled = lock(&shared.last_round).elapsed();
                let seconds = stalled.as_secs();
                (stalled > STALL).then(|| format!("the gateway has been held up for {seconds} s"))
            })
            .map_or(Ok(()), Err)
    }

    /// Its counters.
    pub fn stats(&self) -> Stats {
        lock(&self.0.shared.stats).clone()
    }

    /// The log's witnesses, as its home last read them. This never waits for the store.
    pub fn witnesses(&self) -> Vec<Witness> {
        self.0.shared.checker.evidence().last_witnesses()
    }

    /// Returns once the gateway has read its clock and dealt with all that it had been sent.
    #[doc(hidden)]
    pub fn wait_until_idle(&self) {
        let (done, idle) = mpsc::channel();
        let _ = self.0.shared.inputs.send(Input::WaitUntilIdle(done));
        let _ = idle.recv();
    }

    /// Takes no more messages, gives runs up to `grace` to end, tells whoever still waits, and
    /// closes every connection. A gateway that is stuck is left to do so when it can.
    pub fn stop(&self, grace: Duration) {
        self.0.stop(grace);
    }
}

impl Running {
    fn stop(&self, grace: Duration) {
        let _ = self.shared.inputs.send(Input::Stop(grace));
        let Some(event_loop) = lock(&self.event_loop).take() else { return };
        while !event_loop.is_finished() {
            if lock(&self.shared.last_round).elapsed() > STUCK {
                return tracing::warn!("the gateway is stuck, and is no longer waited for");
            }
            thread::sleep(Duration::from_millis(1));
        }
        let _ = event_loop.join();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop(Duration::ZERO);
    }
}

impl Transport for Gateway {
    fn host(&self) -> &str {
        IN_PROCESS
    }

    fn open(&self, inbox: Box<dyn Sink>) -> io::Result<Box<dyn Sink>> {
        let connection = self.accept(inbox, |host| host == IN_PROCESS).map_err(io::Error::other)?;
        Ok(Box::new(InProcess(Mutex::new(Some(connection)))))
    }
}

struct InProcess(Mutex<Option<ServerConnection>>);

impl Sink for InProcess {
    fn send(&self, frame: String) {
        let mut open = lock(&self.0);
        if open.as_mut().is_some_and(|connection| connection.submit(&frame, ()).is_err()) {
            *open = None;
        }
    }
}
