//! The config's sections on conversations. Kurahi keeps other keys in them, which are ignored.

use handseal_core::json::object;
use handseal_gateway::{Flows, Overflow, QueueMode, Sandbox};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, IntoDeserializer},
};

pub(super) fn read(
    ping_pong: &PingPong,
    Messages { queue }: &Messages,
    sandbox: &SandboxSection,
) -> Flows {
    let defaults = Flows::default();
    Flows {
        max_ping_pong_turns: ping_pong.max_ping_pong_turns.unwrap_or(defaults.max_ping_pong_turns),
        queue_mode: queue.mode.unwrap_or(defaults.queue_mode),
        queue_debounce_ms: queue.debounce_ms.unwrap_or(defaults.queue_debounce_ms),
        queue_cap: queue.cap.unwrap_or(defaults.queue_cap),
        queue_overflow: queue.drop.unwrap_or(defaults.queue_overflow),
        sandbox: sandbox.over(&SandboxSection::default()).unwrap_or(defaults.sandbox),
        ..defaults
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PingPong {
    #[serde(deserialize_with = "whole")]
    max_ping_pong_turns: Option<u8>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Messages {
    #[serde(deserialize_with = "object")]
    queue: Queue,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Queue {
    #[serde(deserialize_with = "word")]
    mode: Option<QueueMode>,
    #[serde(deserialize_with = "whole")]
    debounce_ms: Option<u64>,
    #[serde(deserialize_with = "whole")]
    cap: Option<usize>,
    #[serde(deserialize_with = "word")]
    drop: Option<Overflow>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct AgentDefaults {
    #[serde(deserialize_with = "object")]
    pub(super) sandbox: SandboxSection,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SandboxSection {
    #[serde(deserialize_with = "word")]
    mode: Option<Sandbox>,
    #[serde(deserialize_with = "word")]
    session_tools_visibility: Option<Visibility>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Visibility {
    Spawned,
    All,
}

impl SandboxSection {
    /// Which sessions are confined, with `defaults` for what this leaves out.
    pub(super) fn over(&self, defaults: &Self) -> Option<Sandbox> {
        match self.session_tools_visibility.or(defaults.session_tools_visibility) {
            Some(Visibility::All) => Some(Sandbox::Off),
            Some(Visibility::Spawned) | None => self.mode.or(defaults.mode),
        }
    }
}

/// One of a set of words, in any letter case.
fn word<'de, T: DeserializeOwned, D: Deserializer<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(String::deserialize(from)?.trim().to_ascii_lowercase().into_deserializer())
        .map(Some)
}

pub(super) fn whole<'de, T: TryFrom<u64>, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    let number = handseal_core::json::integer(from)?;
    number.try_into().map(Some).map_err(|_| serde::de::Error::custom("the number is too large"))
}
