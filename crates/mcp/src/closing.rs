//! The steps that end a handoff. The tool may have run, so they outlast an outage of the log.

use std::{
    thread,
    time::{Duration, Instant},
};

use handseal::{
    flow::Backoff,
    handoff::{HandoffId, Record},
};

use crate::{meta, refusal::Refusal};

/// Long enough for a gateway to restart, and well within a client's wait for a result.
const PATIENCE: Duration = Duration::from_secs(5);

/// Takes a step, which can be repeated. Returns its record if the other end needs it.
type Step = Box<dyn Fn() -> Result<Option<Record>, Refusal> + Send>;

#[derive(Default)]
pub(crate) struct Closing {
    /// When the log was last found out of reach. So the calls in flight wait once, and not in turn.
    gave_up: Option<Instant>,
    postponed: Vec<(HandoffId, Step)>,
}

impl Closing {
    /// Repeats `step` for a few seconds while the log is out of reach.
    pub(crate) fn retry<T>(&mut self, step: impl Fn() -> Result<T, Refusal>) -> Result<T, Refusal> {
        let (began, mut backoff) = (Instant::now(), Backoff::default());
        let has_waited = self.gave_up.is_some_and(|at| at.elapsed() < PATIENCE);
        loop {
            match step() {
                Err(refusal) if refusal.is_outage() => {
                    if has_waited || began.elapsed() > PATIENCE {
                        self.gave_up = Some(Instant::now());
                        return Err(refusal);
                    }
                    thread::sleep(backoff.pause());
                }
                taken => {
                    self.log_answered();
                    return taken;
                }
            }
        }
    }

    /// Takes `step` now or later. Returns what the other end is told now.
    pub(crate) fn take(
        &mut self,
        id: &HandoffId,
        step: impl Fn() -> Result<Option<Record>, Refusal> + Send + 'static,
    ) -> Vec<u8> {
        match self.retry(&step) {
            Err(refusal) if refusal.is_outage() => {
                tracing::warn!("handoff {id} stays open until the log is back: {}", refusal.cause);
                self.postponed.push((id.clone(), Box::new(step)));
                Vec::new()
            }
            taken => told(id, taken),
        }
    }

    pub(crate) fn log_answered(&mut self) {
        self.gave_up = None;
    }

    /// Takes the postponed steps, if the log has answered since.
    pub(crate) fn catch_up(&mut self) -> Vec<u8> {
        if self.gave_up.is_none() { self.take_postponed() } else { Vec::new() }
    }

    /// Their last chance.
    pub(crate) fn close(mut self) -> Vec<u8> {
        let lines = self.take_postponed();
        for (id, _) in &self.postponed {
            tracing::warn!("handoff {id} is left open: end it with `handseal handoff cancel`");
        }
        lines
    }

    /// The latest first, so that the other end's cancel wins over a result that it never got.
    fn take_postponed(&mut self) -> Vec<u8> {
        let mut lines = Vec::new();
        while let Some((id, step)) = self.postponed.pop() {
            match self.retry(&step) {
                Err(refusal) if refusal.is_outage() => {
                    self.postponed.push((id, step));
                    break;
                }
                taken => lines.extend(told(&id, taken)),
            }
        }
        lines
    }
}

fn told(id: &HandoffId, taken: Result<Option<Record>, Refusal>) -> Vec<u8> {
    match taken {
        Ok(step) => return step.as_ref().map(meta::notification).unwrap_or_default(),
        // It has ended in another way.
        Err(refusal) if refusal.code == "out_of_order" => {}
        Err(refusal) => tracing::warn!("a step of handoff {id} was not logged: {}", refusal.cause),
    }
    Vec::new()
}
