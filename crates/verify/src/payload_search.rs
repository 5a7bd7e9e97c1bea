//! Looks in a log for the hash of a given content.

use std::{
    fmt,
    io::{self, BufRead, BufReader, Read},
};

use handseal_audit::Outcome;
use handseal_core::{Digest, Timestamp, text};
use handseal_handoff::{Body, HandoffId};
use handseal_identity::{Claims, Hasher, payload_hash};
use serde::Serialize;

use crate::{Observer, Seen};

/// No message is longer, so longer content can only have been a handoff's.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// Finds the records that signed some content. Give it to [`Verifier::observe`](crate::Verifier::observe).
#[derive(Debug)]
pub struct PayloadSearch {
    exact: Hashes,
    /// The same content with a final line break added or taken away.
    near: Hashes,
    found: PayloadMatches,
}

#[derive(Debug, Default)]
struct Hashes {
    handoff: Vec<Digest>,
    message: Vec<Digest>,
    sibling: Option<Digest>,
}

/// What the log says about some content.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct PayloadMatches {
    /// The valid records that signed it, in order.
    pub matches: Vec<PayloadMatch>,
    /// Whether a record signed content that differs from it only by a final newline.
    pub final_newline_differs: bool,
}

/// One record that signed the content.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PayloadMatch {
    /// Its position in the log.
    pub record: u64,
    /// When it was logged.
    pub time: Timestamp,
    /// `message`, `request`, `ack`, `result` or `accept`.
    pub kind: String,
    /// Who signed it.
    pub signer: String,
    /// The other agent, or the session that a message was for.
    pub counterparty: String,
    /// Its handoff.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interaction_id: Option<HandoffId>,
    /// Whether the other side signed the same content or, for a message, whether it was delivered.
    pub agreed: bool,
}

/// All that a search needs of one record. Keep these to search for content without verifying again.
#[derive(Clone, Debug)]
pub struct SignedContent {
    hashes: Vec<Digest>,
    by: PayloadMatch,
}

impl PayloadSearch {
    /// Hashes `content`, of any length, byte for byte. A message also matches only with its `context`.
    pub fn new(content: impl Read, context: Option<&str>) -> io::Result<Self> {
        // The last two bytes are held back, since they may be a line break.
        let (mut content, mut hasher, mut end) =
            (BufReader::with_capacity(64 << 10, content), Hasher::default(), Vec::new());
        let mut whole = Some(Vec::new());
        while let chunk @ [_, ..] = content.fill_buf()? {
            whole.take_if(|whole| whole.len() > MAX_MESSAGE_BYTES);
            whole.iter_mut().for_each(|whole| whole.extend_from_slice(chunk));
            end.extend_from_slice(chunk);
            hasher.update(end.drain(..end.len().saturating_sub(2)).as_slice());
            let read = chunk.len();
            content.consume(read);
        }
        let whole = whole.and_then(|whole| String::from_utf8(whole).ok());
        let ending_in = |end: &[u8]| {
            let mut hasher = hasher.clone();
            hasher.update(end);
            hasher.finish()
        };
        let exact = Hashes {
            handoff: vec![ending_in(&end)],
            message: whole.iter().map(|text| payload_hash(text, context)).collect(),
            sibling: whole
                .as_deref()
                .filter(|_| context.is_none())
                .map(|text| payload_hash(text::trim(text), None)),
        };
        let texts = whole
            .iter()
            .flat_map(|text| other_endings(text.as_bytes()))
            .filter_map(|text| String::from_utf8(text).ok());
        let near = Hashes {
            handoff: other_endings(&end).map(|end| ending_in(&end)).collect(),
            message: texts.map(|text| payload_hash(&text, context)).collect(),
            sibling: None,
        };
        Ok(Self { exact, near, found: PayloadMatches::default() })
    }

