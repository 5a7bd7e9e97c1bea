//! The boundary check as it is defined, on whole texts and with no shortcuts.

use caseless::default_case_fold_str as fold;
use unicode_normalization::UnicodeNormalization;

pub(crate) const NAME: &str = "external_untrusted_content";

/// The text after folding then the skeleton, and after the skeleton then folding.
pub(crate) fn readings(text: &str) -> [String; 2] {
    // The skeleton drops exactly the invisibles, so this needs no list of its own.
    let shown = text.chars().filter(|c| c.is_ascii() || !skeleton(&c.to_string()).is_empty());
    let normal: String = shown.nfkc().collect();
    [skeleton(&fold(&normal)), fold(&skeleton(&normal))]
}

/// How often each reading holds the name.
pub(crate) fn names(text: &str) -> [usize; 2] {
    readings(text).map(|reading| reading.matches(NAME).count())
}

fn skeleton(text: &str) -> String {
    unicode_security::skeleton(text).collect()
}
