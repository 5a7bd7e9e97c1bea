//! Finds and rewrites every spelling of the boundary's name.
//!
//! Few characters read as an underscore, so the search jumps between those and reads outward from
//! each until the name fails. An attempt crosses at most one other underscore, which keeps the whole
//! search linear however many invisibles lie between the letters.

use std::{borrow::Cow, ops::Range};

use crate::reading::{NAME, Order, Reader, is_underscore};
use crate::scan::{suspects, visible};

const BEFORE_UNDERSCORE: &[u8] = NAME.as_bytes().split_at("external".len()).0;
const AFTER_UNDERSCORE: &[u8] = NAME.as_bytes().split_at("external_".len()).1;

/// The brackets read as no part of the name, so a rewrite cannot join its neighbours into a new one.
const REPLACEMENT: &str = "[[MARKER_SANITIZED]]";

/// Replaces each spelling of the boundary's name, and borrows `text` if it has none.
#[must_use]
pub fn rewrite(text: &str) -> Cow<'_, str> {
    let mut rewritten = String::new();
    let mut done = 0;
    for name in spellings(text) {
        rewritten.push_str(&text[done..name.start]);
        done = name.end;
        // Beside a tilde, the brackets could complete the delimiter `[e~[` or `]~b]`.
        let gap =
            |next: Option<(usize, char)>| if matches!(next, Some((_, '~'))) { " " } else { "" };
        let (before, after) = (visible(&rewritten).next_back(), visible(&text[done..]).next());
        rewritten.extend([gap(before), REPLACEMENT, gap(after)]);
    }
    if done == 0 { Cow::Borrowed(text) } else { Cow::Owned(rewritten + &text[done..]) }
}

/// How many bytes of `text` are rewritten in the same way whatever follows it.
pub(crate) fn settled(text: &str) -> usize {
    let last = spellings(text).last().unwrap_or_default();
    let rest = &text[last.end..];
    if last.end > 0 && visible(rest).next().is_none() {
        // A tilde may come next.
        return last.start;
    }
    let starts = Order::BOTH.into_iter().filter_map(|order| start_of_unfinished(rest, order));
    last.end + starts.min().unwrap_or(rest.len())
}

/// Where the longest end of `text` starts that reads as a beginning of the name.
fn start_of_unfinished(text: &str, order: Order) -> Option<usize> {
    let (mut reader, mut start) = (Reader::default(), None);
    let (mut end, mut free) = ([0; NAME.len()], NAME.len());
    for (at, c) in visible(text).rev() {
        for &byte in reader.read(c, order).iter().rev() {
            if free == 0 || !NAME.as_bytes().contains(&byte) {
                return start;
            }
            free -= 1;
            end[free] = byte;
            if NAME.as_bytes().starts_with(&end[free..]) {
                start = Some(at);
            }
        }
    }
    start
}

/// The bytes of each spelling, from left to right.
fn spellings(text: &str) -> impl Iterator<Item = Range<usize>> {
    let (mut reader, mut done) = (Reader::default(), 0);
    suspects(text, may_be_first_underscore).filter_map(move |at| {
        let name = name_around(&text[done..], at.checked_sub(done)?, &mut reader)?;
        let name = done + name.start..done + name.end;
        done = name.end;
        Some(name)
    })
}

/// Whether two bytes of UTF-8 could start an underscore that a `u` follows.
#[inline]
fn may_be_first_underscore(lead: u8, next: u8) -> bool {
    let pair = |a: u8, b: u8| (lead == a) & (next == b);
    let ascii = (lead == b'_') & (((next | 0x20) == b'u') | !next.is_ascii());
    ascii | pair(0xD9, 0x80) | pair(0xDF, 0xBA) | (lead == 0xEF) | pair(0xF0, 0x94)
}

/// The bytes that spell the name, if its first underscore is the character at `at`.
fn name_around(text: &str, at: usize, reader: &mut Reader) -> Option<Range<usize>> {
    let before = &text[..at];
    let after = text[at..].strip_prefix(is_underscore)?;
    Order::BOTH.into_iter().find_map(|order| {
        let end = end_of_name(after, order, reader)?;
        Some(start_of_name(before, order, reader)?..text.len() - after.len() + end)
    })
}

/// Reads forward from the underscore. The last character may read as more than the name needs.
fn end_of_name(after: &str, order: Order, reader: &mut Reader) -> Option<usize> {
    let mut missing = AFTER_UNDERSCORE.iter();
    for (at, c) in visible(after) {
        if !reader.read(c, order).iter().zip(&mut missing).all(|(read, needed)| read == needed) {
            return None;
        }
        if missing.len() == 0 {
            return Some(at + c.len_utf8());
        }
    }
    None
}

/// Reads backward from the underscore. Here too a character may overhang: `æ` gives the first `e`.
fn start_of_name(before: &str, order: Order, reader: &mut Reader) -> Option<usize> {
    let mut missing = BEFORE_UNDERSCORE.iter().rev();
    for (at, c) in visible(before).rev() {
        let reading = reader.read(c, order).iter().rev();
        if !reading.zip(&mut missing).all(|(read, needed)| read == needed) {
            return None;
        }
        if missing.len() == 0 {
            return Some(at);
        }
    }
    None
}
