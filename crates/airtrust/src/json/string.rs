//! Strings and their escapes, lone surrogates included.

use std::borrow::Cow;

/// A decoded string: UTF-8 that may also encode surrogates. It sorts by code point.
pub(super) type Text<'a> = Cow<'a, [u8]>;

/// Each short escape, and the byte that it stands for.
const ESCAPES: [(u8, u8); 7] =
    [(b'"', b'"'), (b'\\', b'\\'), (b'b', 8), (b'f', 12), (b'n', 10), (b'r', 13), (b't', 9)];

/// Reads the rest of a string whose opening quote has been taken.
pub(super) fn read<'a>(input: &mut &'a str) -> Option<Text<'a>> {
    let mut decoded = Vec::new();
    loop {
        let end = input.bytes().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
        let (plain, stop) = (&input.as_bytes()[..end], input.as_bytes()[end]);
        *input = &input[end + 1..];
        match stop {
            b'"' if decoded.is_empty() => return Some(plain.into()),
            b'"' => {
                decoded.extend(plain);
                return Some(decoded.into());
            }
            b'\\' => {
                decoded.extend(plain);
                push(unescape(input)?, &mut decoded);
            }
            _ => return None,
        }
    }
}

/// Reads what follows a backslash, as a code point.
fn unescape(input: &mut &str) -> Option<u32> {
    let letter;
    (letter, *input) = input.split_at_checked(1)?;
    let first = match letter.as_bytes()[0] {
        b'u' => code_unit(input)?,
        b'/' => return Some(b'/'.into()),
        letter => return ESCAPES.iter().find(|(of, _)| *of == letter).map(|&(_, to)| to.into()),
    };
    if let (0xd800..0xdc00, Some(mut rest)) = (first, input.strip_prefix("\\u"))
        && let Some(second @ 0xdc00..0xe000) = code_unit(&mut rest)
    {
        *input = rest;
        return Some(0x10000 + ((first - 0xd800) << 10) + (second - 0xdc00));
    }
    Some(first)
}

fn code_unit(input: &mut &str) -> Option<u32> {
    let digits;
    (digits, *input) = input.split_at_checked(4)?;
    digits.chars().try_fold(0, |unit, digit| Some(unit << 4 | digit.to_digit(16)?))
}

fn push(point: u32, out: &mut Vec<u8>) {
    match char::from_u32(point) {
        Some(c) => out.extend(c.encode_utf8(&mut [0; 4]).as_bytes()),
        None => out.extend([0xed, 0x80 | (point >> 6 & 0x3f) as u8, 0x80 | (point & 0x3f) as u8]),
    }
}

/// Writes what [`read`] gave, in quotes and in ASCII.
pub(super) fn write(mut text: &[u8], out: &mut Vec<u8>) {
    let needs_escape = |byte: &u8| matches!(byte, b'"' | b'\\' | ..b' ' | 0x7f..);
    out.push(b'"');
    while let Some(at) = text.iter().position(needs_escape) {
        out.extend(&text[..at]);
        let (lead, ones) = (text[at], text[at].leading_ones());
        let tail;
        (tail, text) = text[at + 1..].split_at(ones.saturating_sub(1) as usize);
        let high_bits = u32::from(lead & (0x7f >> ones));
        let point = tail.iter().fold(high_bits, |point, byte| point << 6 | u32::from(byte & 0x3f));
        if let Some(&(letter, _)) = ESCAPES.iter().find(|(_, byte)| *byte == lead) {
            out.extend([b'\\', letter]);
        } else if let Some(above) = point.checked_sub(0x10000) {
            write_code_unit(0xd800 + (above >> 10), out);
            write_code_unit(0xdc00 + (above & 0x3ff), out);
        } else {
            write_code_unit(point, out);
        }
    }
    out.extend(text);
    out.push(b'"');
}

fn write_code_unit(unit: u32, out: &mut Vec<u8>) {
    out.extend(b"\\u");
    out.extend([12, 8, 4, 0].map(|shift| b"0123456789abcdef"[(unit >> shift & 15) as usize]));
}
