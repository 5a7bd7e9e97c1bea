//! Finds the delimiters with which chat templates separate turns and tool calls.

use std::ops::RangeInclusive;

use crate::scan;

/// Delimiters refused in any ASCII case.
const ANY_CASE: &[&str] = &[
    // Llama 2 and Mistral
    "[INST]",
    "[/INST]",
    "<<SYS>>",
    "<</SYS>>",
    // Gemma 1 to 3
    "<start_of_turn>",
    "<end_of_turn>",
];

/// Delimiters refused only as written here, since other cases are ordinary code.
const EXACT_CASE: &[&str] = &[
    // Mistral. Honest templates use the opening forms of the last three as placeholders.
    "[TOOL_CALLS]",
    "[/SYSTEM_PROMPT]",
    "[/AVAILABLE_TOOLS]",
    "[/TOOL_RESULTS]",
    // Qwen
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
    // FunctionGemma
    "<start_function_call>",
    "<end_function_call>",
    "<start_function_response>",
    "<end_function_response>",
    // DeepSeek V3.2
    "\u{FF5C}DSML\u{FF5C}",
    // Seed-OSS
    "<seed:bos>",
    "<seed:eos>",
    "<seed:tool_call>",
    "</seed:tool_call>",
    // MiniMax M2
    "]~b]",
    "[e~[",
    "<minimax:tool_call>",
    "</minimax:tool_call>",
    // Nemotron Nano 2
    "<SPECIAL_10>",
    "<SPECIAL_11>",
    "<SPECIAL_12>",
];

/// The full-width bar is `EF BD 9C` in UTF-8.
const BARS: [char; 2] = ['|', '\u{FF5C}'];

/// Code points in the name of a barred token. Shorter ones are diagram arrows such as `<|--|>`.
const NAME_LENGTH: RangeInclusive<usize> = 3..=64;

/// The first character of the first delimiter, and its byte position.
pub(crate) fn find(text: &str) -> Option<(usize, char)> {
    if scan::first_invisible(text).is_none() {
        let at = position(text)?;
        return Some((at, text[at..].chars().next()?));
    }
    let mut shown = String::with_capacity(text.len());
    shown.extend(text.split(scan::is_invisible));
    let at = position(&shown)?;
    scan::visible(text).nth(shown[..at].chars().count())
}

/// Where the first delimiter starts in text that has no invisibles.
fn position(text: &str) -> Option<usize> {
    // Markup has many brackets but seldom a bar beside one, and then no name needs to be read.
    let bar_at_bracket = |a: u8, b: u8| {
        ((a == b'<') & ((b == b'|') | (b == 0xEF))) | (((a == b'|') | (a == 0x9C)) & (b == b'>'))
    };
    let barred = scan::suspects(text, bar_at_bracket).next().is_some();
    let opener = |a: u8, b: u8| {
        (a == b'<') | (a == b'[') | ((a == b']') & (b == b'~')) | ((a == 0xEF) & (b == 0xBD))
    };
    scan::suspects(text, opener).find(|&at| {
        starts_with_listed(&text.as_bytes()[at..]) || (barred && starts_with_barred(&text[at..]))
    })
}

fn starts_with_listed(text: &[u8]) -> bool {
    // Brackets are everywhere in code and markup, so most must be dismissed without the lists.
    let Some(&head) = text.first_chunk() else { return false };
    let head_of = |token: &str| text.get(..token.len());
    LISTED_HEADS[slot(head)]
        && (EXACT_CASE.iter().any(|token| text.starts_with(token.as_bytes()))
            || ANY_CASE.iter().any(|token| {
                head_of(token).is_some_and(|head| head.eq_ignore_ascii_case(token.as_bytes()))
            }))
}

/// Marks the slot of each listed delimiter's first four bytes.
static LISTED_HEADS: [bool; 1024] = {
    const fn mark(slots: &mut [bool], mut tokens: &[&str]) {
        while let [token, rest @ ..] = tokens {
            let head = token.as_bytes().first_chunk().expect("a delimiter has four bytes or more");
            slots[slot(*head)] = true;
            tokens = rest;
        }
    }
    let mut slots = [false; 1024];
    mark(&mut slots, ANY_CASE);
    mark(&mut slots, EXACT_CASE);
    slots
};

/// A 10-bit multiplicative hash that ignores ASCII case.
const fn slot(head: [u8; 4]) -> usize {
    ((u32::from_le_bytes(head) | 0x2020_2020).wrapping_mul(0x9E37_79B1) >> 22) as usize
}

/// Whether `text` starts with `<|name|>`, `<|name>` or `<name|>`.
fn starts_with_barred(text: &str) -> bool {
    let Some(inside) = text.strip_prefix('<') else { return false };
    let after_left_bar = inside.strip_prefix(BARS);
    let name = after_left_bar.unwrap_or(inside);
    let end = name.trim_start_matches(is_name_character);
    let after_right_bar = end.strip_prefix(BARS);
    (after_left_bar.is_some() || after_right_bar.is_some())
        && after_right_bar.unwrap_or(end).starts_with('>')
        && NAME_LENGTH.contains(&name[..name.len() - end.len()].chars().count())
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.' | ':' | '/' | '\u{2581}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_filters_let_every_listed_delimiter_through() {
        let recased = ANY_CASE.iter().flat_map(|t| [t.to_lowercase(), t.to_uppercase()]);
        for token in recased.chain(EXACT_CASE.iter().map(|&token| token.to_owned())) {
            assert_eq!(position(&format!("é{token}")), Some(2), "{token}");
        }
    }

    #[test]
    fn either_bar_counts_on_either_side() {
        for bar in BARS {
            assert_eq!(position(&format!("<{bar}end>")), Some(0));
            assert_eq!(position(&format!("<end{bar}>")), Some(0));
        }
    }
}
