//! A gateway's state in `state/gateway.jsonl`. Each line is one batch, so it counts whole or not
//! at all: `{"v":1,"changes":{"<name>":"<base64>" or null}}`.

use std::{
    collections::{BTreeMap, HashMap},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use handseal_fs::{AppendFile, Context, Lock};
use serde::{Deserialize, Serialize};

use crate::{Change, GatewayState, StoreError};

const VERSION: u32 = 1;
/// The file is rewritten when it is this much more than twice its live entries.
const SLACK_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Batch {
    v: u32,
    changes: BTreeMap<String, Option<String>>,
}

#[derive(Deserialize)]
struct Versioned {
    v: u32,
}

pub(super) struct Journal {
    path: PathBuf,
    lock: Lock,
    sizes: HashMap<String, usize>,
    live_bytes: usize,
    file_bytes: usize,
}

impl Journal {
    pub(super) fn claim(folder: &Path) -> Result<Option<Self>, StoreError> {
        let path = folder.join("gateway.jsonl");
        let lock = Lock::try_exclusive(&folder.join("lock")).map_err(StoreError::new)?;
        Ok(lock.map(|lock| Self {
            path,
            lock,
            sizes: HashMap::new(),
            live_bytes: 0,
            file_bytes: 0,
        }))
    }

    /// Rewrites the file with its live entries alone, and returns them.
    fn compact(&mut self) -> Result<BTreeMap<String, String>, StoreError> {
        let mut live = BTreeMap::new();
        for line in handseal_fs::open(&self.path)
            .map_err(StoreError::new)?
            .into_iter()
            .flat_map(|file| BufReader::new(file).split(b'\n'))
        {
            let line = line.cannot("read", &self.path).map_err(StoreError::new)?;
            // Read by itself, since another version may have another shape.
            if let Ok(Versioned { v }) = serde_json::from_slice(&line)
                && v != VERSION
            {
                return Err(StoreError::new(format!(
                    "{} has version {v}, and this handseal reads version 1",
                    self.path.display()
                )));
            }
            let Ok(Batch { changes, .. }) = serde_json::from_slice(&line) else {
                tracing::warn!("a torn or damaged line of {} is left out", self.path.display());
                continue;
            };
            for (name, value) in changes {
                match value {
                    Some(value) => live.insert(name, value),
                    None => live.remove(&name),
                };
            }
        }
        let mut bytes = Vec::new();
        live.iter().for_each(|(name, value)| {
            write_line(&mut bytes, [(name.clone(), Some(value.clone()))].into())
        });
        handseal_fs::replace(&self.path, &bytes).map_err(StoreError::new)?;
        self.sizes =
            live.iter().map(|(name, value)| (name.clone(), name.len() + value.len())).collect();
        (self.live_bytes, self.file_bytes) = (self.sizes.values().sum(), bytes.len());
        Ok(live)
    }
}

impl GatewayState for Journal {
    fn load(&mut self) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        Ok(self
            .compact()?
            .into_iter()
            .map(|(name, value)| (name, STANDARD.decode(value).unwrap_or_default()))
            .collect())
    }

    fn write(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        if self.file_bytes > 2 * self.live_bytes + SLACK_BYTES {
            self.compact()?;
        }
        let encoded = changes.iter().map(|(name, value)| {
            (name.clone(), value.as_ref().map(|value| STANDARD.encode(value)))
        });
        let encoded: BTreeMap<_, _> = encoded.collect();
        for (name, value) in &encoded {
            self.live_bytes -= self.sizes.remove(name).unwrap_or_default();
            if let Some(size) = value.as_ref().map(|value| name.len() + value.len()) {
                self.live_bytes += size;
                self.sizes.insert(name.clone(), size);
            }
        }
        let mut line = Vec::new();
        write_line(&mut line, encoded);
        self.file_bytes += line.len();
        AppendFile::open(&self.path, &self.lock)
            .and_then(|mut file| file.append(&line))
            .map_err(StoreError::new)
    }
}

fn write_line(bytes: &mut Vec<u8>, changes: BTreeMap<String, Option<String>>) {
    serde_json::to_writer(&mut *bytes, &Batch { v: VERSION, changes })
        .expect("a batch has string keys only");
    bytes.push(b'\n');
}
