//! Runs that do not end by themselves. One that may have started is cut short, and keeps its
//! idempotency key. One that cannot have is dropped, and a retry runs.

use handseal_core::AgentId;
use handseal_identity::{Binding, Envelope, Link};

use super::{
    Conversations,
    note::Note,
    runs::{Purpose, Run},
    spent::Ticket,
};
use crate::flow::protocol::{
    encode,
    frame::{Answer, Cause, RunId, Status},
    receive::LIFE,
};

impl Conversations {
    /// For a run whose connection has ended. Unless it is known to have started, it waits again.
    pub(super) fn take_back(&mut self, id: u64, cause: &str) {
        let Some(run) = self.runs.get(id) else { return };
        // What was abandoned, as under a revoked key, must not be offered again.
        if run.progress.has_started || matches!(run.purpose, Purpose::Abandoned) {
            return self.cut(id, cause);
        }
        let Some(progress) = self.runs.progress(id) else { return };
        let steered = std::mem::take(&mut progress.steered);
        self.runs.put_back(id);
        self.requeue(&steered);
    }

    /// Ends a run that may have started.
    pub(super) fn cut(&mut self, id: u64, cause: &str) {
        let Some(run) = self.runs.remove(id) else { return };
        self.lift_limit(&run);
        let cancel = |worker| (worker, encode::event("cancel", &RunId { id }));
        self.frames.extend(run.progress.worker.map(cancel));
        // The agent may have acted on them, so they are not given a second time.
        for item in run.purpose.announces().iter().chain(&run.progress.steered) {
            self.drop_item(*item, "the run that was given it was cut short");
        }
        self.note(loss(&run, "was cut short", cause));
        self.ended(run, Some(Cause::new("cut-short", cause)));
    }

    /// Ends the run of `requester`'s message whose link `names` a handoff that has been cancelled.
    pub fn cancel_task(&mut self, requester: &AgentId, names: impl Fn(Link) -> bool) {
        let is_it = |run: &&Run| {
            let binding = run.message.request.envelope().ok().and_then(Envelope::binding);
            run.message.sender.as_ref() == Some(requester)
                && matches!(binding, Some(Binding::Handoff(link)) if names(link))
        };
        let Some((id, session)) =
            self.runs.iter().find(is_it).map(|run| (run.id, run.session.clone()))
        else {
            return;
        };
        self.cut(id, "its handoff was cancelled");
        self.drain_queue(&session, true);
        self.dispatch(session.agent());
    }

    /// Logs a run that never started, tells whoever waits, and frees its idempotency key.
    pub(super) fn release_unstarted(&mut self, run: &Run, status: Status, reasons: Vec<Cause>) {
        let record = run.purpose.key().and_then(|key| Some((key, self.idempotency.get(key)?)));
        let ticket = record.map(|(key, record)| Ticket::new(key, record.content));
        let accepted = record.and_then(|(key, record)| Some((key, record.answer.clone()?)));
        let cause = reasons.first().map_or("", |cause| &cause.message);
        self.note(loss(run, "never started", cause).with(ticket));
        if let Some((key, accepted)) = accepted {
            self.reject(
                key,
                "the message was dropped",
                &Answer { status, reasons, ..accepted },
                None,
            );
        }
    }

    /// Ends a run that failed its client's own checks.
    pub(super) fn refused(&mut self, id: u64, reasons: &[Cause]) {
        let Some(progress) = self.runs.progress(id) else { return };
        let (is_in_doubt, steered) = (progress.is_in_doubt, std::mem::take(&mut progress.steered));
        self.requeue(&steered);
        let Some(session) = self.runs.get(id).map(|run| run.session.clone()) else { return };
        let said = |cause: &Cause| {
            let Cause { code, message } = cause.cleaned();
            Cause::new(&code, format_args!("agent \"{}\" refused it: {message}", session.agent()))
        };
        let reasons = Vec::from_iter(reasons.iter().take(8).map(said));
        if is_in_doubt || reasons.iter().any(|cause| cause.code == "replay") {
            self.cut(id, "its agent may have started it before a connection ended");
        } else {
            self.drop_run(id, Status::Rejected, reasons);
        }
        self.drain_queue(&session, true);
        self.dispatch(session.agent());
    }

    fn drop_run(&mut self, id: u64, status: Status, reasons: Vec<Cause>) {
        let Some(run) = self.runs.remove(id) else { return };
        self.lift_limit(&run);
        if let Some(cause) = reasons.first() {
            run.purpose.key().into_iter().for_each(|key| self.task_failed(key, cause));
            self.announces_lost(run.purpose.announces(), &cause.message);
        }
        self.release_unstarted(&run, status, reasons);
    }

    /// Gives up the runs that no client would take any more.
    pub(super) fn expire_runs(&mut self) {
        const CAUSE: &str = "it had waited for 24 hours";
        let is_old =
            |run: &&Run| run.progress.worker.is_none() && run.arrived.after(LIFE) <= self.now;
        let mut old = Vec::from_iter(self.runs.iter().filter(is_old).map(|run| run.id));
        old.sort_unstable();
        let mut agents = Vec::new();
        for id in old {
            let Some(run) = self.runs.get(id) else { continue };
            agents.push(run.session.agent().clone());
            if run.progress.is_in_doubt {
                self.cut(id, CAUSE);
            } else if run.purpose.announces().is_empty() {
                let advice = format_args!("{CAUSE}; send it again");
                self.drop_run(id, Status::Error, vec![Cause::new("expired", advice)]);
            } else if let Some(run) = self.runs.remove(id) {
                self.requeue(run.purpose.announces());
            }
        }
        agents.iter().for_each(|agent| self.dispatch(agent));
    }

    /// Stops waiting for a turn or a task. One that was given out keeps its session until it ends.
    pub(super) fn run_timed_out(&mut self, id: u64) {
        let Some(run) = self.runs.get_mut(id) else { return };
        let (session, chain, worker) = (run.session.clone(), run.chain, run.progress.worker);
        let lost = loss(run, "was cut short", "it ran out of time");
        match std::mem::replace(&mut run.purpose, Purpose::Abandoned) {
            Purpose::Turn(exchange) => {
                let what = "the ping-pong ended: a turn took over 60 s";
                self.note(Note::skipped(session.agent(), session.as_str(), what));
                self.ask_announce_step(exchange, chain);
            }
            Purpose::Task(key) => {
                match worker {
                    Some(worker) => {
                        self.frames.push((worker, encode::event("cancel", &RunId { id })))
                    }
                    None => drop(self.runs.remove(id)),
                }
                self.note(lost);
                self.fail(key, Cause::new("timeout", "it ran out of time"));
            }
            other => run.purpose = other,
        }
        self.dispatch(session.agent());
    }
}

/// The record of a run's `fate`, which names its message.
pub(super) fn loss(run: &Run, fate: &str, cause: &str) -> Note {
    let what = format!("a run of step {} {fate}: {cause}", run.step);
    Note::lost(run.message.sender.as_ref(), run.session.as_str(), what).about(&run.message.request)
}
