//! A message's text: the rules, the boundary, and a terminal's escapes.

use handseal_payload::{
    Content, DEFAULT_MAX_BYTES, Enclosure, Fault, Field, Provenance, Trust, clean, clean_chunk,
    rewrite_markers, sanitize, validate, validate_verbatim,
};

use crate::{Harness, on_text, properties::assert_enclosed};

pub(super) fn harness() -> Harness {
    on_text(|text| {
        let from = Provenance {
            sender: Some(text),
            session: Some(text),
            trust: Trust::Verified,
            flags: &[text],
        };
        let fault = validate(text, None, DEFAULT_MAX_BYTES).into_iter().next();
        let whole = fault.map_or_else(|| Ok(from.wrap(&Content::new(text, None))), Err);
        whole.iter().for_each(|wrapped| assert_enclosed(wrapped));
        for size in [1, 7] {
            assert_eq!(in_chunks(&from, text, size), whole);
        }

        let rewritten = rewrite_markers(text);
        assert_eq!(rewrite_markers(&rewritten), rewritten);
        assert_eq!(validate_verbatim(Field::Message, &sanitize(text)), Ok(()));
        assert!(clean(text).len() <= text.len() && text.ends_with(clean_chunk(text).1));
        !text.is_empty()
    })
}

/// What an enclosure makes of the text in chunks of `size` characters.
fn in_chunks(from: &Provenance<'_>, text: &str, size: usize) -> Result<String, Fault> {
    let (mut enclosure, all) =
        (Enclosure::new(from, DEFAULT_MAX_BYTES), Vec::from_iter(text.chars()));
    let released = all.chunks(size).map(|chunk| enclosure.push(&String::from_iter(chunk)));
    let released = Vec::from_iter(released);
    let last = enclosure.finish("")?;
    released.into_iter().chain([Ok(last)]).collect()
}
