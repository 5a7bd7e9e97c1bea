//! Files that save a process from reading the whole log when it starts.
//!
//! A cache is authenticated, so that whoever can edit it can only make a start slower. It is a line
//! of JSON under a MAC. Bytes that are too many for JSON come before that and a line feed, and the
//! JSON has to vouch for them.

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
    name: Name,
    key: &ChainKey,
    log: &dyn Log,
) -> Result<Option<(Position, T)>, Error> {
    match load_with_bulk(store, name, key) {
        Some((position, state, _)) if position.is_in(log)? => Ok(Some((position, state))),
        _ => Ok(None),
    }
}

/// The same whatever log it is of, with the bytes before it.
pub(crate) fn load_with_bulk<T: DeserializeOwned>(
    store: &dyn Store,
    Name(path, version): Name,
    key: &ChainKey,
) -> Option<(Position, T, Vec<u8>)> {
    let mut bytes = store.load_cache(path)?;
    let bulk = memchr::memrchr(b'\n', &bytes);
    let json =
        Some(&bytes[bulk.map_or(0, |end| end + 1)..]).filter(|it| key.derive(path).wrote(it))?;
    let cache = serde_json::from_slice::<Cache<T>>(json).ok().filter(|it| it.v == version)?;
    bytes.truncate(bulk.unwrap_or(0));
    Some((cache.position, cache.state, bytes))
}

pub(crate) fn save(
    store: &dyn Store,
    name: Name,
    key: &ChainKey,
    position: Position,
    state: &impl Serialize,
) {
    save_with_bulk(store, name, key, (position, state, Vec::new()));
}

pub(crate) fn save_with_bulk(
    store: &dyn Store,
    Name(path, v): Name,
    key: &ChainKey,
    (position, state, mut bytes): (Position, &impl Serialize, Vec<u8>),
) {
    let mut json =
        serde_json::to_vec(&Cache { v, position, state }).expect("a cache has string keys only");
    json.pop();
    key.derive(path).seal(&mut json);
    bytes.extend((!bytes.is_empty()).then_some(b'\n'));
    bytes.extend(json);
    if let Err(error) = store.save_cache(path, &bytes) {
        tracing::debug!("a cache was not saved: {error}");
    }
}
