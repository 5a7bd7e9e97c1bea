//! A gateway's state in `state/`. Each line of a file is one batch, so it counts whole or not at
//! all: `{"v":1,"changes":{"<name>":"<base64>" or null}}`.
//!
//! Batches are appended to `gateway.jsonl`. When that has grown it becomes `gateway-closed.jsonl`,
//! which a thread folds into `gateway-base.jsonl`, so no write waits for that. The state is what
//! the three say in the order base, closed, current. Reading a batch twice changes nothing.

use std::{
    collections::{BTreeMap, HashMap},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use handseal_fs::{AppendFile, Context, Lock};
use serde::{Deserialize, Serialize};

use crate::{Change, GatewayState, StoreError};

const VERSION: u32 = 1;
const CURRENT: &str = "gateway.jsonl";
const CLOSED: &str = "gateway-closed.jsonl";
const BASE: &str = "gateway-base.jsonl";
/// The current file is closed when it is this much more than twice all live entries.
const SLACK_BYTES: usize = 8 << 20;

type Entries = BTreeMap<String, String>;
type Replayed = (usize, Option<(String, String)>);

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
    folder: PathBuf,
    lock: Lock,
    sizes: HashMap<String, usize>,
    live_bytes: usize,
    current_bytes: usize,
    folding: Option<JoinHandle<()>>,
}

impl Journal {
    pub(super) fn claim(folder: &Path) -> Result<Option<Self>, StoreError> {
        let lock = Lock::try_exclusive(&folder.join("lock")).map_err(StoreError::new)?;
        let (sizes, live_bytes, current_bytes, folding) = Default::default();
        Ok(lock.map(|lock| Self {
            folder: folder.into(),
            lock,
            sizes,
            live_bytes,
            current_bytes,
            folding,
        }))
    }

    fn current(&self) -> Result<AppendFile<'_>, handseal_fs::Error> {
        AppendFile::open(&self.folder.join(CURRENT), &self.lock)
    }

    fn close_current(&mut self) -> Result<(), StoreError> {
        let (folder, closed) = (self.folder.clone(), self.folder.join(CLOSED));
        // If one is still there, the last attempt to fold it failed.
        if !closed.exists() {
            handseal_fs::move_file(&folder.join(CURRENT), &closed).map_err(StoreError::new)?;
        }
        self.current_bytes = 0;
        let fold = move || {
            fold(&folder).unwrap_or_else(|error| {
                tracing::warn!("the gateway's state was not compacted: {error}")
            })
        };
        let folding = thread::Builder::new().name("handseal-compact".into()).spawn(fold);
        self.folding = Some(folding.map_err(StoreError::new)?);
        Ok(())
    }
}

/// The lock must outlast the thread.
impl Drop for Journal {
    fn drop(&mut self) {
        self.folding.take().map(JoinHandle::join);
    }
}

impl GatewayState for Journal {
    fn load(&mut self) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        let mut live = read_older(&self.folder)?;
        let (whole, torn) = replay_file(&self.folder.join(CURRENT), &mut live)?;
        if torn.is_some() {
            tracing::warn!("the gateway's state ended in an unfinished write, which is left out");
            self.current()
                .and_then(|mut file| file.truncate(whole as u64))
                .map_err(StoreError::new)?;
        }
        self.sizes =
            live.iter().map(|(name, value)| (name.clone(), name.len() + value.len())).collect();
        (self.live_bytes, self.current_bytes) = (self.sizes.values().sum(), whole);
        let decode = |(name, value)| (name, STANDARD.decode(value).unwrap_or_default());
        Ok(live.into_iter().map(decode).collect())
    }

    fn write(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        if self.current_bytes > 2 * self.live_bytes + SLACK_BYTES
            && self.folding.as_ref().is_none_or(JoinHandle::is_finished)
        {
            self.close_current()?;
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
        self.current_bytes += line.len();
        self.current().and_then(|mut file| file.append(&line)).map_err(StoreError::new)
    }
}

