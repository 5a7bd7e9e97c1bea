//! A bounded store of nonces that never accepts a message twice.
//!
//! A bounded store has to forget, and what it forgets could come again. So for each key this one
//! keeps a *floor*: the newest timestamp that it has forgotten. Anything dated at or before the
//! floor is refused. A flood, a widened window or a clock set back can therefore delay an honest
//! message, but never let one in twice. When the store is full, the sender that holds the most
//! entries loses its oldest, so one sender's flood costs the others nothing.
//!
//! [`Guard`] is the rule, in memory. [`NonceFile`] makes it durable and shares it between
//! processes.
//!
//! ```
//! use handseal_core::{Digest, Timestamp};
//! use handseal_replay::{Error, Limits, NonceFile, Refusal, Use};
//!
//! # let folder = tempfile::tempdir()?;
//! let path = folder.path().join("nonces.jsonl");
//! let (sender, now) = ("researcher".parse()?, Timestamp(1_790_000_000_000));
//! let message = Use { sender: &sender, key_id: Digest([7; 32]), nonce: "n-1", timestamp: now };
//!
//! NonceFile::new(&path, Limits::default()).accept(message, now)?;
//! let after_a_restart = NonceFile::new(&path, Limits::default()).accept(message, now);
//! assert!(matches!(after_a_restart, Err(Error::Refused(Refusal::Replay(_)))));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batch;
mod entry;
#[cfg(feature = "file")]
mod file;
mod guard;
#[cfg(feature = "file")]
mod reader;

pub use batch::{Batch, Fresh, Recalled};
pub use entry::{FirstCopy, NonceEntry, Use};
#[cfg(feature = "file")]
pub use file::{Error, NonceFile};
pub use guard::{Guard, Limits, Refusal};
#[cfg(feature = "file")]
pub use reader::{NonceFileReader, Update};
