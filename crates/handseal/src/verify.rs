mod checkpoints;
mod dispute;
mod examined;
mod integrity;
mod keys;
mod messages;
mod observer;
mod passes;
mod proof;

use std::{fs, io::ErrorKind, path::Path};

pub use dispute::{Dispute, Mention, Settlement};
use examined::Examined;
use handseal_audit::{ChainKey, Checkpoint, Report};
use handseal_core::{Clock, SystemClock, Timestamp};
use handseal_fs::Context;
use handseal_identity::{Owners, PublicKey, Statement};
pub use observer::{Observer, Seen};
use passes::Passes;
use rayon::prelude::*;

use crate::{
    Error,
    ledger::is_torn,
    store::{FileStore, Line, Log, Store},
};

/// Lines are read in chunks of about this size, which bounds the memory that reading takes.
const CHUNK_BYTES: usize = 1 << 20;
const CHUNK_LINES: usize = 2048;
const OPENING_LINES: usize = 8;

/// Checks a whole log as a stream, and reports every finding.
///
/// It trusts the owners that it is given, and nothing in or beside the log. Without the
/// [chain key](Self::chain_key), only what a valid checkpoint covers counts as verified.
#[must_use]
pub struct Verifier<'a> {
    basis: Basis,
    progress: Box<dyn FnMut(u64) + Send + 'a>,
    observers: Vec<&'a mut dyn Observer>,
}

/// What a log is held against.
struct Basis {
    owners: Owners,
    /// False if `owners` is only the key that lies beside the log, which its keeper could have made.
    are_pinned: bool,
    chain_key: Option<ChainKey>,
    /// Statements that bear on records before them: successions and backdated revocations.
    foreseen: Vec<Statement>,
    kept: Vec<Checkpoint>,
    new_since: Option<u64>,
    now: Timestamp,
}

impl Basis {
    fn pinned(&self) -> Vec<PublicKey> {
        if self.are_pinned { self.owners.keys() } else { Vec::new() }
    }
}

impl<'a> Verifier<'a> {
    /// A verifier that takes these owners' word on whose key is which.
    pub fn new(owners: Owners) -> Self {
        let basis = Basis {
            owners,
            are_pinned: true,
            chain_key: None,
            foreseen: Vec::new(),
            kept: Vec::new(),
            new_since: None,
            now: SystemClock.now(),
        };
        Self { basis, progress: Box::new(drop), observers: Vec::new() }
    }

    /// Also checks each record's MAC, and so counts records that no checkpoint covers yet.
    pub fn chain_key(mut self, key: ChainKey) -> Self {
        self.basis.chain_key = Some(key);
        self
    }

    /// Requires the log to extend a checkpoint that was kept elsewhere.
    pub fn checkpoint(mut self, kept: Checkpoint) -> Self {
        self.basis.kept.push(kept);
        self
    }

    /// The same, and findings that it covers no longer count, unless integrity fails.
    pub fn new_since(mut self, kept: Checkpoint) -> Self {
        self.basis.new_since = Some(kept.size());
        self.checkpoint(kept)
    }

    /// Judges deadlines by this time, in place of the system clock's.
    pub fn at(mut self, now: Timestamp) -> Self {
        self.basis.now = now;
        self
    }

    /// Calls `progress` now and then with the number of records read.
    pub fn progress(self, progress: impl FnMut(u64) + Send + 'a) -> Self {
        Self { progress: Box::new(progress), ..self }
    }

    /// Shows `observer` each record, once it has been judged.
    pub fn observe(mut self, observer: &'a mut dyn Observer) -> Self {
        self.observers.push(observer);
        self
    }

    /// Tells the verifier of statements ahead of the log, which saves it from reading twice.
    pub(crate) fn foresee(mut self, statements: Vec<Statement>) -> Self {
        self.basis.foreseen = statements;
        self
    }

