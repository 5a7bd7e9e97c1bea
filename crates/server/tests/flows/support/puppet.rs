//! Lets a test play an agent, one run at a time.

use std::{ops::Deref, sync::mpsc};

use handseal::flow::{Assignment, Client, Reply, Responder, Run, Serving, Step};

use super::expect::{PATIENCE, assert_has};

/// Is done on the run's thread. `Some` ends the run.
type Order = Box<dyn FnOnce(&Run) -> Option<Reply> + Send>;

/// A real client that hands each of its runs to the test.
pub(crate) struct Puppet {
    turns: mpsc::Receiver<Turn>,
    _serving: Serving,
}

struct Strings {
    turns: mpsc::Sender<Turn>,
    steers: bool,
}

impl Responder for Strings {
    fn respond(&self, run: &Run) -> Reply {
        let (orders, given) = mpsc::channel();
        let turn = Turn { assignment: (**run).clone(), client: run.client().clone(), orders };
        self.turns.send(turn).map_err(|_| "the test is over")?;
        given.into_iter().find_map(|order| order(run)).unwrap_or(Ok(None))
    }

    fn steers(&self) -> bool {
        self.steers
    }
}

impl Puppet {
    pub(crate) fn serve(client: &Client, steers: bool) -> Self {
        let (sender, turns) = mpsc::channel();
        Self { turns, _serving: client.serve(Strings { turns: sender, steers }).unwrap() }
    }

    /// The next run, which must be of this step and have these words.
    #[track_caller]
    pub(crate) fn next(&self, step: Step, words: &str) -> Turn {
        let turn = self.turns.recv_timeout(PATIENCE).unwrap();
        assert_eq!(turn.step, step, "{:?}", turn.assignment);
        assert_has(&turn.message, &[words]);
        turn
    }
}

/// A run in progress. Dropping it ends the run with no reply.
pub(crate) struct Turn {
    assignment: Assignment,
    pub(crate) client: Client,
    orders: mpsc::Sender<Order>,
}

impl Deref for Turn {
    type Target = Assignment;

    fn deref(&self) -> &Assignment {
        &self.assignment
    }
}

impl Turn {
    pub(crate) fn reply(self, text: &str) {
        self.end(Ok(Some(text.into())));
    }

    pub(crate) fn end(self, reply: Reply) {
        self.orders.send(Box::new(|_| Some(reply))).unwrap();
    }

    /// Looks at the run until `look` finds something.
    #[track_caller]
    pub(crate) fn watch<T: Send + 'static>(&self, look: fn(&Run) -> Option<T>) -> T {
        let began = std::time::Instant::now();
        loop {
            let (sender, seen) = mpsc::channel();
            let order = move |run: &Run| sender.send(look(run)).ok().and(None);
            self.orders.send(Box::new(order)).unwrap();
            match seen.recv().unwrap() {
                Some(found) => return found,
                None => assert!(began.elapsed() < PATIENCE, "the run never saw it"),
            }
        }
    }

    /// The agent that provably sent it.
    pub(crate) fn signer(&self) -> Option<&str> {
        self.sender.as_ref().filter(|_| self.verified).map(|agent| agent.as_str())
    }

    pub(crate) fn system(&self) -> &str {
        self.extra_system_prompt.as_deref().unwrap_or_default()
    }
}
