//! A client's own record of the messages that it has taken, so that no gateway can give it one twice.
//!
//! ```text
//! {"v":1,"id":"<nonce>","file":"<nonce>","since":<ms>,"forgotten":[[first,last],…]}
//! ["<hash>",<expires, ms>,"<link>" or null]          one line for each message
//! ```

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::Mutex,
    time::Duration,
};

use handseal_audit::records::recovery::Spans;
use handseal_core::{Digest, Timestamp, lock};
use handseal_fs::{AppendFile, Context, Lock};
use handseal_gateway::{Reason, flow::protocol::receive::Once};
use handseal_identity::Nonce;
use handseal_ledger::GroupCommit;
use handseal_replay::{FirstCopy, Refusal};
use serde::{Deserialize, Serialize};

use crate::Error;

const VERSION: u32 = 1;
const MIN_SWEEP: usize = 1024;
/// The file in a folder of records that holds the time of the last restore.
const RESTORED: &str = "restored";
const CLOCK_TOLERANCE: Duration = Duration::from_secs(300);

type Failure = Box<dyn std::error::Error>;
/// When it can be forgotten, and the one send that may take it again.
type Entry = (u64, Option<String>);

/// Any number of an agent's processes may share one.
pub(super) struct Record {
    /// `None` if it is only in memory.
    path: Option<PathBuf>,
    /// It may have lost the messages that are dated before this.
    restored: u64,
    state: Mutex<State>,
    commits: GroupCommit<Vec<Once>, Result<(), Reason>>,
}

struct State {
    head: Head,
    taken: HashMap<Digest, Entry>,
    /// How much of the file has been read.
    read: u64,
    sweep_at: usize,
}

#[derive(Clone, Serialize, Deserialize)]
struct Head {
    v: u32,
    /// By this a gateway knows whom it can ask whether a run has started.
    id: Nonce,
    /// Changes when the file is rewritten.
    file: Nonce,
    /// It knows nothing of messages dated before this.
    since: u64,
    /// When the forgotten entries expired, in case that was by a wrong clock.
    forgotten: Spans,
}

impl Record {
    /// Without a file that can be written, it begins `since` then and lasts as long as this value.
    pub(super) fn open(path: Option<PathBuf>, since: Timestamp) -> Result<Self, Error> {
        let mut state = State::new(Timestamp(0))?;
        let restored = path
            .as_ref()
            .and_then(|path| handseal_fs::read_text(&path.with_file_name(RESTORED)).ok()?);
        let restored =
            restored.map_or(0, |time| time.trim().parse().unwrap_or(since.0).min(since.0));
        let path = path.filter(|path| {
            let opened = Lock::exclusive(&lock_of(path)).map_err(Failure::from);
            let opened = opened.and_then(|lock| state.catch_up(path, &lock, since));
            opened.inspect_err(|error| tracing::warn!("no record of messages can be kept, so those signed before now will be refused: {error}")).is_ok()
        });
        if path.is_none() {
            state = State::new(since)?;
        }
        Ok(Self { restored, path, state: state.into(), commits: GroupCommit::default() })
    }

    pub(super) fn id(&self) -> Nonce {
        lock(&self.state).head.id.clone()
    }

    /// Fails if this process knows any of `once` to be on record.
    pub(super) fn is_new(&self, once: &[Once]) -> Result<(), Reason> {
        lock(&self.state).check(once)
    }

    /// Records all of `once` durably, unless any is on record already.
    pub(super) fn take(&self, once: Vec<Once>, now: Timestamp) -> Result<(), Reason> {
        if once.iter().any(|once| once.dated.0 < self.restored) {
            return Err(Reason::BeforeRecord);
        }
        let commit = |batch: Vec<Vec<Once>>| {
            let state = &mut *lock(&self.state);
            self.commit(state, &batch, now).unwrap_or_else(|error| {
                // What was not written must not count as taken.
                state.read = 0;
                vec![Err(Reason::Unavailable(error.to_string())); batch.len()]
            })
        };
        let taken = self.commits.submit(once, commit);
        taken.unwrap_or_else(|| Err(Reason::Unavailable("the record panicked".into())))
    }

    fn commit(
        &self,
        state: &mut State,
        batch: &[Vec<Once>],
        now: Timestamp,
    ) -> Result<Vec<Result<(), Reason>>, Failure> {
        let locked =
            self.path.as_ref().map(|path| Lock::exclusive(&lock_of(path)).map(|lock| (path, lock)));
        let locked = locked.transpose()?;
        if let Some((path, lock)) = &locked {
            state.catch_up(path, lock, now)?;
        }
        // It was begun on a fast clock, and would refuse everything until then.
        let is_ahead = Timestamp(state.head.since) > now.after(CLOCK_TOLERANCE);
        if is_ahead {
            state.head.since = now.0;
        }
        if (state.sweep(now) || is_ahead)
            && let Some((path, _)) = &locked
        {
            state.rewrite(path)?;
        }
        let mut lines = Vec::new();
        let answers = batch.iter().map(|once| state.take(once, &mut lines)).collect();
        if let Some((path, lock)) = locked.filter(|_| !lines.is_empty()) {
            AppendFile::open(path, &lock)?.append(&lines)?;
            state.read += lines.len() as u64;
        }
        Ok(answers)
    }
}

