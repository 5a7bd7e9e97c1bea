//! Reads a log as a stream, and gives each record to the passes.

use handseal_audit::{
    ChainKey, Checkpoint, Log, LogLine, RecordSet, Report, StoreError, is_torn, numbered,
};
use handseal_core::{OrgName, Timestamp};
use handseal_identity::{Bundle, Keyring, Owners, PublicKey, Statement};
#[cfg(feature = "parallel")]
use rayon::prelude::*;

use crate::{
    Observer, Quorum,
    options::{GivenPartners, VerifyOptions},
    parsed_line::ParsedLine,
    parts::Parts,
    passes::Passes,
};

/// Lines are read in chunks of about this size, which bounds the memory that reading takes.
const CHUNK_BYTES: usize = 4 << 20;
const CHUNK_LINES: usize = 8192;
/// A larger batch of signatures is hardly faster, and leaves cores idle at the end of a chunk.
const BATCH_LINES: usize = 384;
const OPENING_LINES: usize = 8;

/// Checks a whole log as a stream, and reports every finding.
///
/// It trusts the owners that it is given, and nothing in or beside the log. Without the
/// [chain key](Self::chain_key), only what a valid checkpoint covers counts as verified.
#[must_use]
pub struct Verifier<'a> {
    pub(crate) options: VerifyOptions,
    progress: Box<dyn FnMut(u64) + Send + 'a>,
    pub(crate) observers: Vec<&'a mut dyn Observer>,
}

impl<'a> Verifier<'a> {
    /// A verifier that takes these owners' word on whose key is which, and judges deadlines by `now`.
    pub fn new(owners: Owners, now: Timestamp) -> Self {
        let options = VerifyOptions {
            owners,
            are_pinned: true,
            chain_key: None,
            known_statements: Vec::new(),
            unvouched: RecordSet::default(),
            kept: Vec::new(),
            new_since: None,
            quorum: None,
            origins: Vec::new(),
            now,
            partners: GivenPartners::default(),
        };
        Self { options, progress: Box::new(drop), observers: Vec::new() }
    }

    /// Also checks each record's MAC, and so counts records that no checkpoint covers yet.
    pub fn chain_key(mut self, key: ChainKey) -> Self {
        self.options.chain_key = Some(key);
        self
    }

    /// Requires the log to extend a checkpoint that was kept elsewhere.
    pub fn checkpoint(mut self, kept: Checkpoint) -> Self {
        self.options.kept.push(kept);
        self
    }

    /// The same, and findings that already held when it was made no longer count, unless integrity
    /// fails. A proof holds too little of the log to tell, so all its findings count.
    pub fn new_since(mut self, kept: Checkpoint) -> Self {
        self.options.new_since = Some(kept.size());
        self.checkpoint(kept)
    }

    /// Fails evidence that these witnesses have not cosigned, and reports by when its records existed.
    /// Give the [`origin`](Self::origin) or a [`checkpoint`](Self::checkpoint) too.
    pub fn witnesses(mut self, quorum: Quorum) -> Self {
        self.options.quorum = Some(quorum);
        self
    }

    /// Fails a log that has none of the origins given. An origin is the first line of a log's
    /// checkpoints, and the name in its vkey, which may be given whole.
    pub fn origin(mut self, origin: &str) -> Self {
        let name = origin.split_once('+').map_or(origin, |(name, _)| name);
        // As people paste it: in quotes, at the end of a sentence, or only its digits.
        let digits = name.split(|c: char| !c.is_ascii_hexdigit()).find(|run| run.len() == 32);
        let whole = digits.map(|digits| format!("handseal/{}", digits.to_ascii_lowercase()));
        self.options.origins.push(whole.unwrap_or_else(|| handseal_core::text::trim(name).into()));
        self
    }

    /// Fails whatever claims to be `org`'s and does not lead to `owner`. Without this, the log's
    /// keeper is believed on which key a partner has. A proof from `org`'s own log is verified under
    /// `owner`, and its other side under the verifier's owners.
    pub fn partner(mut self, org: OrgName, owner: PublicKey) -> Self {
        self.options.partners.named.push((org, owner));
        self
    }

