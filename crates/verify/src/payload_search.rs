//! Looks in a log for the hash of a given content.

use std::io::{self, BufRead, BufReader, Read};

use handseal_audit::Outcome;
use handseal_core::{Digest, Timestamp, text};
use handseal_handoff::{HandoffId, Kind};
use handseal_identity::{Hasher, payload_hash};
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
        let PayloadMatches { matches, final_newline_differs } = &mut self.found;
        match seen {
            Seen::Message { message, valid: true } => {
                let Some(claims) = message.envelope().map(|envelope| envelope.claims()) else {
                    return;
                };
                let is_sibling = claims.recipient.starts_with("sibling:")
                    && self.exact.sibling == Some(claims.payload);
                *final_newline_differs |= self.near.message.contains(&claims.payload);
                if is_sibling || self.exact.message.contains(&claims.payload) {
                    let (signer, counterparty) =
                        (claims.sender.to_string(), claims.recipient.clone());
                    let agreed = message.outcome != Outcome::Denied;
                    matches.push(PayloadMatch {
                        record,
                        time,
                        kind: "message".into(),
                        signer,
                        counterparty,
                        interaction_id: None,
                        agreed,
                    });
                }
            }
            Seen::Handoff { record: step, valid: true } => {
                let (body, kind) = (step.body(), step.body().step.kind());
                let signed = || body.step.content().into_iter().chain(step.texts().iter().copied());
                *final_newline_differs |= signed().any(|hash| self.near.handoff.contains(&hash));
                if signed().any(|hash| self.exact.handoff.contains(&hash)) {
                    // Each side signs its own texts, so only two matches are an agreement.
                    let answers = |earlier: &&mut PayloadMatch| {
                        earlier.interaction_id.as_ref() == Some(&body.id)
                            && matches!(
                                (&*earlier.kind, kind),
                                ("request", Kind::Ack) | ("result", Kind::Accept)
                            )
                    };
                    let agreed =
                        matches.iter_mut().rfind(answers).map(|it| it.agreed = true).is_some();
                    let (signer, counterparty) =
                        (body.author.to_string(), body.counterparty.to_string());
                    matches.push(PayloadMatch {
                        record,
                        time,
                        kind: kind.to_string(),
                        signer,
                        counterparty,
                        interaction_id: Some(body.id.clone()),
                        agreed,
                    });
                }
            }
            _ => {}
        }
    }

    fn restart(&mut self) {
        self.found = PayloadMatches::default();
    }
}
