//! Small files that save a process from reading the whole log when it starts.
//!
//! A cache is authenticated, so that whoever can edit it can only make a start slower.

use handseal_audit::ChainKey;
use handseal_store::{Log, Store};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Error, position::Position};

/// A cache's path in a store, and the version of its format.
#[derive(Clone, Copy)]
pub(crate) struct Name(pub(crate) &'static str, pub(crate) u32);

#[derive(Serialize, Deserialize)]
struct Cache<T> {
    v: u32,
    position: Position,
    state: T,
}

/// The state saved under `name`, if it is sound and belongs to `log`.
pub(crate) fn load<T: DeserializeOwned>(
    store: &dyn Store,
    Name(name, v): Name,
    key: &ChainKey,
    log: &dyn Log,
) -> Result<Option<(Position, T)>, Error> {
    let authentic = store.load_cache(name).filter(|bytes| key.derive(name).wrote(bytes));
    match authentic.and_then(|bytes| serde_json::from_slice::<Cache<T>>(&bytes).ok()) {
        Some(cache) if cache.v == v && cache.position.is_in(log)? => {
            Ok(Some((cache.position, cache.state)))
        }
        _ => Ok(None),
    }
}

pub(crate) fn save(
    store: &dyn Store,
    Name(name, v): Name,
    key: &ChainKey,
    position: Position,
    state: &impl Serialize,
) {
    let mut bytes =
        serde_json::to_vec(&Cache { v, position, state }).expect("a cache has string keys only");
    bytes.pop();
    key.derive(name).seal(&mut bytes);
    save_bytes(store, name, &bytes);
}

/// Saves bytes whose reader has its own way to authenticate them.
pub(crate) fn save_bytes(store: &dyn Store, name: &str, bytes: &[u8]) {
    if let Err(error) = store.save_cache(name, bytes) {
        tracing::debug!("a cache was not saved: {error}");
    }
}
