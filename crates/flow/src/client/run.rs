//! A run as an agent sees it, and what an agent has to be.

use std::{
    ops::Deref,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use handseal_core::lock;
use handseal_gateway::{
    Reason, Step,
    flow::protocol::frame::{Assignment, Signed},
};

use super::Client;

/// What a run comes to: a reply, none, or an error whose text is passed to whoever waits.
pub type Reply = Result<Option<String>, Box<dyn std::error::Error + Send + Sync>>;

/// An agent's behaviour. Any `Fn(&Run) -> Reply` is one.
pub trait Responder: Send + Sync + 'static {
    /// Does one run, on a thread of its own. A session has one run at a time.
    fn respond(&self, run: &Run) -> Reply;

    /// Whether runs look at [`Run::take_steered`]. If not, announces wait for the run to end.
    fn steers(&self) -> bool {
        false
    }
}

impl<F: Fn(&Run) -> Reply + Send + Sync + 'static> Responder for F {
    fn respond(&self, run: &Run) -> Reply {
        self(run)
    }
}

/// One message for an agent to act on, which its own client has checked. Its fields are those of
/// [`Assignment`].
pub struct Run {
    pub(super) assignment: Assignment,
    pub(super) client: Client,
    pub(super) control: Arc<Control>,
}

/// What a gateway says about a run after it has given it out.
#[derive(Default)]
pub(super) struct Control {
    cancelled: AtomicBool,
    watchers: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
    /// The steered messages that are yet to be checked and taken.
    pub(super) steered: Mutex<Vec<(Assignment, Signed)>>,
    /// The ids of those that were.
    pub(super) taken: Mutex<Vec<u64>>,
}

impl Control {
    pub(super) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    pub(super) fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
        let watchers = std::mem::take(&mut *lock(&self.watchers));
        watchers.into_iter().for_each(|notify| notify());
    }
}

impl Deref for Run {
    type Target = Assignment;

    fn deref(&self) -> &Assignment {
        &self.assignment
    }
}

impl Run {
    /// A client that sends from this run's session, and continues its chain.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Whether the reply is no longer wanted: the task ran out of time, the sender's key was
    /// revoked, or the connection ended.
    pub fn is_cancelled(&self) -> bool {
        self.control.is_cancelled()
    }

    /// Has `notify` called when the run is [cancelled](Self::is_cancelled), or now if it is already.
    /// It must not block: the thread that calls it reads the agent's connection.
    pub fn on_cancel(&self, notify: impl FnOnce() + Send + 'static) {
        lock(&self.control.watchers).push(Box::new(notify));
        if self.is_cancelled() {
            self.control.cancel();
        }
    }

    /// The announces steered into this run since the last call. Those never taken are queued.
    pub fn take_steered(&self) -> Vec<Assignment> {
        let (trust, steered) =
            (&self.client.trust, std::mem::take(&mut *lock(&self.control.steered)));
        let take = |(given, signed): (Assignment, Signed)| {
            let own = self.client.session.as_ref().filter(|_| given.step == Step::Announce)?;
            let taken = trust.check(|it| it.run(own.agent(), given, signed)).ok();
            let taken = taken.filter(|taken| taken.session == *own)?;
            let recorded = trust.take(taken.once);
            if matches!(recorded, Ok(()) | Err(Reason::Replay(_))) {
                lock(&self.control.taken).push(taken.assignment.id);
            }
            recorded.ok().map(|()| taken.assignment)
        };
        steered.into_iter().filter_map(take).collect()
    }
}
