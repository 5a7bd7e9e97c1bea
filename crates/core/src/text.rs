//! Handling of text that a stranger wrote.

use std::fmt::{self, Write};

/// Trims as JavaScript does, so that both sides of a signature hash the same bytes.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c == '\u{feff}' || (c.is_whitespace() && c != '\u{85}'))
}

/// The first `max` characters, with an ellipsis if there were more.
pub fn clip(text: &str, max: usize) -> String {
    match text.char_indices().nth(max) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The text in quotation marks, as `{:?}` writes it, except that a letter keeps its marks.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", text.escape_debug().to_string().replace("\\'", "'"))
}

/// The one of `known` that `typed` is most likely a slip for, if any is close.
pub fn near_miss<T: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    let typed = typed.to_lowercase();
    // One edit turns any name of a letter or two into another.
    let most = (typed.len() / 3).min(2);
    let edits = |name: &str| match name.len().abs_diff(typed.len()) {
        gap if gap > most => gap,
        _ => strsim::osa_distance(&typed, &name.to_lowercase()),
    };
    let close = known.into_iter().map(|name| (edits(name.as_ref()), name));
    let close = close.filter(|(edits, _)| *edits <= most);
    close.min_by(|a, b| (a.0, a.1.as_ref()).cmp(&(b.0, b.1.as_ref()))).map(|(_, name)| name)
}

/// Displays text on one line, with everything that could steer a terminal escaped.
#[derive(Clone, Copy, Debug)]
pub struct Printable<T>(pub T);

impl<T: fmt::Display> fmt::Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut escaped = String::new();
        for c in self.0.to_string().chars() {
            let reorders = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if (c.is_control() && c != '\t') || reorders {
                write!(escaped, "{}", c.escape_default())?;
            } else {
                escaped.push(c);
            }
        }
        f.pad(&escaped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trimming_takes_a_bom_and_leaves_next_line() {
        assert_eq!(trim("\u{feff} a\u{85}\n"), "a\u{85}");
    }

    #[test]
    fn a_near_miss_is_a_slip_and_not_another_word() {
        let known = ["planner", "tools", "b", "writer"];
        for (typed, meant) in [("plannr", "planner"), ("tols", "tools"), ("Wirter", "writer")] {
            assert_eq!(near_miss(typed, known), Some(meant));
        }
        assert_eq!(["a", "hooks", "reader"].map(|typed| near_miss(typed, known)), [None; 3]);
    }

    #[test]
    fn clipping_counts_characters() {
        assert_eq!(clip("日本語", 2), "日本…");
        assert_eq!(clip("日本", 2), "日本");
    }

    #[test]
    fn a_quoted_name_keeps_its_marks_and_shows_what_is_invisible() {
        assert_eq!(quoted("सत्र's \"a\"\u{200b}"), r#""सत्र's \"a\"\u{200b}""#);
    }

    #[test]
    fn terminal_controls_are_escaped() {
        assert_eq!(Printable("é\x1b[2J\n\u{202e}").to_string(), "é\\u{1b}[2J\\n\\u{202e}");
    }
}
