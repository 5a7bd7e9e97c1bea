//! How long to wait before dialling a gateway again.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Pauses that double, up to a second. Each is cut by up to half at random, so that the clients of
/// a gateway that has restarted do not all come back at once.
#[derive(Debug, Default)]
pub struct Backoff(Duration);

impl Backoff {
    /// The next pause.
    pub fn pause(&mut self) -> Duration {
        self.0 = (self.0 * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        let [jitter] = handseal_identity::random().unwrap_or_default();
        self.0 - self.0 * u32::from(jitter) / 510
    }
}
