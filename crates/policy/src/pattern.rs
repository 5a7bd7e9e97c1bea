//! Matches a name against a pattern.

use std::sync::OnceLock;

use handseal_core::{AgentId, text};
use regex::Regex;
use serde::{Deserialize, Serialize, Serializer};

/// On text this short, an array is searched faster than a lone `char`.
const STAR: [char; 1] = ['*'];

/// A pattern over a whole name, in which `*` is any run and all else is literal.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "String")]
pub(crate) struct Pattern {
    text: String,
    /// Finds the pieces between the outer stars. Boxed, because few patterns ever need it.
    middle: OnceLock<Box<Regex>>,
}

impl Pattern {
    /// For agents' ids, which have no upper case.
    pub(crate) fn new(pattern: &str) -> Self {
        text::trim(pattern).to_ascii_lowercase().into()
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    /// No star stands for the `@`, so only a pattern that has one matches a partner's agent.
    pub(crate) fn matches_agent(&self, agent: &AgentId) -> bool {
        self.text.contains('@') == agent.org().is_some() && self.matches(agent.as_str())
    }

    pub(crate) fn matches(&self, id: &str) -> bool {
        let Some((first, rest)) = self.text.split_once(STAR) else { return self.text == id };
        let (middle, last) = rest.rsplit_once(STAR).unwrap_or(("", rest));
        let Some(inner) = id.strip_prefix(first).and_then(|id| id.strip_suffix(last)) else {
            return false;
        };
        // Compiling would slow a one-shot command, so it waits until only the order is in doubt.
        if !middle.contains(STAR) {
            return inner.contains(middle);
        }
        let pieces = || middle.split(STAR).filter(|piece| !piece.is_empty());
        let compile = || {
            let source = pieces().map(regex::escape).collect::<Vec<_>>().join("(?s:.)*");
            Box::new(Regex::new(&source).expect("an id, or a tool's pattern, makes a small regex"))
        };
        pieces().all(|piece| inner.contains(piece))
            && pieces().map(str::len).sum::<usize>() <= inner.len()
            && self.middle.get_or_init(compile).is_match(inner)
    }
}

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        Self { text, middle: OnceLock::new() }
    }
}

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Pattern {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stars_match_any_run_and_pieces_do_not_overlap() {
        for (pattern, id, matches) in [
            ("*", "a", true),
            ("A*b*c", "abc", true),
            ("a**c", "axc", true),
            ("ab*ba", "aba", false),
            ("a*b*b", "ab", false),
            ("a.", "ab", false),
            ("*a*-*", "xax-x", true),
            ("*b*a*", "ab", false),
            ("*ab*ba*", "abax", false),
            (&"*a".repeat(1_000_000), "aaa", false),
            (&"*".repeat(1_000_000), "a", true),
        ] {
            let used = Pattern::new(pattern);
            assert_eq!(used.matches(id), matches, "{pattern:.20} {id}");
            assert_eq!(used, Pattern::new(pattern));
        }
    }
}
