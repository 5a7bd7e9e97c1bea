//! What one character looks like to a reader who ignores case and look-alikes.
//!
//! The boundary is defined on whole texts, where normalisation composes and reorders marks. Neither
//! step can make or break the name, because no mark reads as part of it and a composed character
//! reads as its parts do. So characters can be read one at a time. The tests below check both facts
//! against the Unicode tables in use.

use std::{collections::HashMap, iter};

use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;
use unicode_security::skeleton;

/// The boundary's name, as it reads.
pub(crate) const NAME: &str = "external_untrusted_content";

/// The most readings kept per text, so that a tour of all Unicode costs little memory.
const MAX_REMEMBERED: usize = 4096;

/// The order of case folding and the UTS #39 skeleton. Each sees spellings that the other misses:
/// `M` is `rn` only if folded first, and `0` is `o` only if folded last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Order {
    FoldFirst,
    SkeletonFirst,
}

impl Order {
    pub(crate) const BOTH: [Self; 2] = [Self::FoldFirst, Self::SkeletonFirst];
}

/// Reads characters, remembering those that needed the Unicode tables.
#[derive(Default)]
pub(crate) struct Reader {
    remembered: HashMap<(char, Order), String>,
}

impl Reader {
    /// The UTF-8 that a visible character reads as. It is exact wherever the name could use it.
    #[inline]
    pub(crate) fn read(&mut self, c: char, order: Order) -> &[u8] {
        static BYTES: [u8; 128] = {
            let mut bytes = [0; 128];
            let mut i = 0;
            while i < bytes.len() {
                bytes[i] = i as u8;
                i += 1;
            }
            bytes
        };
        match (c, order) {
            ('m', _) | ('M', Order::FoldFirst) => b"rn",
            ('1' | '|', _) | ('I', Order::SkeletonFirst) => b"l",
            ('0', Order::SkeletonFirst) => b"o",
            _ if c.is_ascii() => std::slice::from_ref(&BYTES[c.to_ascii_lowercase() as usize]),
            _ => self.recall(c, order),
        }
    }

    fn recall(&mut self, c: char, order: Order) -> &[u8] {
        if self.remembered.len() == MAX_REMEMBERED {
            self.remembered.clear();
        }
        self.remembered.entry((c, order)).or_insert_with(|| look_up(c, order)).as_bytes()
    }
}

/// Whether `c` reads as an underscore and nothing more.
pub(crate) fn is_underscore(c: char) -> bool {
    matches!(c, '_' | '\u{640}' | '\u{7FA}' | '\u{FE33}'..='\u{FE34}' | '\u{FE4D}'..='\u{FE4F}'
        | '\u{FF3F}' | '\u{145C1}')
}

fn look_up(c: char, order: Order) -> String {
    let normal = iter::once(c).nfkc();
    match order {
        Order::FoldFirst => skeleton(&normal.default_case_fold().collect::<String>()).collect(),
        Order::SkeletonFirst => skeleton(&normal.collect::<String>()).default_case_fold().collect(),
    }
}

#[cfg(test)]
mod tests {
    use unicode_normalization::char::{canonical_combining_class, is_public_assigned};

    use super::*;
    use crate::scan::is_invisible;

    /// Unassigned and private-use characters appear in none of the tables.
    fn visible_characters() -> impl Iterator<Item = (char, Order)> {
        (char::MIN..=char::MAX)
            .filter(|&c| is_public_assigned(c) && !is_invisible(c))
            .flat_map(|c| Order::BOTH.map(|order| (c, order)))
    }

    /// Keeps what the name could use, and one `#` for each run of anything else.
    fn relevant(reading: &[u8]) -> Vec<u8> {
        let mask = |&byte: &u8| if NAME.as_bytes().contains(&byte) { byte } else { b'#' };
        let mut masked: Vec<u8> = reading.iter().map(mask).collect();
        masked.dedup_by(|a, b| (*a, *b) == (b'#', b'#'));
        masked
    }

    #[test]
    fn ascii_reads_as_the_tables_say() {
        for c in '\0'..='\x7F' {
            for order in Order::BOTH {
                let quick = relevant(Reader::default().read(c, order));
                assert_eq!(quick, relevant(look_up(c, order).as_bytes()), "{c:?} {order:?}");
            }
        }
    }

    #[test]
    fn no_mark_reads_as_part_of_the_name() {
        for (c, order) in visible_characters().filter(|&(c, _)| canonical_combining_class(c) != 0) {
            assert_eq!(relevant(look_up(c, order).as_bytes()), b"#", "{c:?} {order:?}");
        }
    }

    #[test]
    fn a_composed_character_reads_as_its_parts() {
        for (c, order) in visible_characters().filter(|&(c, _)| iter::once(c).nfkd().ne([c])) {
            let parts: String = iter::once(c).nfkd().map(|part| look_up(part, order)).collect();
            let whole = look_up(c, order);
            assert_eq!(relevant(whole.as_bytes()), relevant(parts.as_bytes()), "{c:?} {order:?}");
        }
    }

    #[test]
    fn the_listed_underscores_are_all_that_can_stand_in_the_name() {
        for (c, order) in visible_characters() {
            let reading = look_up(c, order);
            if is_underscore(c) {
                assert_eq!(reading, "_", "{c:?} {order:?}");
            } else {
                // Some Arabic forms read as an underscore and then a mark, which ends any name.
                let ends_name = |rest: &str| rest.starts_with(|c: char| !c.is_ascii());
                assert!(!reading.is_empty() && reading.split('_').skip(1).all(ends_name), "{c:?}");
            }
        }
    }
}
