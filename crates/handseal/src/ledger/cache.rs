//! Small files that save a process from reading the whole log when it starts.
//!
//! A cache is authenticated, so that whoever can edit it can only make a start slower.

use std::path::Path;

use handseal_audit::ChainKey;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Position;
use crate::{Error, store::Log};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Cache<T> {
    v: u32,
    position: Position,
    state: T,
}

/// The state saved under `name`, if it is sound and belongs to `log`.
pub(super) fn load<T: DeserializeOwned>(
    folder: Option<&Path>,
    name: &str,
    key: &ChainKey,
    log: &dyn Log,
) -> Result<Option<(Position, T)>, Error> {
    let text = folder.and_then(|folder| handseal_fs::read_text(&folder.join(name)).ok()?);
    let authentic = text.filter(|text| key.derive(name).wrote(text.as_bytes()));
    match authentic.and_then(|text| serde_json::from_str::<Cache<T>>(&text).ok()) {
        Some(cache) if cache.v == VERSION && cache.position.is_in(log)? => {
            Ok(Some((cache.position, cache.state)))
        }
        _ => Ok(None),
    }
}

pub(super) fn save(
    folder: Option<&Path>,
    name: &str,
    key: &ChainKey,
    position: Position,
    state: &impl Serialize,
) {
    let Some(folder) = folder else { return };
    let mut bytes = serde_json::to_vec(&Cache { v: VERSION, position, state })
        .expect("a cache has string keys only");
    bytes.pop();
    key.derive(name).seal(&mut bytes);
    if let Err(error) = handseal_fs::replace_unsynced(&folder.join(name), &bytes) {
        tracing::debug!("a cache was not saved: {error}");
    }
}
