//! Where the log is kept.
//!
//! The log is the only thing that has to be durable: nonces and the keys in force are worked out
//! from it. So a store has one job. It keeps lines in order, lets one writer in at a time, and
//! says truthfully whether a batch was kept.
//!
//! ```
//! use handseal_store::{MemoryStore, Store};
//!
//! let store = MemoryStore::default();
//! store.lock()?.commit(&[b"a line".to_vec()], None)?;
//! assert_eq!(store.snapshot()?.read(0).count(), 1);
//! # Ok::<(), handseal_store::StoreError>(())
//! ```

mod file;
mod gateway_state;
mod memory;
mod store;

#[doc(hidden)]
pub use file::Archive;
pub use file::FileStore;
// For the fuzz targets.
#[doc(hidden)]
pub use file::journal::replay as replay_journal;
pub use gateway_state::{Bus, Change, GatewayState, Receiver};
pub use handseal_audit::{Lines, Log, LogLine, StoreError};
pub use memory::MemoryStore;
pub use store::{NewStart, Store, Transaction};