    /// Also goes by the revocations and successions in a later bundle of either side.
    pub fn bundle(mut self, bundle: Bundle) -> Self {
        self.options.partners.bundles.push(bundle);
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
    pub fn known_statements(mut self, statements: Vec<Statement>) -> Self {
        self.options.known_statements = statements;
        self
    }

    /// Says whether somebody pinned the owners. If not, the report names none.
    pub fn pinned(mut self, are_pinned: bool) -> Self {
        self.options.are_pinned = are_pinned;
        self
    }

    /// Verifies a log. An error means that it could not be read.
    ///
    /// The log is read once, unless it holds a statement that bears on earlier records and was not
    /// known beforehand, or turns out to have records that nothing vouches for.
    pub fn verify(self, log: &dyn Log) -> Result<Report, StoreError> {
        self.verify_parts(&[log])
    }

    /// Verifies archives, with or without the log that they were pruned from, as one log. They may
    /// come in any order.
    pub fn verify_parts(mut self, parts: &[&dyn Log]) -> Result<Report, StoreError> {
        let parts = Parts::new(parts)?;
        loop {
            let (passes, torn_bytes) = self.read(&parts)?;
            let late = passes.keys.late_statements(&self.options);
            let bundles = passes.partners.late_bundles();
            if late.is_empty() && bundles.is_empty() {
                match passes.late_doubts(&self.options) {
                    Some(unvouched) => self.options.unvouched = unvouched,
                    None => return Ok(passes.finish(&self.options, torn_bytes)),
                }
            }
            self.options.known_statements.extend(late);
            self.options.partners.later.extend(bundles);
            self.observers.iter_mut().for_each(|observer| observer.restart());
        }
    }

    fn read(&mut self, parts: &Parts<'_>) -> Result<(Passes, u64), StoreError> {
        let (mut passes, key, mut zeroed) =
            (Passes::new(&self.options, parts), self.options.chain_key.as_ref(), None);
        let log = parts.end();
        let whole = numbered(parts.lines()).take_while(|line| {
            let torn = line.as_ref().ok().filter(|(at, line)| is_torn(log, at.start, line));
            zeroed = torn.map(|(_, line)| line.cursor);
            zeroed.is_none()
        });
        let mut lines = whole.map(|line| line.map(|(_, line)| line));
        // A log opens with its keys. Knowing them keeps the first signatures off the serial path.
        for line in lines.by_ref().take(OPENING_LINES) {
            passes.judge(ParsedLine::new(&line?, key), &mut self.observers);
        }
        let (mut chunk, mut parsed) = (read_chunk(&mut lines)?, Vec::<Vec<_>>::new());
        // While one chunk is parsed on all cores, the one before is judged in order and the one
        // after is read.
        while !(chunk.is_empty() && parsed.is_empty()) {
            let likely_keys = passes.keys.trusted.keyring();
            let (next_parsed, next_chunk) = parse_beside(&chunk, key, &likely_keys, || {
                parsed
                    .drain(..)
                    .flatten()
                    .for_each(|parsed| passes.judge(parsed, &mut self.observers));
                (self.progress)(passes.records());
                read_chunk(&mut lines)
            });
            (parsed, chunk) = (next_parsed, next_chunk?);
        }
        drop(lines);
        passes.end();
        Ok((passes, log.bytes_from(zeroed)))
    }
}

/// Parses lines on all cores while `other_work` runs, or else before it.
fn parse_beside<T: Send>(
    lines: &[LogLine],
    key: Option<&ChainKey>,
    likely_keys: &Keyring,
    other_work: impl FnOnce() -> T + Send,
) -> (Vec<Vec<ParsedLine>>, T) {
    let parse = |lines| ParsedLine::all(lines, key, likely_keys);
    #[cfg(feature = "parallel")]
    return rayon::join(|| lines.par_chunks(BATCH_LINES).map(parse).collect(), other_work);
    #[cfg(not(feature = "parallel"))]
    (lines.chunks(BATCH_LINES).map(parse).collect(), other_work())
}

fn read_chunk(
    lines: &mut impl Iterator<Item = Result<LogLine, StoreError>>,
) -> Result<Vec<LogLine>, StoreError> {
    let (mut chunk, mut bytes) = (Vec::new(), 0);
    while bytes < CHUNK_BYTES && chunk.len() < CHUNK_LINES {
        let Some(line) = lines.next().transpose()? else { break };
        bytes += line.bytes.len();
        chunk.push(line);
    }
    Ok(chunk)
}
