use handseal_core::text;

/// A pattern over a whole agent id, in which `*` is any run and all else is literal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pattern(String);

impl Pattern {
    pub(crate) fn new(pattern: &str) -> Self {
        Self(text::trim(pattern).to_ascii_lowercase())
    }

    pub(crate) fn matches(&self, id: &str) -> bool {
        let Some((first, rest)) = self.0.split_once('*') else { return self.0 == id };
        let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
        let inner = id.strip_prefix(first).and_then(|id| id.strip_suffix(last));
        // The leftmost match of each piece leaves the most room, so nothing is tried twice.
        let after = |inner| {
            middle.split('*').try_fold(inner, |id: &str, piece| Some(id.split_once(piece)?.1))
        };
        inner.and_then(after).is_some()
    }
}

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
        ] {
            assert_eq!(Pattern::new(pattern).matches(id), matches, "{pattern} {id}");
        }
    }
}
