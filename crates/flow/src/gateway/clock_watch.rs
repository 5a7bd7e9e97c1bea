//! Notices when the wall clock is set, and says so.

use std::time::Duration;

use handseal_core::{Clock, Timestamp};

/// A smaller step is an ordinary correction, or a pause between two readings.
const MIN_JUMP: Duration = Duration::from_secs(5);

/// The wall clock and the monotonic clock, as last read together.
pub(super) struct ClockWatch(Timestamp, Duration);

impl ClockWatch {
    pub(super) fn new(clock: &dyn Clock) -> Self {
        Self(clock.now(), clock.monotonic())
    }

    pub(super) fn check(&mut self, clock: &dyn Clock) {
        let Self(date, monotonic) = std::mem::replace(self, Self::new(clock));
        warn_of_jump(date.after(self.1.saturating_sub(monotonic)), self.0);
    }
}

pub(super) fn warn_of_jump(from: Timestamp, to: Timestamp) {
    if from.distance(to) >= MIN_JUMP {
        let (direction, seconds) =
            (if to < from { "back" } else { "forward" }, from.distance(to).as_secs());
        tracing::warn!(
            "the clock has jumped {direction} by {seconds} s, from {from} to {to}; time-outs are not affected, but if it is wrong, set it right, or messages may be refused as stale"
        );
    }
}
