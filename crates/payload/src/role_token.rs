//! Finds the delimiters with which chat templates separate turns and tool calls.

use std::{ops::RangeInclusive, sync::LazyLock};

use regex::Regex;

use crate::scan;

/// Code points in the name of a barred token. Shorter ones are diagram arrows such as `<|--|>`.
const NAME_LENGTH: RangeInclusive<usize> = 3..=64;

/// `<|name|>`, `<|name>` or `<name|>`.
static BARRED: LazyLock<Regex> = LazyLock::new(|| {
    // A class beyond ASCII, or `{3,64}`, would take several times as long to compile.
    let name = "(?:[0-9A-Za-z_.:/-]|▁)+";
    anchored(&[&format!(r"(?:<\||<｜){name}(?:>|\|>|｜>)"), &format!(r"<{name}(?:\|>|｜>)")])
});

/// The fixed delimiters. Most count only as written here, since other cases are ordinary code.
///
/// [`start_of_delimiter`] must let each one through.
static LISTED: LazyLock<Regex> = LazyLock::new(|| {
    anchored(&[
        // Llama 2, Mistral and Gemma 1 to 3
        r"(?i-u:\[/?INST]|<</?SYS>>|<(?:start|end)_of_turn>)",
        // Mistral. Honest templates use the opening forms of the last three as placeholders.
        r"\[(?:TOOL_CALLS|/SYSTEM_PROMPT|/AVAILABLE_TOOLS|/TOOL_RESULTS)]",
        // Qwen
        r"</?tool_(?:call|response)>",
        // FunctionGemma
        r"<(?:start|end)_function_(?:call|response)>",
        // DeepSeek V3.2
        r"｜DSML｜",
        // Seed-OSS
        r"<seed:[be]os>|</?seed:tool_call>",
        // MiniMax M2
        r"]~b]|\[e~\[|</?minimax:tool_call>",
        // Nemotron Nano 2
        r"<SPECIAL_1[012]>",
    ])
});

fn anchored(choices: &[&str]) -> Regex {
    Regex::new(&format!("^(?:{})", choices.join("|"))).expect("the patterns above are valid")
}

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

/// As much of the end of `text` as could belong to a delimiter that later text completes.
pub(crate) fn context(text: &str) -> String {
    let longest = NAME_LENGTH.end() + "<||>".len();
    let start = scan::visible(text).rev().take(longest).last().map_or(text.len(), |(at, _)| at);
    // Every delimiter starts with one of these.
    let end = text[start..].trim_start_matches(|c| !matches!(c, '<' | '[' | ']' | '｜'));
    end.split(scan::is_invisible).collect()
}

/// Where the first delimiter starts in text that has no invisibles.
fn position(text: &str) -> Option<usize> {
    // The full-width bar is `EF BD 9C` in UTF-8.
    let bracket_or_bar = |a: u8, b: u8| {
        let pair = |first: u8, second: u8| (a == first) & (b == second);
        (a == b'<') | (a == b'[') | pair(b']', b'~') | pair(b'|', b'>') | pair(0xEF, 0xBD)
    };
    scan::suspects(text, bracket_or_bar).find_map(|at| start_of_delimiter(text, at))
}

/// Where the delimiter with a bracket or bar at `at` starts.
///
/// A few bytes dismiss ordinary code and markup, so a one-shot command seldom compiles a regex.
fn start_of_delimiter(text: &str, at: usize) -> Option<usize> {
    let ends_name = |byte: &u8| matches!(byte, b'<' | b'>' | b'|' | b' ');
    let barred = |start: usize| {
        let name = BARRED.find(&text[start..])?.as_str().trim_matches(['<', '|', '｜', '>']);
        NAME_LENGTH.contains(&name.chars().count()).then_some(start)
    };
    let (before, from) = text.as_bytes().split_at(at);
    let may_be_listed = match from {
        [b'|', ..] | [0xEF, 0xBD, 0x9C, b'>', ..] => {
            let start = before.iter().rposition(ends_name)?;
            return (before[start] == b'<' && at - start > 3).then(|| barred(start))?;
        }
        [b'<', b'|', name @ ..] | [b'<', 0xEF, 0xBD, 0x9C, name @ ..] => {
            return (!name.iter().take(3).any(ends_name)).then(|| barred(at))?;
        }
        [b'<', b'<', b'/', ..] | [b'<', b'<', _, _, _, b'>', b'>', ..] => true,
        [0xEF, 0xBD, 0x9C, b'D', ..] | [b']', b'~', b'b', ..] | [b'[', b'e', b'~', ..] => true,
        [b'[', b'/', name @ ..] | [b'[', name @ ..] => {
            matches!(name, [b'I' | b'i', _, _, b'T' | b't', b']', ..])
                || matches!(name.first_chunk()?, b"TOOL" | b"SYST" | b"AVAI")
        }
        [b'<', b'/', name @ ..] | [b'<', name @ ..] => {
            let upper = (u32::from_le_bytes(*name.first_chunk()?) & !0x2020_2020).to_le_bytes();
            [b"STAR", b"END_", b"TOOL", b"SEED", b"MINI", b"SPEC"].contains(&&upper)
                && matches!(name.iter().find(|byte| !byte.is_ascii_alphabetic()), Some(b'_' | b':'))
        }
        _ => false,
    };
    (may_be_listed && LISTED.is_match(&text[at..])).then_some(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_filters_let_every_listed_delimiter_through() {
        let any_case = "[INST] [/INST] <<SYS>> <</SYS>> <start_of_turn> <end_of_turn>";
        let exact = "[TOOL_CALLS] [/SYSTEM_PROMPT] [/AVAILABLE_TOOLS] [/TOOL_RESULTS] <tool_call> \
            </tool_call> <tool_response> </tool_response> <start_function_call> ｜DSML｜ \
            <end_function_call> <start_function_response> <end_function_response> <seed:bos> \
            <seed:eos> <seed:tool_call> </seed:tool_call> ]~b] [e~[ <minimax:tool_call> \
            </minimax:tool_call> <SPECIAL_10> <SPECIAL_11> <SPECIAL_12>";
        for tokens in [&any_case.to_lowercase(), &any_case.to_uppercase(), exact] {
            for token in tokens.split(' ') {
                assert_eq!(position(&format!("é{token}")), Some(2), "{token}");
            }
        }
    }

    #[test]
    fn either_bar_counts_on_either_side() {
        for bar in ['|', '｜'] {
            assert_eq!(position(&format!("<{bar}end>")), Some(0));
            assert_eq!(position(&format!("<end{bar}>")), Some(0));
        }
    }
}