impl State {
    fn new(since: Timestamp) -> Result<Self, handseal_identity::NoRandomness> {
        let (id, file) = (Nonce::random()?, Nonce::random()?);
        let head = Head { v: VERSION, id, file, since: since.0, forgotten: Spans::default() };
        Ok(Self { head, taken: HashMap::new(), read: 0, sweep_at: MIN_SWEEP })
    }

    fn check(&self, all: &[Once]) -> Result<(), Reason> {
        for once in all {
            let mut forgotten = self.head.forgotten.iter();
            // An idempotency key may be used again, for a message signed after its time.
            match self.taken.get(&once.id).filter(|(expires, _)| *expires >= once.dated.0) {
                Some((_, retry)) if retry.is_some() && *retry == entry(once).1 => {}
                Some(_) => return Err(Refusal::Replay(FirstCopy::Delivered).into()),
                None if once.dated.0 < self.head.since
                    || forgotten.any(|(first, last)| (first..=last).contains(&once.expires)) =>
                {
                    return Err(Reason::BeforeRecord);
                }
                None => {}
            }
        }
        Ok(())
    }

    fn take(&mut self, all: &[Once], lines: &mut Vec<u8>) -> Result<(), Reason> {
        self.check(all)?;
        for once in all {
            write_entry(lines, once.id, self.taken.entry(once.id).insert_entry(entry(once)).get());
        }
        Ok(())
    }

    /// Forgets what has expired, if it is time to look. Returns whether there was any.
    fn sweep(&mut self, now: Timestamp) -> bool {
        let before = self.taken.len();
        if before >= self.sweep_at {
            let expired = self.taken.extract_if(|_, (expires, _)| *expires < now.0);
            self.head
                .forgotten
                .add(expired.map(|(_, (at, _))| (Timestamp(at), Timestamp(at))), now);
            self.sweep_at = 2 * self.taken.len() + MIN_SWEEP;
        }
        self.taken.len() < before
    }

    /// Reads what other processes have added. A file that has gone is written again.
    fn catch_up(&mut self, path: &Path, lock: &Lock, now: Timestamp) -> Result<(), Failure> {
        let Some(mut file) = handseal_fs::open(path)?.map(BufReader::new) else {
            return self.rewrite(path);
        };
        let mut line = Vec::new();
        file.read_until(b'\n', &mut line).cannot("read", path)?;
        let Ok(head) = serde_json::from_slice::<Head>(&line) else {
            return self.start_again(path, now);
        };
        if head.v != VERSION {
            return Err(format!("{} needs a newer handseal", path.display()).into());
        } else if self.read == 0 || head.file != self.head.file {
            (self.head, self.read) = (head, line.len() as u64);
            self.taken.clear();
        }
        file.seek(SeekFrom::Start(self.read)).cannot("read", path)?;
        loop {
            line.clear();
            file.read_until(b'\n', &mut line).cannot("read", path)?;
            match serde_json::from_slice(&line) {
                _ if line.is_empty() => return Ok(()),
                // That write was never synced, so nothing has acted on it.
                _ if !line.ends_with(b"\n") => {
                    return Ok(AppendFile::open(path, lock)?.truncate(self.read)?);
                }
                Ok((id, expires, retry)) => drop(self.taken.insert(id, (expires, retry))),
                Err(_) => return self.start_again(path, now),
            }
            self.read += line.len() as u64;
        }
    }

    fn start_again(&mut self, path: &Path, now: Timestamp) -> Result<(), Failure> {
        tracing::warn!(
            "{} is damaged, so messages signed before now will be refused",
            path.display()
        );
        self.head = Self::new(now)?.head;
        self.rewrite(path)
    }

    fn rewrite(&mut self, path: &Path) -> Result<(), Failure> {
        self.head.file = Nonce::random()?;
        let mut bytes = serde_json::to_vec(&self.head)?;
        bytes.push(b'\n');
        self.taken.iter().for_each(|(id, entry)| write_entry(&mut bytes, *id, entry));
        handseal_fs::replace(path, &bytes)?;
        self.read = bytes.len() as u64;
        Ok(())
    }
}

/// Has the records in `folder` refuse what is dated before `now`, since they may have been put back.
pub fn bar_restored_records(folder: &Path, now: Timestamp) -> Result<(), handseal_fs::Error> {
    handseal_fs::replace(&folder.join(RESTORED), now.0.to_string().as_bytes())
}

fn entry(once: &Once) -> Entry {
    (once.expires.0, once.retry.map(|link| link.to_string()))
}

fn lock_of(path: &Path) -> PathBuf {
    path.with_extension("lock")
}

fn write_entry(bytes: &mut Vec<u8>, id: Digest, (expires, retry): &Entry) {
    serde_json::to_writer(&mut *bytes, &(id, expires, retry))
        .expect("a list of plain values is JSON");
    bytes.push(b'\n');
}
