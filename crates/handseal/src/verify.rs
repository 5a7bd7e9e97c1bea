mod integrity;
mod keys;
mod messages;

use handseal_audit::{ChainKey, Completeness, Link, Malformed, Phase, Report};
use handseal_core::{Clock, SystemClock, Timestamp};
use handseal_gateway::{Contradiction, LoggedMessage};
use handseal_handoff::Logged;
use handseal_identity::{Keyring, Owners};
use integrity::Chain;
use keys::KeysInForce;
use messages::Messages;
use rayon::prelude::*;

use crate::{
    Error, events,
    handoff::ALERT_ACTION,
    ledger::{KeyEvent, REPAIR_ACTION},
    store::{Line, Lines, Store},
};

/// Lines are read in chunks of about this size, which bounds the memory that reading takes.
const CHUNK_BYTES: usize = 1 << 20;
const CHUNK_LINES: usize = 2048;
const OPENING_LINES: usize = 4;

/// Checks a whole log, reading it once and reporting every finding.
///
/// It trusts the owners that it is given, and nothing in or beside the log.
#[must_use]
pub struct Verifier<'a> {
    owners: Owners,
    chain_key: Option<ChainKey>,
    now: Timestamp,
    progress: Box<dyn FnMut(u64) + Send + 'a>,
}

impl<'a> Verifier<'a> {
    /// A verifier that takes these owners' word on whose key is which.
    pub fn new(owners: Owners) -> Self {
        Self { owners, chain_key: None, now: SystemClock.now(), progress: Box::new(drop) }
    }

    /// Also checks each record's MAC.
    pub fn chain_key(self, key: ChainKey) -> Self {
        Self { chain_key: Some(key), ..self }
    }

    /// Judges deadlines by this time, in place of the system clock's.
    pub fn at(self, now: Timestamp) -> Self {
        Self { now, ..self }
    }

    /// Calls `progress` now and then with the number of records read.
    pub fn progress(self, progress: impl FnMut(u64) + Send + 'a) -> Self {
        Self { progress: Box::new(progress), ..self }
    }

    /// Verifies the log in `store` as it stands. An error means that it could not be read.
    pub fn verify(mut self, store: &dyn Store) -> Result<Report, Error> {
        let log = store.snapshot()?;
        let mut passes = Passes::new(self.owners);
        let (mut lines, key) = (log.read(0), self.chain_key.as_ref());
        // A log opens with its keys. Knowing them keeps the first signatures off the serial path.
        for line in lines.by_ref().take(OPENING_LINES) {
            passes.judge(Examined::new(&line?, key, &passes.keys.keyring()));
        }
        let (mut chunk, mut examined) = (read_chunk(&mut lines)?, Vec::new());
        // While one chunk is examined on all cores, the one before is judged in order and the one
        // after is read.
        while !(chunk.is_empty() && examined.is_empty()) {
            let likely_keys = passes.keys.keyring();
            let (next_examined, next_chunk) = rayon::join(
                || chunk.par_iter().map(|line| Examined::new(line, key, &likely_keys)).collect(),
                || {
                    examined.drain(..).for_each(|examined| passes.judge(examined));
                    (self.progress)(passes.chain.records());
                    read_chunk(&mut lines)
                },
            );
            (examined, chunk) = (next_examined, next_chunk?);
        }
        Ok(passes.finish(log.torn_bytes(), self.now))
    }
}

fn read_chunk(lines: &mut Lines<'_>) -> Result<Vec<Line>, Error> {
    let (mut chunk, mut bytes) = (Vec::new(), 0);
    while bytes < CHUNK_BYTES && chunk.len() < CHUNK_LINES {
        let Some(line) = lines.next().transpose()? else { break };
        bytes += line.bytes.len();
        chunk.push(line);
    }
    Ok(chunk)
}

/// All that can be learnt from one line without the lines before it.
struct Examined {
    link: Link,
    time: Timestamp,
    content: Content,
}

enum Content {
    Message(Box<Result<LoggedMessage, Contradiction>>),
    Keys(Result<KeyEvent, Malformed>),
    Handoff(Logged),
    Session(String, Phase, Option<u64>),
    Alert,
    Repair,
    Other,
}

impl Examined {
    fn new(line: &Line, key: Option<&ChainKey>, likely_keys: &Keyring) -> Self {
        let (link, record) = Link::read(&line.bytes, key);
        let Some(record) = record else {
            return Self { link, time: Timestamp::default(), content: Content::Other };
        };
        let content = if let Some(message) = LoggedMessage::read(&record) {
            let _remembered =
                message.as_ref().map(|message| message.verify(likely_keys, record.time));
            Content::Message(message.into())
        } else if let Some(logged) = Logged::read(&record) {
            if let Logged::Record(record, _) = &logged {
                let _remembered = record.check_signature();
            }
            Content::Handoff(logged)
        } else if let Some(event) = KeyEvent::read(&record) {
            Content::Keys(event)
        } else if record.action == REPAIR_ACTION {
            Content::Repair
        } else if record.action == ALERT_ACTION {
            Content::Alert
        } else if let Some(session) = record.session_id {
            Content::Session(session, events::phase(&record.action), record.session_seq)
        } else {
            Content::Other
        };
        Self { link, time: record.time, content }
    }
}

struct Passes {
    chain: Chain,
    keys: KeysInForce,
    sessions: Completeness,
    handoffs: handseal_handoff::Pass,
    messages: Messages,
    alerts: u64,
    notes: Vec<String>,
}

impl Passes {
    fn new(owners: Owners) -> Self {
        Self {
            chain: Chain::default(),
            keys: KeysInForce::new(owners),
            sessions: Completeness::default(),
            handoffs: handseal_handoff::Pass::default(),
            messages: Messages::default(),
            alerts: 0,
            notes: Vec::new(),
        }
    }

    fn judge(&mut self, Examined { link, time, content }: Examined) {
        let at = self.chain.records();
        self.chain.push(&link);
        match content {
            Content::Message(message) => {
                self.messages.judge(at, time, &message, self.keys.at(time))
            }
            Content::Keys(event) => {
                self.chain.findings.extend(self.keys.judge(at, time, event).err())
            }
            Content::Repair => self
                .notes
                .push(format!("Record {at} sets aside a write that a crash left unfinished.")),
            Content::Handoff(logged) => self.handoffs.push(at, &logged, self.keys.at(time)),
            Content::Session(id, phase, seq) => {
                self.sessions.push(at, &id, phase, seq.map(i128::from))
            }
            Content::Alert => self.alerts += 1,
            Content::Other => {}
        }
    }

    fn finish(mut self, torn_bytes: u64, now: Timestamp) -> Report {
        if self.alerts > 0 {
            self.notes.push(format!("Handoff steps refused over their content: {}. `handseal audit tail --action {ALERT_ACTION}` lists them.", self.alerts));
        }
        self.notes.push("There is no checkpoint, so a missing tail cannot be ruled out.".into());
        Report {
            integrity: self.chain.finish(torn_bytes),
            messages: self.messages.finish(),
            notes: self.notes,
            completeness: self.sessions.finish(),
            handoffs: self.handoffs.finish(now),
        }
    }
}
