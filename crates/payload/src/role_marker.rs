//! Finds role labels that an invisible character hides from simpler filters.

use std::{iter, mem};

use unicode_normalization::UnicodeNormalization;

use crate::scan;

const ROLES: [&str; 5] = ["system", "assistant", "developer", "user", "tool"];
const LONGEST_LABEL: &str = "[assistant]:";
const LINE_ENDS: [char; 4] = ['\n', '\r', '\u{2028}', '\u{2029}'];

/// The first invisible that hides a role label, and its byte position.
pub(crate) fn find(text: &str) -> Option<(usize, char)> {
    // Only a line with an invisible can be at fault, so the search goes from one to the next.
    let mut from = 0;
    loop {
        let rest = &text[from..];
        let (at, invisible) = scan::first_invisible(rest)?;
        let start = rest[..at].trim_end_matches(|c| !LINE_ENDS.contains(&c)).len();
        let end = rest[at..].find(LINE_ENDS).map_or(rest.len(), |length| at + length);
        if label_colon(&rest[start..end]).is_some_and(|colon| at < start + colon) {
            return Some((from + at, invisible));
        }
        from += end;
    }
}

/// A short text that [`find`] judges as it would the last line of `text`, whatever is added to both.
pub(crate) fn context(text: &str) -> String {
    let line = text.rsplit(LINE_ENDS).next().unwrap_or(text);
    let (mut kept, mut is_hidden, mut spaces, mut letters) = (String::new(), false, Vec::new(), 0);
    // One invisible counts as many do, and so does one of each kind of space in a run.
    for c in line.chars() {
        if scan::is_invisible(c) {
            if mem::replace(&mut is_hidden, true) {
                continue;
            }
        } else if spaces.contains(&c) {
            continue;
        } else if c.is_whitespace() {
            spaces.push(c);
        } else {
            spaces.clear();
            letters += 1;
        }
        kept.push(c);
        if letters == LONGEST_LABEL.len() {
            break;
        }
    }
    kept
}

/// If `line` opens with a role label, the byte position of the character that gives its colon.
fn label_colon(line: &str) -> Option<usize> {
    // The rule says NFKC. Nothing in a label composes with what may follow it there, so decomposing
    // each character alone gives the same answer, keeps positions and buffers no run of marks.
    let mut chars = scan::visible(line)
        .flat_map(|(at, c)| iter::once(c).nfkd().map(move |part| (at, part.to_ascii_lowercase())))
        .skip_while(|(_, c)| c.is_whitespace())
        .peekable();
    let mut take = |wanted: char| chars.next_if(|&(_, c)| c == wanted).map(|(at, _)| at);

    let bracketed = take('[').is_some();
    // No two roles share an initial, so the first letter settles which one this can be.
    let role = ROLES.iter().find(|role| role.chars().next().and_then(&mut take).is_some())?;
    for letter in role.chars().skip(1) {
        take(letter)?;
    }
    if bracketed {
        take(']')?;
    }
    while take(' ').or_else(|| take('\t')).is_some() {}
    take(':')
}
