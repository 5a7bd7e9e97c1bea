//! The values that every handseal crate shares: agent ids, session keys, digests and time.
//!
//! Each is parsed once, at the edge, so that the rules built on it need not check it again. The
//! crate holds no cryptography and does no I/O.
//!
//! ```
//! use handseal_core::{AgentId, Sessions};
//!
//! let writer: AgentId = " Writer ".parse()?;
//! let session = Sessions::default().resolve("agent:writer:subagent:7")?;
//! assert_eq!(session.agent(), &writer);
//! assert!(session.is_subagent());
//! # Ok::<(), handseal_core::InvalidAgentId>(())
//! ```

mod agent;
mod code;
mod digest;
pub mod json;
mod org;
mod session;
pub mod text;
mod time;

pub use agent::{AgentId, InvalidAgentId};
pub use code::Code;
pub use digest::{Digest, InvalidDigest};
pub use org::{InvalidOrgName, OrgName};
pub use session::{SessionKey, SessionName, Sessions};
pub use time::{Clock, InvalidTime, ManualClock, SystemClock, Timestamp, parse_duration};

/// Locks a mutex whose holder may have panicked. Each of ours guards state that is replaced whole,
/// or that catches up from the log.
#[doc(hidden)]
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