    /// Says whether somebody pinned the owners. If not, the report names none.
    pub(crate) fn pinned(mut self, are_pinned: bool) -> Self {
        self.basis.are_pinned = are_pinned;
        self
    }

    /// Verifies a folder that [`Home::export`](crate::Home::export) wrote, or a file that holds a
    /// [proof](crate::Home::prove).
    pub fn verify_path(self, path: &Path) -> Result<Report, Error> {
        if !path.is_dir() {
            let text = match handseal_fs::read_text(path) {
                // A proof with a byte that is not UTF-8 is a damaged one, and fails like any other.
                Err(error) if error.cause.kind() == ErrorKind::InvalidData => {
                    String::from_utf8_lossy(&fs::read(path).cannot("read", path)?).into()
                }
                read => read?.ok_or_else(|| Error::NotFound(path.into()))?,
            };
            return self.verify_proof(&text).ok_or_else(|| Error::NotEvidence(path.into()));
        }
        let export = FileStore::exported(path);
        let is_bare = export
            .snapshot()
            .map(|log| log.read(0).next().is_none() && log.checkpoint().is_none())?;
        if is_bare { Err(Error::NotEvidence(path.into())) } else { self.verify(&export) }
    }

    /// Verifies the log in `store` as it stands. An error means that it could not be read.
    ///
    /// The log is read once, unless it holds a statement that bears on earlier records and was not
    /// known beforehand.
    pub fn verify(mut self, store: &dyn Store) -> Result<Report, Error> {
        let log = store.snapshot()?;
        loop {
            let (passes, torn_bytes) = self.read(&*log)?;
            let hindsight = passes.keys.hindsight(&self.basis);
            if hindsight.is_empty() {
                return Ok(passes.finish(&self.basis, torn_bytes));
            }
            self.basis.foreseen.extend(hindsight);
            self.observers.iter_mut().for_each(|observer| observer.restart());
        }
    }

    fn read(&mut self, log: &dyn Log) -> Result<(Passes, u64), Error> {
        let (mut passes, key, mut zeroed) =
            (Passes::new(&self.basis, log.checkpoint()), self.basis.chain_key.as_ref(), None);
        let whole = (0..).zip(log.read(0)).take_while(|(at, line)| {
            zeroed =
                line.as_ref().ok().filter(|line| is_torn(log, *at, line)).map(|line| line.cursor);
            zeroed.is_none()
        });
        let mut lines = whole.map(|(_, line)| line.map_err(Error::from));
        // A log opens with its keys. Knowing them keeps the first signatures off the serial path.
        for line in lines.by_ref().take(OPENING_LINES) {
            passes.judge(Examined::new(&line?, key, &passes.keys.keyring()), &mut self.observers);
        }
        let (mut chunk, mut examined) = (read_chunk(&mut lines)?, Vec::new());
        // While one chunk is examined on all cores, the one before is judged in order and the one
        // after is read.
        while !(chunk.is_empty() && examined.is_empty()) {
            let likely_keys = passes.keys.keyring();
            let (next_examined, next_chunk) = rayon::join(
                || chunk.par_iter().map(|line| Examined::new(line, key, &likely_keys)).collect(),
                || {
                    examined
                        .drain(..)
                        .for_each(|examined| passes.judge(examined, &mut self.observers));
                    (self.progress)(passes.records());
                    read_chunk(&mut lines)
                },
            );
            (examined, chunk) = (next_examined, next_chunk?);
        }
        drop(lines);
        Ok((passes, log.bytes_from(zeroed)))
    }
}

fn read_chunk(lines: &mut impl Iterator<Item = Result<Line, Error>>) -> Result<Vec<Line>, Error> {
    let (mut chunk, mut bytes) = (Vec::new(), 0);
    while bytes < CHUNK_BYTES && chunk.len() < CHUNK_LINES {
        let Some(line) = lines.next().transpose()? else { break };
        bytes += line.bytes.len();
        chunk.push(line);
    }
    Ok(chunk)
}
