//! Lets callers on many threads share one write to the store.

use std::sync::{Mutex, mpsc};

use handseal_core::lock;

/// Group commit without a thread of its own: one caller at a time serves all who are waiting.
pub struct Queue<Job, Answer>(Mutex<State<Job, Answer>>);

struct State<Job, Answer> {
    waiting: Vec<(Job, mpsc::SyncSender<Wake<Answer>>)>,
    has_leader: bool,
}

enum Wake<Answer> {
    Answered(Answer),
    Lead,
}

impl<Job, Answer> Default for Queue<Job, Answer> {
    fn default() -> Self {
        Self(Mutex::new(State { waiting: Vec::new(), has_leader: false }))
    }
}

impl<Job, Answer> Queue<Job, Answer> {
    /// Has `job` served, by this call's `serve` or another's. `None` if that one panicked.
    pub fn submit(&self, job: Job, serve: impl FnOnce(Vec<Job>) -> Vec<Answer>) -> Option<Answer> {
        let (wake, woken) = mpsc::sync_channel(1);
        let follows = {
            let mut state = lock(&self.0);
            state.waiting.push((job, wake));
            std::mem::replace(&mut state.has_leader, true)
        };
        if follows && let Wake::Answered(answer) = woken.recv().ok()? {
            return Some(answer);
        }
        let leader = Leader(self);
        let (jobs, callers): (Vec<_>, Vec<_>) =
            std::mem::take(&mut lock(&self.0).waiting).into_iter().unzip();
        let answers = serve(jobs);
        drop(leader);
        for (caller, answer) in callers.into_iter().zip(answers) {
            let _ = caller.send(Wake::Answered(answer));
        }
        match woken.recv().ok()? {
            Wake::Answered(answer) => Some(answer),
            Wake::Lead => None,
        }
    }
}

/// Hands the lead to the caller that has waited longest, even after a panic.
struct Leader<'a, Job, Answer>(&'a Queue<Job, Answer>);

impl<Job, Answer> Drop for Leader<'_, Job, Answer> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.0);
        state.has_leader =
            state.waiting.first().is_some_and(|(_, next)| next.send(Wake::Lead).is_ok());
    }
}
