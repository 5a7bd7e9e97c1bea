//! Reads a home's registry and statements, through a cache once their files are large.
//!
//! The cache lies beside the files, so whoever can write it can replace them too, and it needs no
//! MAC. It is the [bulk](PackedKeys), a line feed, and a line of JSON.

use std::{io::Read, sync::Mutex};

use handseal_core::lock;
use handseal_fs::FileVersion;
use handseal_identity::{PackedKeys, RegistryFault, SignedRegistry, Statements};
use serde::{Deserialize, Serialize};

use super::layout::Layout;

const FILE: &str = "identity/keys.cache";
const VERSION: u32 = 1;
/// Smaller files have some 40 statements at most, and are read as quickly as a cache would be.
const MIN_CACHED_BYTES: u64 = 16 << 10;

/// Of the registry and the statements.
type Stamps = [Option<String>; 2];
type Keys = (Result<SignedRegistry, RegistryFault>, Result<Statements, RegistryFault>);

#[derive(Serialize, Deserialize)]
struct Cache {
    v: u32,
    /// The stamps of the files that it was made from.
    files: Stamps,
    keys: PackedKeys,
}

/// What the files last said, if the cache lacks it.
#[derive(Default)]
pub(super) struct KeyCache(Mutex<Option<(Stamps, SignedRegistry, Statements)>>);

impl KeyCache {
    /// What the files say. `known` is what they said when this process last read them.
    pub(super) fn read(&self, layout: &Layout, known: Option<&Statements>) -> Keys {
        let versions = [layout.registry(), layout.statements()].map(|path| FileVersion::of(&path));
        let is_large = versions.iter().map(FileVersion::bytes).sum::<u64>() >= MIN_CACHED_BYTES;
        let stamps = versions.map(|version| version.stamp());
        let cached = match is_large.then(|| load(layout)).flatten() {
            Some((files, (Some(registry), statements))) if files == stamps => {
                return (Ok(registry), Ok(statements));
            }
            cached => cached.map(|(_, (_, statements))| statements).unwrap_or_default(),
        };
        // A key is retired before the registry drops it. In this order, that is not missed.
        let registry = layout.read_registry().and_then(|text| SignedRegistry::from_json(&text));
        let parse = |text: String| Statements::from_json(&text, known.unwrap_or(&cached));
        let statements = layout.statements_text().and_then(|text| text.map(parse).transpose());
        let statements = statements.map(Option::unwrap_or_default);
        if let (Ok(registry), Ok(statements)) = (&registry, &statements)
            && is_large
            && stamps.iter().all(Option::is_some)
        {
            *lock(&self.0) = Some((stamps, registry.clone(), statements.clone()));
        }
        (registry, statements)
    }

    /// Apart from [`read`](Self::read), since whoever only examines a home must leave it as it is.
    pub(super) fn save(&self, layout: &Layout) {
        let unsaved = lock(&self.0).take();
        let unsaved = unsaved.filter(|_| !handseal_fs::is_read_only(&layout.home.join("identity")));
        let Some((files, registry, statements)) = unsaved else { return };
        let keys = PackedKeys::new(Some(&registry), &statements);
        let mut bytes = PackedKeys::bulk(Some(&registry), &statements);
        bytes.push(b'\n');
        serde_json::to_writer(&mut bytes, &Cache { v: VERSION, files, keys })
            .expect("a cache has string keys only");
        if let Err(error) = handseal_fs::replace_unsynced(&layout.home.join(FILE), &bytes) {
            tracing::debug!("a cache was not saved: {error}");
        }
    }
}

type Cached = (Stamps, (Option<SignedRegistry>, Statements));

fn load(layout: &Layout) -> Option<Cached> {
    let mut bytes = Vec::new();
    handseal_fs::open(&layout.home.join(FILE)).ok()??.read_to_end(&mut bytes).ok()?;
    let end = bytes.iter().rposition(|byte| *byte == b'\n')?;
    let cache = serde_json::from_slice::<Cache>(&bytes[end..]).ok().filter(|it| it.v == VERSION)?;
    bytes.truncate(end);
    Some((cache.files, cache.keys.unpack((None, &Statements::default()), || Some(bytes))?))
}
