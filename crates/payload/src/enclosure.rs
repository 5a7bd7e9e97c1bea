//! Applies the rules and the boundary to a text that arrives in chunks.

use std::{borrow::Cow, mem};

use crate::{
    Fault, Field, Provenance, name, provenance::CLOSING, role_marker, role_token, scan, validate,
    validate_fields,
};

/// One text on its way into one boundary.
///
/// However the text is cut, the pieces that come out join to what [`Provenance::wrap`] gives for
/// the whole, and [`finish`](Self::finish) has the first fault that [`validate`] finds in the
/// whole. The time is linear in the text. Only an end that may yet spell the boundary's name is
/// held back.
///
/// ```
/// use handseal_payload::{DEFAULT_MAX_BYTES, Enclosure, Provenance, Trust};
///
/// let from = Provenance { sender: Some("scout"), session: None, trust: Trust::Verified, flags: &[] };
/// let mut answer = Enclosure::new(&from, DEFAULT_MAX_BYTES);
/// assert!(answer.push("Look: <|im_")?.ends_with("---\nLook: <|im_"));
/// assert_eq!(answer.push("start|>").unwrap_err().code(), "role-token");
/// # Ok::<(), handseal_payload::Fault>(())
/// ```
#[derive(Debug, Clone)]
pub struct Enclosure {
    /// Empty once it has been released.
    opening: String,
    limit: usize,
    bytes: usize,
    /// All that came, up to the limit, so that a fault has its offset in the whole.
    text: String,
    held: String,
    follows_tilde: bool,
    /// What each rule needs of the text so far to judge the next chunk. Both are short.
    token_context: String,
    line_context: String,
    fault: Option<Fault>,
}

impl Enclosure {
    /// Starts a text of at most `max_bytes`.
    #[must_use]
    pub fn new(origin: &Provenance<'_>, max_bytes: usize) -> Self {
        Self {
            opening: origin.opening(),
            limit: max_bytes,
            bytes: 0,
            text: String::new(),
            held: String::new(),
            follows_tilde: false,
            token_context: String::new(),
            line_context: String::new(),
            fault: None,
        }
    }

    /// Takes the next chunk, and returns what can be delivered. From the chunk that completes a
    /// fault onward, it fails and releases nothing.
    pub fn push(&mut self, chunk: &str) -> Result<String, Fault> {
        self.record(chunk);
        if self.fault.is_none() && (self.bytes > self.limit || self.completes_fault(chunk)) {
            self.fault = self.verdict().err();
        }
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        // Invisibles settle nothing, and a long run of them must not be read again for each.
        let waits = !self.held.is_empty() && scan::visible(chunk).next().is_none();
        self.held.push_str(chunk);
        Ok(self.release(if waits { 0 } else { name::settled(&self.held) }))
    }

    /// Takes the last chunk, which may be empty, and returns the rest with the closing marker.
    pub fn finish(&mut self, chunk: &str) -> Result<String, Fault> {
        self.record(chunk);
        self.verdict()?;
        self.held.push_str(chunk);
        Ok(self.release(self.held.len()) + CLOSING)
    }

    /// Takes several chunks that are delivered side by side, and returns a text for each. `last`
    /// says whether they end the text. Where nothing is rewritten, the cuts stay where they were.
    ///
    /// A reader may put each on a line of its own, so each must also pass the rules alone.
    pub fn push_parts(&mut self, parts: &[&str], last: bool) -> Result<Vec<String>, Fault> {
        let fields = Vec::from_iter(parts.iter().map(|part| (Field::Message, *part)));
        if let Some(fault) = validate_fields(&fields).into_iter().next() {
            return Err(fault);
        }
        let (chunk, before) = (parts.concat(), [self.opening.as_str(), &self.held].concat());
        let released = if last { self.finish(&chunk)? } else { self.push(&chunk)? };
        let closing = if last { CLOSING } else { "" };
        let body = released.strip_suffix(closing).unwrap_or(&released);

        let mut rest = body.strip_prefix(&before).filter(|it| chunk.starts_with(it)).unwrap_or("");
        let mut start = &body[..body.len() - rest.len()];
        let mut texts = Vec::new();
        for part in parts {
            let (own, later) = rest.split_at_checked(part.len()).unwrap_or((rest, ""));
            texts.push([mem::take(&mut start), own].concat());
            rest = later;
        }
        match texts.last_mut() {
            Some(text) => text.push_str(closing),
            None => texts.push(released),
        }
        Ok(texts)
    }

    /// What has been accepted and not yet released, for a caller that goes on after a fault.
    #[must_use]
    pub fn held(&self) -> &str {
        &self.held
    }

    fn record(&mut self, chunk: &str) {
        self.bytes = self.bytes.saturating_add(chunk.len());
        if self.bytes <= self.limit {
            self.text.push_str(chunk);
        }
    }

    fn verdict(&self) -> Result<(), Fault> {
        if self.bytes > self.limit {
            return Err(Fault::TooLarge { bytes: self.bytes, limit: self.limit });
        }
        validate(&self.text, None, self.limit).into_iter().next().map_or(Ok(()), Err)
    }

    fn completes_fault(&mut self, chunk: &str) -> bool {
        let (token, line) =
            ([&self.token_context, chunk].concat(), [&self.line_context, chunk].concat());
        self.token_context = role_token::context(&token);
        self.line_context = role_marker::context(&line);
        scan::first_control(chunk).is_some()
            || role_token::find(&token).is_some()
            || role_marker::find(&line).is_some()
    }

    fn release(&mut self, length: usize) -> String {
        let mut released = mem::take(&mut self.opening);
        if length == 0 {
            return released;
        }
        // A rewrite depends on whether a tilde precedes the name.
        let (text, tilde) = (&self.held[..length], if self.follows_tilde { "~" } else { "" });
        let text =
            if self.follows_tilde { Cow::Owned([tilde, text].concat()) } else { text.into() };
        released.push_str(&name::rewrite(&text)[tilde.len()..]);
        self.follows_tilde = matches!(scan::visible(&text).next_back(), Some((_, '~')));
        self.held.drain(..length);
        released
    }
}
