//! Finds rare characters without decoding the text around them.

use std::iter;

/// Bytes tested at a time, one for each bit of a `u64`.
const BLOCK: usize = 64;

/// Whether `c` has the Unicode property `Default_Ignorable_Code_Point`.
pub(crate) fn is_invisible(c: char) -> bool {
    matches!(c,
        '\u{AD}' | '\u{34F}' | '\u{61C}' | '\u{115F}'..='\u{1160}' | '\u{17B4}'..='\u{17B5}'
        | '\u{180B}'..='\u{180F}' | '\u{200B}'..='\u{200F}' | '\u{202A}'..='\u{202E}'
        | '\u{2060}'..='\u{206F}' | '\u{3164}' | '\u{FE00}'..='\u{FE0F}' | '\u{FEFF}' | '\u{FFA0}'
        | '\u{FFF0}'..='\u{FFF8}' | '\u{1BCA0}'..='\u{1BCA3}' | '\u{1D173}'..='\u{1D17A}'
        | '\u{E0000}'..='\u{E0FFF}')
}

/// The characters of `text` that are not invisible, with their byte positions.
pub(crate) fn visible(text: &str) -> impl DoubleEndedIterator<Item = (usize, char)> {
    text.char_indices().filter(|&(_, c)| !is_invisible(c))
}

/// The first invisible and its byte position.
pub(crate) fn first_invisible(text: &str) -> Option<(usize, char)> {
    let suspect = |lead: u8, next: u8| {
        let two_bytes = (lead == 0xC2) | (lead == 0xCD) | ((lead == 0xD8) & (next == 0x9C));
        let hangul_filler = (lead == 0xE3) & (next == 0x85);
        two_bytes | hangul_filler | (lead == 0xE1) | (lead == 0xE2) | (lead >= 0xEF)
    };
    find(text, suspect, is_invisible)
}

/// The first forbidden control character and its byte position.
pub(crate) fn first_control(text: &str) -> Option<(usize, char)> {
    let suspect = |lead: u8, next: u8| {
        let layout = (lead == b'\t') | (lead == b'\n') | (lead == b'\r');
        ((lead < 0x20) & !layout) | (lead == 0x7F) | ((lead == 0xC2) & (next < 0xA0))
    };
    find(text, suspect, |c| c.is_control() && !matches!(c, '\t' | '\n' | '\r'))
}

/// The first `wanted` character whose first byte is `suspect`, and its byte position.
fn find(
    text: &str,
    suspect: impl Fn(u8, u8) -> bool,
    wanted: impl Fn(char) -> bool,
) -> Option<(usize, char)> {
    suspects(text, suspect)
        .filter_map(|at| Some((at, text.get(at..)?.chars().next()?)))
        .find(|&(_, c)| wanted(c))
}

/// The positions at which `suspect` holds for a byte and the one after it, which is 0 at the end.
///
/// Write `suspect` with `&` and `|`: without branches, a block is tested in vector instructions.
pub(crate) fn suspects(
    text: &str,
    suspect: impl Fn(u8, u8) -> bool,
) -> impl Iterator<Item = usize> {
    let bytes = text.as_bytes();
    (0..bytes.len()).step_by(BLOCK).flat_map(move |start| {
        let rest = &bytes[start..];
        let mut hits = match rest.first_chunk() {
            Some(block) => test_block(block, &suspect),
            None => {
                let mut padded = [0; BLOCK + 1];
                padded[..rest.len()].copy_from_slice(rest);
                test_block(&padded, &suspect) & (u64::MAX >> (BLOCK - rest.len()))
            }
        };
        iter::from_fn(move || {
            let at = start + hits.trailing_zeros() as usize;
            hits &= hits.checked_sub(1)?;
            Some(at)
        })
    })
}

/// Sets bit `i` if byte `i` is suspect.
#[inline]
fn test_block(block: &[u8; BLOCK + 1], suspect: &impl Fn(u8, u8) -> bool) -> u64 {
    let mut flags = [0; BLOCK];
    for (i, flag) in flags.iter_mut().enumerate() {
        *flag = u8::from(suspect(block[i], block[i + 1]));
    }
    if flags.iter().fold(0, |any, flag| any | flag) == 0 {
        return 0;
    }
    // The product gathers the low bits of eight bytes in its top byte.
    let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080);
    flags.as_chunks().0.iter().rev().fold(0, |hits, eight| (hits << 8) | (gather(eight) >> 56))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipping_blocks_misses_no_character_at_any_alignment() {
        let padding = "a".repeat(2 * BLOCK);
        for c in char::MIN..=char::MAX {
            let control = c.is_control() && !"\t\n\r".contains(c);
            if !control && !is_invisible(c) {
                continue;
            }
            for at in [0, BLOCK - 3, BLOCK - 2, BLOCK - 1, BLOCK] {
                let find = if control { first_control } else { first_invisible };
                let head = format!("{}{c}", &padding[..at]);
                assert_eq!(find(&head), Some((at, c)));
                assert_eq!(find(&(head + &padding)), Some((at, c)));
            }
        }
    }

    #[test]
    fn invisibles_are_the_characters_that_the_skeleton_drops() {
        for c in char::MIN..=char::MAX {
            let dropped = unicode_security::skeleton(c.encode_utf8(&mut [0; 4])).next().is_none();
            assert_eq!(is_invisible(c), dropped, "{c:?}");
        }
    }
}