    /// Takes the next record, in the log's order.
    pub fn consider(&mut self, SignedContent { hashes, by }: &SignedContent) {
        let signs = |content: &Hashes| {
            hashes.iter().any(|hash| match by.interaction_id {
                Some(_) => content.handoff.contains(hash),
                None => {
                    content.message.contains(hash)
                        || by.counterparty.starts_with("sibling:") && content.sibling == Some(*hash)
                }
            })
        };
        self.found.final_newline_differs |= signs(&self.near);
        if signs(&self.exact) {
            // Each side signs its own texts, so only two matches are an agreement.
            let answers = |earlier: &&mut PayloadMatch| {
                earlier.interaction_id == by.interaction_id
                    && matches!(
                        (&*earlier.kind, &*by.kind),
                        ("request", "ack") | ("result", "accept")
                    )
            };
            let is_step = by.interaction_id.is_some();
            let answered = is_step.then(|| self.found.matches.iter_mut().rfind(answers)).flatten();
            let agreed = answered.map(|it| it.agreed = true).is_some() || by.agreed;
            self.found.matches.push(PayloadMatch { agreed, ..by.clone() });
        }
    }

    /// What was found.
    pub fn finish(self) -> PayloadMatches {
        self.found
    }
}

fn other_endings(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let bare = bytes.strip_suffix(b"\r\n").or_else(|| bytes.strip_suffix(b"\n")).unwrap_or(bytes);
    [bare.to_vec(), [bare, b"\n"].concat(), [bare, b"\r\n"].concat(), [bytes, b"\n"].concat()]
        .into_iter()
        .filter(move |other| other != bytes)
}

impl Observer for PayloadSearch {
    fn see(&mut self, record: u64, time: Timestamp, seen: Seen<'_>) {
        SignedContent::of(record, time, seen).iter().for_each(|signed| self.consider(signed));
    }

    fn restart(&mut self) {
        self.found = PayloadMatches::default();
    }
}

impl SignedContent {
    /// What a record signed, if it is a valid message or handoff step.
    pub fn of(record: u64, time: Timestamp, seen: Seen<'_>) -> Option<Self> {
        let (hashes, kind, signer, counterparty, interaction_id, agreed) = match seen {
            Seen::Message { message, valid: true } => {
                let Claims { payload, sender, recipient, .. } = message.envelope()?.claims();
                let was_delivered = message.outcome != Outcome::Denied;
                (vec![*payload], "message".into(), sender, recipient.clone(), None, was_delivered)
            }
            Seen::Handoff { record, valid: true } => {
                let Body { id, author, counterparty, step, .. } = record.body();
                let hashes = step.content().into_iter().chain(record.texts().iter().copied());
                let (kind, to) = (step.kind().to_string(), counterparty.to_string());
                (hashes.collect(), kind, author, to, Some(id.clone()), false)
            }
            _ => return None,
        };
        let signer = signer.to_string();
        let by = PayloadMatch { record, time, kind, signer, counterparty, interaction_id, agreed };
        Some(Self { hashes, by })
    }
}

impl PayloadMatches {
    /// The outcome in a sentence, which the matches follow. `context` says how to give a context.
    pub fn summary(&self, context: &str) -> String {
        match (&self.matches[..], self.final_newline_differs) {
            ([], true) => "No record signed this content, but one signed content that differs only by a final newline.".into(),
            ([], false) => format!(
                "No valid record signed this content. Each byte counts, so a copy that gained CRLF line endings or a byte order mark is other content. A message that had a context needs {context}."
            ),
            _ => "This content was signed in:".into(),
        }
    }
}

impl fmt::Display for PayloadMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { record, time, kind, signer, counterparty, interaction_id, agreed } = self;
        let (of, ending) = match interaction_id {
            Some(id) => (
                format!(" of handoff {id}"),
                if *agreed { "agreed by both" } else { "not confirmed by the other side" },
            ),
            None => (String::new(), if *agreed { "delivered" } else { "rejected" }),
        };
        write!(f, "record {record}, {time}: {kind}{of}, by {signer} to {counterparty}, {ending}")
    }
}
