//! A text in chunks fares as it would whole.

use handseal_payload::{
    Content, DEFAULT_MAX_BYTES, Enclosure, Fault, Provenance, Trust, clean, clean_chunk, validate,
};
use proptest::{collection::vec, prelude::*, sample::select};

use crate::{boundary::hostile_text, plain::NAME};

const SCOUT: Provenance<'_> =
    Provenance { sender: Some("scout"), session: None, trust: Trust::Verified, flags: &[] };

fn first_fault(text: &str, limit: usize) -> Option<Fault> {
    validate(text, None, limit).into_iter().next()
}

fn assert_as_whole(chunks: &[&str], limit: usize) {
    let (mut enclosure, mut text) = (Enclosure::new(&SCOUT, limit), String::new());
    let mut released = String::new();
    for chunk in chunks {
        text += chunk;
        let pushed = enclosure.push(chunk);
        let is_faulty = !text.is_empty() && first_fault(&text, limit).is_some();
        assert_eq!(pushed.is_err(), is_faulty, "{text:?}");
        released += &pushed.unwrap_or_default();
    }
    let whole = first_fault(&text, limit).map_or(Ok(SCOUT.wrap(&Content::new(&text, None))), Err);
    assert_eq!(enclosure.finish("").map(|rest| released + &rest), whole, "{chunks:?}");
}

/// Cuts before each character for which `cuts`, repeated, says so.
fn split<'a>(text: &'a str, cuts: &[bool]) -> Vec<&'a str> {
    let starts = text.char_indices().zip(cuts.iter().cycle()).filter(|(_, cut)| **cut);
    let ends = starts.map(|((at, _), _)| at).chain([text.len()]);
    ends.scan(0, |from, to| Some(&text[std::mem::replace(from, to)..to])).collect()
}

fn text() -> impl Strategy<Value = String> {
    const PIECES: &str = "~ ~ [e b] \u{200B} \u{200B} \n \n \t \u{1680} \u{3000} user [tool] sy\u{FB06}em \
                          : : < <| |> ｜ im_start [IN ST] </tool_ call> \u{7} 語";
    let near_miss = vec(select(Vec::from_iter(PIECES.split(' '))), 0..6).prop_map(|it| it.concat());
    let long = (60..70_usize).prop_map(|length| format!("<｜{}｜>", "▁\u{AD}".repeat(length)));
    let wide = "\n\u{AD}?[ \t\u{2003}]{0,120}user[ \t\u{AD}]{0,120}:";
    let piece = prop_oneof![6 => hostile_text(), 9 => near_miss, 1 => long, 1 => wide];
    vec(piece, 0..5).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_split_gives_the_bytes_and_the_verdict_of_the_whole(
        text in text(),
        cuts in vec(any::<bool>(), 1..40),
        limit in prop_oneof![9 => Just(DEFAULT_MAX_BYTES), 1 => 0..200_usize],
    ) {
        assert_as_whole(&split(&text, &cuts), limit);
        assert_as_whole(&split(&text, &[true]), limit);
    }

    #[test]
    fn parts_join_to_the_whole(
        text in hostile_text().prop_filter("refused", |it| first_fault(it, usize::MAX).is_none()),
        cuts in vec(any::<bool>(), 1..9),
    ) {
        let (parts, mut enclosure) = (split(&text, &cuts), Enclosure::new(&SCOUT, DEFAULT_MAX_BYTES));
        let (early, late) = parts.split_at(parts.len() / 2);
        let texts = [enclosure.push_parts(early, false)?, enclosure.push_parts(late, true)?];
        prop_assert_eq!(texts.concat().concat(), SCOUT.wrap(&Content::new(&text, None)));
    }
}

#[test]
fn a_tilde_is_seen_across_a_join() {
    let text = format!("[e~\u{200B}{NAME}\u{200B}~b]{NAME}{NAME}");
    assert_as_whole(&split(&text, &[true]), DEFAULT_MAX_BYTES);
}

#[test]
fn only_what_may_become_the_name_is_held_back() {
    let mut enclosure = Enclosure::new(&SCOUT, DEFAULT_MAX_BYTES);
    enclosure.push("").unwrap();
    let released = ["An ", "extern", "al", " tool"].map(|chunk| enclosure.push(chunk).unwrap());
    assert_eq!(released, ["An ", "", "", "external tool"]);
}

#[test]
fn parts_keep_their_cuts_and_each_passes_alone() {
    let whole = |parts: &[&str]| Enclosure::new(&SCOUT, 99).push_parts(parts, true);
    let texts = whole(&["The", "same", "one"]).unwrap();
    assert!(texts[0].ends_with("\nThe") && texts[1] == "same" && texts[2].starts_with("one\n"));
    assert_eq!(whole(&["Hi", "\u{200B}user: x"]).unwrap_err().code(), "role-marker");
}

/// If a chunk made it read the text again, each of these would take hours.
#[test]
fn a_long_run_of_small_chunks_ends() {
    for (start, chunk) in [("external_", "\u{200B}"), (NAME, "\u{AD}"), ("\u{AD}user", " ")] {
        let mut enclosure = Enclosure::new(&SCOUT, usize::MAX);
        enclosure.push(start).unwrap();
        assert!((0..100_000).all(|_| enclosure.push(chunk).is_ok()));
    }
}

#[test]
fn an_escape_is_removed_wherever_it_is_cut() {
    let text = "\x1b[1;32m5 passed\x1b(B\x1b[m \x1b]8;;file:///a\x1b\\log\x1b]8;;\x07.";
    for (first, second) in (0..text.len()).map(|at| text.split_at(at)) {
        let (early, unfinished) = clean_chunk(first);
        assert_eq!(early + clean_chunk(&[unfinished, second].concat()).0, clean(text), "{first:?}");
    }
}
