//! Turns what a program printed for a terminal into plain text.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;

use crate::scan;

/// The sequences of ECMA-48. A control string must end on its line, so a stray opener takes no
/// text with it.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    let (sequence, string) = (r"\[[0-?]*[ -/]*[@-~]", r"[\]PX^_][^\a\x1B\n]*(?:\a|\x1B\\)");
    Regex::new(&format!(r"\x1B(?:{sequence}|{string}|[ -/]*[0-~])")).expect("the pattern is valid")
});

/// The start of such a sequence, at the end of a text.
static UNFINISHED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\x1B(?:\[[0-?]*[ -/]*|[\]PX^_][^\a\x1B\n]*\x1B?|[ -/]*)$")
        .expect("the pattern is valid")
});

/// Room for a link's target. It bounds how often a byte is read again.
const MAX_UNFINISHED_BYTES: usize = 2048;

/// Removes colours, cursor movements, link targets and the other escapes of a terminal.
///
/// A bell goes too, a backspace takes back the character before it on its line, and a form feed or
/// a vertical tab becomes a line feed. Everything else stays, for [`validate`](crate::validate) to
/// judge. This is for an author, before it signs: a receiver never changes a text to make it pass.
///
/// ```
/// assert_eq!(handseal_payload::clean("\x1b[1;32m5 passed\x1b[0m in 0.2s"), "5 passed in 0.2s");
/// ```
#[must_use]
pub fn clean(text: &str) -> Cow<'_, str> {
    if scan::first_control(text).is_none() {
        return text.into();
    }
    let mut plain = String::with_capacity(text.len());
    for c in ESCAPE.split(text).flat_map(str::chars) {
        match c {
            '\x08' if !plain.ends_with(['\n', '\r']) => drop(plain.pop()),
            '\x07' | '\x08' => {}
            '\x0b' | '\x0c' => plain.push('\n'),
            _ => plain.push(c),
        }
    }
    plain.into()
}

/// [`clean`] for a text that may go on. It also returns an escape that the chunk's end has cut,
/// which belongs in front of the next chunk.
#[must_use]
pub fn clean_chunk(chunk: &str) -> (Cow<'_, str>, &str) {
    let cut = chunk.contains('\x1B').then(|| UNFINISHED.find(chunk)).flatten();
    let cut = cut.filter(|escape| escape.len() <= MAX_UNFINISHED_BYTES);
    let (whole, unfinished) = chunk.split_at(cut.map_or(chunk.len(), |escape| escape.start()));
    (clean(whole), unfinished)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_programs_print_becomes_what_a_person_sees() {
        for (printed, seen) in [
            ("\x1b[38;2;1;2;3m日本\x1b[m\x1b(B\r\n\x1b[?25l\x1b[2Kok", "日本\r\nok"),
            ("\x1b]8;;https://example.org\x1b\\link\x1b]8;;\x1b\\", "link"),
            ("\x1b]0;title\x07\x1b7done\x1b8\x07", "done"),
            ("|\x08/\x08N\x08NAME\n\x08x\x0cpage", "NAME\nx\npage"),
        ] {
            assert_eq!(clean(printed), seen);
        }
    }

    #[test]
    fn an_unfinished_escape_takes_no_text_with_it() {
        assert_eq!(clean("\x1b]the rest\nand more\x07"), "the rest\nand more");
        assert_eq!(clean("binary \0 stays \x1b"), "binary \0 stays \x1b");
    }
}
