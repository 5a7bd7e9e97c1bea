//! The replay guard, following the log, and the nonce file that saves reading all of it.
//!
//! The file is written without syncs and may be old, torn or gone. So each run of nonce lines
//! ends in a mark, which says under a MAC that they are all the nonces of a range of records. A
//! start trusts the file as far as the ranges join up from record 0, and reads the log from there.

use std::path::Path;

use handseal_audit::ChainKey;
use handseal_core::Timestamp;
use handseal_fs::{AppendFile, Lock};
use handseal_gateway::LoggedMessage;
use handseal_replay::{Guard, Line, Tail};
use serde::{Deserialize, Serialize};

use super::{Position, RECOVER_ACTION, Recovery, Writer};
use crate::Error;

pub(crate) const NONCE_FILE: &str = "identity/agent-message-nonces.jsonl";

const MARK_START: &[u8] = br#"{"v":1,"from":"#;

#[derive(Serialize, Deserialize)]
struct Mark {
    v: u32,
    from: u64,
    to: Position,
}

pub(crate) struct Nonces {
    pub(crate) guard: Guard,
    /// `None` until the file has been read with the log at hand.
    position: Option<Position>,
    file: Option<Tail>,
    /// The first record that the next mark covers: earlier nonces are in the file already, put
    /// there by whoever logged them. `None` if the file has to be rewritten.
    unwritten_from: Option<u64>,
    warned: bool,
}

impl Nonces {
    pub(crate) fn new(folder: Option<&Path>) -> Self {
        let file = folder.map(|folder| Tail::new(&folder.join(NONCE_FILE)));
        Self { guard: Guard::default(), position: None, file, unwritten_from: None, warned: false }
    }

    /// Learns every nonce in the log.
    pub(crate) fn catch_up(&mut self, writer: &Writer<'_>) -> Result<(), Error> {
        // The ledger has vouched for the log, so a position that is gone means a recovery.
        if let Some(position) = self.position.filter(|position| *position != writer.tip()) {
            self.position = position.is_in(writer.log())?.then_some(position);
        }
        let starting = self.position.is_none();
        let from = match self.position {
            Some(position) => position,
            None => self.start(writer)?,
        };
        if from != writer.tip() {
            from.follow(writer.log(), writer.chain_key(), |record, _| {
                let message = LoggedMessage::read(record).and_then(Result::ok);
                if let Some((used, first)) = message.as_ref().and_then(LoggedMessage::spent) {
                    self.guard.remember(used, first, writer.now());
                    self.unwritten_from =
                        self.unwritten_from.filter(|_| !starting).map(|_| record.seq + 1);
                }
                if let Some(Ok(Recovery { floors, .. })) =
                    (record.action == RECOVER_ACTION).then(|| record.detail())
                {
                    floors
                        .into_iter()
                        .for_each(|(key_id, floor)| self.guard.raise_floor(key_id, floor));
                    self.unwritten_from = None;
                }
                Ok(())
            })?;
        }
        self.position = Some(writer.tip());
        Ok(())
    }

    /// Takes in the nonces that `writer` has just committed.
    pub(crate) fn logged(&mut self, spent: &[Line], writer: &Writer<'_>) {
        spent.iter().for_each(|line| self.guard.load(line, writer.now()));
        self.position = Some(writer.tip());
        if !spent.is_empty() || self.unwritten_from.is_none() {
            let written = self.write(spent, writer);
            self.unwritten_from = written.is_ok().then_some(writer.tip().head.records);
            written.unwrap_or_else(|error| self.warn(&error));
        }
    }

    /// Takes in the nonces of messages that were delivered with no record.
    pub(crate) fn unlogged(&mut self, spent: &[Line], now: Timestamp) {
        spent.iter().for_each(|line| self.guard.load(line, now));
        self.unwritten_from = None;
    }

    /// Learns what the file knows, for when the log cannot be read.
    pub(crate) fn load_file_alone(&mut self, now: Timestamp) {
        if self.position.is_none() {
            self.load(None, now);
        }
    }

    fn start(&mut self, writer: &Writer<'_>) -> Result<Position, Error> {
        (self.file, self.unwritten_from) =
            (self.file.take().map(|file| Tail::new(file.path())), None);
        let covered = self.load(Some(&writer.chain_key().derive(NONCE_FILE)), writer.now());
        if !covered.is_in(writer.log())? {
            return Ok(Position::default());
        }
        // Every start pays for each line, so dead ones are cleared well before the file is full.
        let compact =
            self.file.as_ref().is_some_and(|file| file.lines() <= self.guard.len() * 5 / 4 + 256);
        self.unwritten_from = compact.then_some(covered.head.records);
        Ok(covered)
    }

    /// Loads every line, since a nonce too many is harmless. Returns how far the marks reach.
    fn load(&mut self, key: Option<&ChainKey>, now: Timestamp) -> Position {
        let (mut covered, mut run) = (Position::default(), Vec::new());
        let Some(file) = &mut self.file else { return covered };
        let read = file.read(|line| {
            run.extend_from_slice(line);
            if line.starts_with(MARK_START) {
                let mark = serde_json::from_slice::<Mark>(line).ok();
                let joins = |mark: &Mark| {
                    (mark.from..=mark.to.head.records).contains(&covered.head.records)
                };
                let authentic = |_: &Mark| key.is_some_and(|key| key.wrote(run.trim_ascii_end()));
                covered = mark.filter(joins).filter(authentic).map_or(covered, |mark| mark.to);
                run.clear();
            } else if let Some(line) = Line::parse(line) {
                self.guard.load(&line, now);
            }
        });
        // With no key the log is out of reach as well: it guards nothing, and is reported itself.
        if let (Err(error), Some(_)) = (read, key) {
            self.warn(&error);
        }
        covered
    }

    fn write(&mut self, spent: &[Line], writer: &Writer<'_>) -> Result<(), handseal_fs::Error> {
        let Some(file) = &mut self.file else { return Ok(()) };
        let lock = Lock::exclusive(&file.path().with_added_extension("lock"))?;
        let mut ends_in_mark = true;
        file.read(|line| ends_in_mark = line.starts_with(MARK_START))?;
        let has_room = !self.guard.outgrown_by(file.lines() + spent.len());
        let append_from =
            self.unwritten_from.filter(|_| ends_in_mark && file.is_extensible() && has_room);

        let mut bytes = Vec::new();
        match append_from {
            Some(_) => spent.iter().for_each(|line| line.write(&mut bytes)),
            None => self.guard.lines(writer.now()).for_each(|line| line.write(&mut bytes)),
        }
        let mark = Mark { v: 1, from: append_from.unwrap_or(0), to: writer.tip() };
        serde_json::to_writer(&mut bytes, &mark).expect("a mark is numbers and a digest");
        bytes.pop();
        writer.chain_key().derive(NONCE_FILE).seal(&mut bytes);
        bytes.push(b'\n');
        match append_from {
            Some(_) => AppendFile::open(file.path(), &lock)?.append_unsynced(&bytes),
            // Synced, because nonces taken over from Kurahi are in no log.
            None => handseal_fs::replace(file.path(), &bytes),
        }
    }

    fn warn(&mut self, error: &handseal_fs::Error) {
        if !std::mem::replace(&mut self.warned, true) {
            tracing::warn!(
                "{error}; the log still guards against replays, but starts will be slower"
            );
        }
    }
}
