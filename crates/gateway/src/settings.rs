//! Everything that the rules can be told.

mod flows;

use std::{num::NonZeroUsize, time::Duration};

pub use flows::{Flows, Overflow, QueueMode, Sandbox};
use garde::Validate;
use handseal_audit::records::message::{MAX_AGE_SECONDS, Mode};
use handseal_core::Sessions;
use handseal_policy::Policy;
use handseal_replay::Limits;

/// Half a minute of traffic at full speed.
const DEFAULT_MAX_NONCES: usize = 1_000_000;

/// Everything that the rules can be told. The default enforces, and admits no pair of agents.
///
/// Write `..Settings::default()` when you build one: later versions add fields.
#[derive(Clone, Debug, PartialEq, Eq, Validate)]
#[garde(allow_unvalidated)]
pub struct Settings {
    /// What happens to a message that fails a check.
    pub mode: Mode,
    /// How far a message's date may be from the receiver's clock, either way: 1 to 86,400.
    #[garde(range(min = 1, max = MAX_AGE_SECONDS))]
    pub max_age_seconds: u64,
    /// The most UTF-8 bytes in a message and its context together: 1 KiB to 16 MiB.
    #[garde(range(min = 1024, max = 16 << 20))]
    pub max_payload_bytes: usize,
    /// The most nonces remembered: at least 1.
    #[garde(range(min = 1))]
    pub max_nonces: usize,
    /// What short session keys mean.
    pub sessions: Sessions,
    /// Who may message whom.
    pub policy: Policy,
    /// How conversations go.
    #[garde(dive)]
    pub flows: Flows,
}

impl Default for Settings {
    fn default() -> Self {
        let replay = Limits::default();
        Self {
            mode: Mode::default(),
            max_age_seconds: replay.window.as_secs(),
            max_payload_bytes: handseal_payload::DEFAULT_MAX_BYTES,
            max_nonces: DEFAULT_MAX_NONCES,
            sessions: Sessions::default(),
            policy: Policy::default(),
            flows: Flows::default(),
        }
    }
}

impl Settings {
    /// The settings, if each is within its range.
    pub fn validated(self) -> Result<Self, InvalidSettings> {
        match self.validate() {
            Ok(()) => Ok(self),
            // Named as a config file names them, since that is where most people meet them.
            Err(report) => Err(InvalidSettings(
                (report.to_string().trim().replace('\n', "; "))
                    .replace("max_age_seconds", "agents.messaging.signing.maxAgeSeconds")
                    .replace("max_payload_bytes", "agents.messaging.signing.maxPayloadBytes")
                    .replace("max_nonces", "agents.messaging.signing.maxNonces")
                    .replace("flows.max_ping_pong_turns", "session.agentToAgent.maxPingPongTurns")
                    .replace("flows.queue_cap", "messages.queue.cap"),
            )),
        }
    }

    /// [`max_age_seconds`](Self::max_age_seconds) as a duration.
    pub fn window(&self) -> Duration {
        Duration::from_secs(self.max_age_seconds)
    }

    /// The limits for the nonces that are held in memory. A checker finds the others in its log.
    pub fn replay_limits(&self) -> Limits {
        let most = NonZeroUsize::new(self.max_nonces).unwrap_or(NonZeroUsize::MIN);
        Limits { capacity: most.min(Limits::default().capacity), window: self.window() }
    }

    /// The most bytes in one frame to or from a gateway.
    pub fn max_frame_bytes(&self) -> usize {
        self.max_payload_bytes.saturating_mul(8).max(2 << 20)
    }

    /// The most bytes in one request as JSON, where an escape takes up to six for one.
    pub fn max_request_bytes(&self) -> usize {
        self.max_payload_bytes.saturating_mul(8).max(16 << 20)
    }
}

/// A setting outside its range.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSettings(String);