fn fold(folder: &Path) -> Result<(), StoreError> {
    let mut bytes = Vec::new();
    for (name, value) in read_older(folder)? {
        write_line(&mut bytes, [(name, Some(value))].into());
    }
    handseal_fs::replace(&folder.join(BASE), &bytes).map_err(StoreError::new)?;
    let closed = folder.join(CLOSED);
    std::fs::remove_file(&closed).cannot("remove", &closed).map_err(StoreError::new)
}

fn read_older(folder: &Path) -> Result<Entries, StoreError> {
    let mut live = Entries::new();
    for file in [BASE, CLOSED] {
        let (_, last) = replay_file(&folder.join(file), &mut live)?;
        live.extend(last);
    }
    Ok(live)
}

fn replay_file(path: &Path, live: &mut Entries) -> Result<Replayed, StoreError> {
    let file = handseal_fs::open(path).map_err(StoreError::new)?;
    file.map_or(Ok((0, None)), |file| replay(BufReader::new(file), path, live))
}

/// Applies a file's batches. A damaged line becomes an empty entry, so that it is not overlooked.
///
/// If that is the last line, it may be a write that never finished. Then the entry is returned
/// instead. So is the number of bytes before it.
pub fn replay(
    mut file: impl BufRead,
    path: &Path,
    live: &mut Entries,
) -> Result<Replayed, StoreError> {
    let (mut line, mut read, mut whole, mut damaged) = (Vec::new(), 0, 0, None);
    while file.read_until(b'\n', &mut line).cannot("read", path).map_err(StoreError::new)? > 0 {
        live.extend(damaged.take());
        (whole, read) = (read, read + line.len());
        match serde_json::from_slice(&line) {
            Ok(Batch { v: VERSION, changes }) if line.ends_with(b"\n") => {
                whole = read;
                for (name, value) in changes {
                    match value {
                        Some(value) => live.insert(name, value),
                        None => live.remove(&name),
                    };
                }
            }
            // Read by itself, since another version may have another shape.
            _ => match serde_json::from_slice(&line) {
                Ok(Versioned { v }) if v != VERSION => {
                    let path = path.display();
                    return Err(StoreError::new(format!(
                        "{path} has version {v}, and this handseal reads version 1"
                    )));
                }
                _ => {
                    damaged =
                        Some((format!("a damaged line of {} bytes", line.len()), String::new()))
                }
            },
        }
        line.clear();
    }
    Ok((whole, damaged))
}

fn write_line(bytes: &mut Vec<u8>, changes: BTreeMap<String, Option<String>>) {
    serde_json::to_writer(&mut *bytes, &Batch { v: VERSION, changes })
        .expect("a batch has string keys only");
    bytes.push(b'\n');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compacting_keeps_each_live_entry_and_so_does_a_crash_before_its_end() {
        let folder = tempfile::tempdir().unwrap();
        let open = || {
            let mut journal = Journal::claim(folder.path()).unwrap().unwrap();
            let names = Vec::from_iter(journal.load().unwrap().into_iter().map(|(name, _)| name));
            (journal, names)
        };
        let (mut journal, _) = open();
        let big = || Some(vec![7; SLACK_BYTES]);
        journal
            .write(&[
                ("kept".into(), Some(vec![1])),
                ("gone".into(), Some(vec![2])),
                ("big".into(), big()),
            ])
            .unwrap();
        journal.write(&[("big".into(), None)]).unwrap();
        let closed = std::fs::read(folder.path().join(CURRENT)).unwrap();
        journal.write(&[("gone".into(), None), ("new".into(), Some(vec![3]))]).unwrap();
        drop(journal);
        let files = std::fs::read_dir(folder.path()).unwrap();
        assert!(files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() < 1000);
        assert_eq!(open().1, ["kept", "new"]);
        std::fs::write(folder.path().join(CLOSED), closed).unwrap();
        assert_eq!(open().1, ["kept", "new"]);
    }
}
