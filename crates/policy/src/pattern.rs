//! Matches agent ids against the patterns of an allow list.

use std::sync::OnceLock;

use handseal_core::{AgentId, text};
use regex::Regex;

/// On text this short, an array is searched faster than a lone `char`.
const STAR: [char; 1] = ['*'];

/// A pattern over a whole agent id, in which `*` is any run and all else is literal.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    text: String,
    /// Finds the pieces between the outer stars. Boxed, because few patterns ever need it.
    middle: OnceLock<Box<Regex>>,
}

impl Pattern {
    pub(crate) fn new(pattern: &str) -> Self {
        Self { text: text::trim(pattern).to_ascii_lowercase(), middle: OnceLock::new() }
    }

    pub(crate) fn matches(&self, id: &AgentId) -> bool {
        let id = id.as_str();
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
            let source = pieces().map(regex::escape).collect::<Vec<_>>().join("[[:ascii:]]*");
            Box::new(Regex::new(&source).expect("pieces that fit in an id make a small regex"))
        };
        pieces().all(|piece| inner.contains(piece))
            && pieces().map(str::len).sum::<usize>() <= inner.len()
            && self.middle.get_or_init(compile).is_match(inner)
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
            let (used, id) = (Pattern::new(pattern), id.parse().unwrap());
            assert_eq!(used.matches(&id), matches, "{pattern:.20} {id}");
            assert_eq!(used, Pattern::new(pattern));
        }
    }
}
