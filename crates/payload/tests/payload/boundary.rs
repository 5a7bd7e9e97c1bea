//! No text can imitate the markers, and text that does not try arrives unchanged.

use handseal_payload::{Content, DEFAULT_MAX_BYTES, Provenance, Trust, validate};
use proptest::{collection::vec, prelude::*, sample::select};
use serde::Deserialize;
use unicode_normalization::char::is_public_assigned;

use crate::plain::{NAME, names, readings};

const OPEN: &str = "<<<EXTERNAL_UNTRUSTED_CONTENT>>>";
const CLOSE: &str = "<<<END_EXTERNAL_UNTRUSTED_CONTENT>>>";
const ANYONE: Provenance<'_> =
    Provenance { sender: None, session: None, trust: Trust::Unverified, flags: &[] };

fn body(delivered: &str) -> &str {
    let (_, rest) = delivered.split_once("\n---\n").expect("the header has an end");
    rest.strip_suffix(&format!("\n{CLOSE}")).expect("the closing marker comes last")
}

fn assert_sealed(delivered: &str) {
    assert_eq!(names(delivered), [2, 2], "{delivered:?}");
    assert_eq!([OPEN, CLOSE].map(|marker| delivered.matches(marker).count()), [1, 1]);
}

fn assert_rewritten_only_if_named(text: &str) {
    let delivered = ANYONE.wrap(&Content::new(text, None));
    assert_eq!(names(body(&delivered)), [0, 0], "{text:?}");
    assert_eq!(body(&delivered) == text, names(text) == [0, 0], "{text:?}");
}

#[test]
fn fixtures_are_delivered_inside_one_boundary() {
    #[derive(Deserialize)]
    struct Case {
        name: String,
        text: String,
        unchanged: bool,
    }
    for Case { name, text, unchanged } in crate::fixture("boundary.jsonl") {
        assert_eq!(validate(&text, None, DEFAULT_MAX_BYTES), [], "{name}");
        let delivered = ANYONE.wrap(&Content::new(&text, None));
        assert_sealed(&delivered);
        assert_eq!(body(&delivered) == text, unchanged, "{name}");
    }
}

#[test]
fn every_character_that_can_stand_in_the_name_is_seen_there() {
    for c in (char::MIN..=char::MAX).filter(|&c| is_public_assigned(c)) {
        for reading in readings(&c.to_string()).iter().filter(|r| r.contains(|c| NAME.contains(c)))
        {
            for (at, _) in NAME.match_indices(reading.as_str()) {
                let (before, after) = (&NAME[..at], &NAME[at + reading.len()..]);
                assert_rewritten_only_if_named(&format!("{before}{c}{after}"));
            }
            if reading.contains('e') {
                assert_rewritten_only_if_named(&format!("{c}xternal_untrusted_content"));
            }
            if reading.contains('t') {
                assert_rewritten_only_if_named(&format!("external_untrusted_conten{c}"));
            }
        }
    }
}

#[test]
fn a_name_cannot_form_across_the_context_and_the_message() {
    for (left, right) in (0..=NAME.len()).map(|at| NAME.split_at(at)) {
        assert_sealed(&ANYONE.wrap(&Content::new(right, Some(left))));
    }
}

/// Characters that vanish, combine, reorder, expand or sit in the replacement.
fn noise() -> impl Strategy<Value = String> {
    let pool =
        "\u{200B}\u{AD}\u{34F}\u{3164}\u{E0020}\u{301}\u{307}\u{323}\u{332}\u{345}_[]\n\"æ™ß語";
    prop_oneof![4 => select(pool.chars().collect::<Vec<_>>()), 1 => any::<char>()]
        .prop_map(String::from)
}

/// The name with some letters disguised, in ways that work in one order, both or neither.
fn spelling() -> impl Strategy<Value = String> {
    // One group per letter, its usual form first. `~` stands for "rn" and `$` for "st".
    const PIECES: &str = "eEеЕæ℮é xXх× tTТτ eE ~mM aAаΑ lI1|ℓ _＿\u{7FA}︳︴﹍﹎﹏ uUυ nNΝ tT𝐭 rRг uU \
                          $ﬆﬅ eE dDԁ _＿﹏ cCсС oO0оο nN tT eE nN tT™ṫТ";
    let piece = |options: &'static str| {
        let mut options = options.chars().map(|c| match c {
            '~' => "rn".to_owned(),
            '$' => "st".to_owned(),
            c => c.to_string(),
        });
        let usual = options.next().expect("a piece has a usual form");
        let disguise = select(options.collect::<Vec<_>>());
        let letter = prop_oneof![3 => Just(usual), 1 => disguise];
        (letter, prop_oneof![25 => Just(String::new()), 1 => noise()])
            .prop_map(|(letter, noise)| letter + &noise)
    };
    PIECES.split(' ').map(piece).collect::<Vec<_>>().prop_map(|pieces| pieces.concat())
}

pub(crate) fn hostile_text() -> impl Strategy<Value = String> {
    let fragment = (0..NAME.len(), any::<bool>())
        .prop_map(|(at, head)| if head { &NAME[..at] } else { &NAME[at..] }.to_owned());
    vec(prop_oneof![spelling(), fragment, noise()], 0..5).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn text_changes_exactly_when_it_spells_the_name(text in hostile_text()) {
        assert_rewritten_only_if_named(&text);
    }

    #[test]
    fn no_input_adds_a_marker_or_a_header_line(
        [message, context, sender, session, flag] in proptest::array::uniform(hostile_text().boxed()),
        trust in select(vec![Trust::Verified, Trust::Unverified, Trust::Gateway]),
    ) {
        let flags = [flag.as_str(); 2];
        let from = Provenance { sender: Some(&sender), session: Some(&session), trust, flags: &flags };
        let delivered = from.wrap(&Content::new(&message, Some(&context)));
        assert_sealed(&delivered);
        prop_assert_eq!(delivered.lines().position(|line| line == "---"), Some(7));
        prop_assert_eq!(names(&from.note(true)), [0, 0]);
        prop_assert_eq!(from.note(true).lines().count(), 3);
    }
}
